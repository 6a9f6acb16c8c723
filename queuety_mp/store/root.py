"""The store: a directory of runs."""

import contextlib
import errno
import math
import os
import re
import threading
import time

from queuety_mp.errors import RunNotFound, StoreError, writing_to
from queuety_mp.store import lock
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.safety import require_local, require_private
from queuety_mp.store.segments import sweep_segments
from queuety_mp.store.summary import read_summary

StorePath = str | os.PathLike[str] | None

_ID_LENGTH = 12
_ID = re.compile(f"[0-9a-f]{{{_ID_LENGTH}}}")
_PARTS = ("runs", "staging", "segments")
_SECONDS_TO_TAKE_A_LOCK = 5
_SLOW_TO_FREE = 1 << 20
_FILES_FREED_LATER = 128


def new_id() -> str:
    return os.urandom(_ID_LENGTH // 2).hex()


def id_for(key: str) -> str:
    """Two processes that use one key at once meet at the same directory."""
    from hashlib import sha256

    return sha256(key.encode(errors="surrogatepass")).hexdigest()[:_ID_LENGTH]


class Store:
    def __init__(self, path: StorePath = None) -> None:
        chosen = path or os.environ.get("QUEUETY_MP_STORE") or ".queuety"
        self.path = os.path.abspath(os.path.expanduser(chosen))

    @property
    def exists(self) -> bool:
        return os.path.isdir(f"{self.path}/runs")

    def open(self, *, create: bool = False) -> "Store":
        """Check the store, and clear what killed processes left in it."""
        if create:
            require_local(self.path)
        if os.path.exists(self.path):
            require_private(self.path)
        if create and not all(os.path.isdir(f"{self.path}/{part}") for part in _PARTS):
            with writing_to(self.path):
                self._create()
        if self.exists:
            require_private(f"{self.path}/runs")
            with contextlib.suppress(OSError):  # a read-only copy can still be read
                sweep_segments(self.path)
                self._sweep_staging()
        return self

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder(f"{self.path}/runs/{run_id}")

    def ids(self) -> list[str]:
        return _ids_in(f"{self.path}/runs") if self.exists else []

    def folders(self) -> tuple[list[RunFolder], dict[str, StoreError]]:
        """The runs that can be read, newest first, and by id why the others cannot."""
        readable, unreadable = [], {}
        for folder in map(self.folder, self.ids()):
            try:
                folder.require_readable()
                readable.append(folder)
            except StoreError as error:
                unreadable[folder.id] = error
            except RunNotFound:
                continue  # removed since it was listed
        return sorted(readable, key=lambda folder: -folder.header.created), unreadable

    def find(self, prefix: str) -> RunFolder:
        if not self.exists:
            raise RunNotFound(f"there is no store at {self.path}, so no run {prefix!r}")
        matches = [run_id for run_id in self.ids() if prefix and run_id.startswith(prefix)]
        if not matches and os.path.isdir((keyed := self.folder(id_for(prefix))).path):
            return keyed
        if not matches:
            raise RunNotFound(f"there is no run {prefix!r} in {self.path}")
        if len(matches) > 1:
            raise RunNotFound(f"{prefix!r} could be any of {', '.join(sorted(matches)[:10])}")
        return self.folder(matches[0])

    def stage(self) -> tuple[RunFolder, int]:
        """A locked directory in which to build a run, so that only whole runs are ever seen."""
        folder = RunFolder(f"{self.path}/staging/{new_id()}")
        with writing_to(self.path):
            os.mkdir(folder.path, 0o700)
            os.mkdir(folder.files_path, 0o700)
            held = lock.acquire(folder.lock_path)
        assert held is not None
        return folder, held

    def publish(self, staged: RunFolder, run_id: str) -> RunFolder | None:
        """Give a staged run its id; None if another run has it."""
        folder = self.folder(run_id)
        try:
            os.rename(staged.path, folder.path)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                return None
            raise
        return folder

    def delete(self, folder: RunFolder, unless_active_since: float = math.inf) -> bool:
        """Remove a run in one step, unless it is live or a `map` is reading it."""
        try:
            held = lock.acquire(folder.lock_path)
        except FileNotFoundError:
            return False
        if held is None:
            return False
        doomed = RunFolder(f"{self.path}/staging/{new_id()}")
        try:
            updated = read_summary(folder.summary_path).updated
            if folder.has_readers or unless_active_since < updated <= time.time():
                return False
            os.makedirs(os.path.dirname(doomed.path), 0o700, exist_ok=True)
            os.rename(folder.path, doomed.path)
            erase(doomed)
        finally:
            lock.release(held)
        return True

    def size_if_not_weighed_lately(self) -> int:
        """Adding it up takes a while, so more often than once an hour this is 0."""
        marker = f"{self.path}/staging/weighed"
        with contextlib.suppress(OSError):
            if not os.path.exists(marker) or time.time() - os.path.getmtime(marker) > 3600:
                open(marker, "w").close()
                return sum(self.folder(run_id).size() for run_id in self.ids())
        return 0

    def _create(self) -> None:
        os.makedirs(self.path, 0o700, exist_ok=True)
        # In a directory that holds other things, git should ignore only ours.
        ours_alone = set(os.listdir(self.path)) <= {*_PARTS, ".gitignore"}
        parts = [f"{self.path}/{part}" for part in _PARTS]
        for part in parts:
            os.makedirs(part, 0o700, exist_ok=True)
        for directory in [self.path] if ours_alone else parts:
            with contextlib.suppress(FileExistsError), open(f"{directory}/.gitignore", "x") as file:
                file.write("*\n")

    def _sweep_staging(self) -> None:
        for name in _ids_in(f"{self.path}/staging"):
            folder = RunFolder(f"{self.path}/staging/{name}")
            old = time.time() - os.stat(folder.path).st_mtime > _SECONDS_TO_TAKE_A_LOCK
            if old and not folder.is_live:
                erase(folder)


def erase(folder: RunFolder) -> None:
    """Names go at once. Freeing a large file's pages is slow, so that is left to a thread."""
    held: list[int] = []
    for directory in (folder.files_path, folder.path):
        with contextlib.suppress(FileNotFoundError), os.scandir(directory) as entries:
            for entry in entries:
                if len(held) < _FILES_FREED_LATER and entry.stat().st_size > _SLOW_TO_FREE:
                    with contextlib.suppress(OSError):
                        held.append(os.open(entry.path, os.O_RDONLY))
                os.unlink(entry.path)
            os.rmdir(directory)
    if held:
        threading.Thread(target=lambda: list(map(os.close, held)), daemon=True).start()


def _ids_in(directory: str) -> list[str]:
    return [name for name in os.listdir(directory) if _ID.fullmatch(name)]
