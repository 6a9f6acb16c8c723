"""Writes to a run, for whoever holds its lock."""

import contextlib
import os
import time
from collections.abc import Iterable
from typing import Any

from queuety_mp.records import Record
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.log import encode_record
from queuety_mp.store.summary import boot_id, read_summary, write_summary
from queuety_mp.store.syncer import Sync, Syncer


class RunWriter:
    """`offset` is the end of the last whole record; anything after it is cut off."""

    def __init__(self, folder: RunFolder, offset: int) -> None:
        self.folder = folder
        self.offset = self._written = offset
        self._pending: list[bytes] = []
        self._unsynced: set[str] = set()
        self._sync: Sync | None = None
        self._summary = read_summary(folder.summary_path)
        self._synced = min(self._summary.synced, offset)
        self._log = os.open(folder.log_path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            self._summary_fd = os.open(folder.summary_path, os.O_WRONLY | os.O_CREAT, 0o600)
        except OSError:
            os.close(self._log)
            raise
        if os.fstat(self._log).st_size > offset:
            os.ftruncate(self._log, offset)

    def append(self, record: Record) -> int:
        data = encode_record(record)
        self._pending.append(data)
        self.offset += len(data)
        self.note_files(record, self.offset)
        return self.offset

    def note_files(self, record: Record, offset: int) -> None:
        if offset > self._synced:
            self._unsynced.update(record.note.get("files", ()))

    def flush(self) -> None:
        """Hand what was appended to the kernel, after which no kill can lose it."""
        data = memoryview(b"".join(self._pending))
        done = 0
        while done < len(data):
            done += os.pwrite(self._log, data[done:], self._written + done)
        self._pending.clear()
        self._written = self.offset

    def summarize(self, **changes: Any) -> None:
        self._summary = self._summary._replace(
            updated=time.time(),
            owner=os.getpid(),
            boot=boot_id(),
            written=self._written,
            synced=self._synced,
            **changes,
        )
        write_summary(self._summary_fd, self._summary)

    def sync(self, syncer: Syncer, obsolete: list[str], *, last: bool = False) -> None:
        """Start a flush to the disk, unless one is under way. Takes over `obsolete`."""
        if self._sync and self._sync.done:
            if self._sync.error:
                raise self._sync.error
            self._synced, self._sync = self._sync.offset, None
        if self._synced == self._written or (self._sync and not last):
            return
        folder = self.folder
        paths = [*self._file_paths(self._unsynced), folder.files_path, folder.log_path]
        if not self._synced:
            paths += [folder.header_path, folder.path, os.path.dirname(folder.path)]
        self._sync = Sync([*paths, folder.summary_path], self._file_paths(obsolete), self._written)
        self._unsynced.clear()
        obsolete.clear()
        syncer.submit(self._sync)

    def sweep_files(self) -> None:
        """Delete what stopped workers had begun to write."""
        if present := set(os.listdir(self.folder.files_path)):
            for record, _ in self.folder.records(0, self._written):
                present.difference_update(record.note.get("files", ()))
        for path in self._file_paths(present):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def close(self) -> None:
        os.close(self._log)
        os.close(self._summary_fd)

    def _file_paths(self, names: Iterable[str]) -> list[str]:
        return [f"{self.folder.files_path}/{name}" for name in names]
