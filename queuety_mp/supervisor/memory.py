"""Publishes large values of the state in shared memory, once, for workers to map."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from queuety_mp.records import Value
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.segments import SHARED_MEMORY, forget_segment, record_segment
from queuety_mp.wire.reactor import Doorbell, Reactor

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

# Past this, a second copy costs more than it gives: workers map the checkpoint file instead,
# whose pages the kernel shares between them in the same way.
LARGEST_SEGMENT = 1 << 27


class SegmentManager:
    """A `SharedMemoryManager`, started when the first segment is wanted."""

    def __init__(self, reactor: Reactor) -> None:
        self._manager: Any = None
        self._thread: ThreadPoolExecutor | None = None
        self._doorbell = Doorbell(reactor)

    def submit(self, job: Callable[[], None]) -> "Future[None]":
        """Segments are slow to make and free, so a thread does that, and then wakes the loop."""
        from concurrent.futures import ThreadPoolExecutor

        self._thread = self._thread or ThreadPoolExecutor(1, "queuety-memory")
        future = self._thread.submit(job)
        future.add_done_callback(lambda _: self._doorbell.ring())
        return future

    def copy(self, folder: RunFolder, value: Value) -> Any:
        """A segment that holds the value's file, or None if workers should map the file."""
        if value.size > LARGEST_SEGMENT or not os.path.isdir(SHARED_MEMORY):
            return None
        from multiprocessing.shared_memory import SharedMemory

        # The manager would choose a name only as it made the segment: too late to record it.
        name, segment = f"psm_{os.urandom(8).hex()}", None
        try:
            self._manager = self._manager or _start_manager()
            record_segment(folder, name)
            segment = SharedMemory(name, create=True, size=value.size)
            segment.close()
            self._tell_manager("track_segment", name)
            # Writing reports a full /dev/shm, where touching the mapping would raise SIGBUS.
            _copy(f"{folder.files_path}/{value.file}", f"{SHARED_MEMORY}/{name}", value.size)
        except (OSError, EOFError):
            if segment:
                self.release(folder, segment)
            return None
        return segment

    def release(self, folder: RunFolder, segment: Any) -> None:
        try:
            self._tell_manager("release_segment", segment.name)
        except Exception:  # the manager was killed
            with contextlib.suppress(OSError):
                segment.unlink()
        forget_segment(folder, segment.name)

    def _tell_manager(self, method: str, name: str) -> None:
        from multiprocessing.managers import dispatch  # type: ignore[attr-defined]

        manager = self._manager
        with manager._Client(manager.address, authkey=manager._authkey) as connection:
            dispatch(connection, None, method, (name,))

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
            self._thread = None
        if self._manager:
            self._manager.shutdown()
            self._manager = None


class PublishedState:
    """One run's segments. A value is never changed in place: its replacement gets a new one."""

    def __init__(self, manager: SegmentManager, folder: RunFolder) -> None:
        self._manager = manager
        self._folder = folder
        self._segments: dict[str, Any] = {}
        self._job: Future[None] | None = None

    @property
    def paths(self) -> dict[str, str]:
        """For each file that has a segment, the segment's path."""
        return {file: f"{SHARED_MEMORY}/{s.name}" for file, s in self._segments.items() if s}

    def publish(self, state: Mapping[str, Value]) -> bool:
        """Whether the segments hold this state and no more. If not, that has been set in hand."""
        if self._job:
            if not self._job.done():
                return False
            self._job.result()
        wanted = {value.file: value for value in state.values() if value.file}
        if wanted.keys() == self._segments.keys():
            return True
        self._job = self._manager.submit(lambda: self._replace(wanted))
        return False

    def _replace(self, wanted: Mapping[str, Value]) -> None:
        for file in self._segments.keys() - wanted.keys():
            if segment := self._segments.pop(file):
                self._manager.release(self._folder, segment)
        for file in wanted.keys() - self._segments.keys():
            self._segments[file] = self._manager.copy(self._folder, wanted[file])


def _start_manager() -> Any:
    import multiprocessing
    from multiprocessing.managers import SharedMemoryManager

    # A fork would inherit run locks and lifelines, and an address on disk would outlive a kill.
    manager = SharedMemoryManager(
        address=f"\0queuety-mp-{os.urandom(8).hex()}", ctx=multiprocessing.get_context("spawn")
    )
    manager.start(_exit_with_supervisor)
    return manager


def _exit_with_supervisor() -> None:
    """Once both are gone, multiprocessing's resource tracker unlinks what they left."""
    import multiprocessing
    import threading

    def watch() -> None:
        if supervisor := multiprocessing.parent_process():
            supervisor.join()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def _copy(source: str, target: str, size: int) -> None:
    with open(source, "rb") as reader, open(target, "r+b") as writer:
        while size:
            sent = os.sendfile(writer.fileno(), reader.fileno(), None, size)
            if not sent:
                raise EOFError(source)
            size -= sent
