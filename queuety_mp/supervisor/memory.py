"""Publishes large values of the state in shared memory, once, for workers to map."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from queuety_mp.records import Value
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.segments import SHARED_MEMORY, forget_segment, record_segment

# Past this, a second copy costs more than it gives: workers map the checkpoint file instead,
# whose pages the kernel shares between them in the same way.
LARGEST_SEGMENT = 1 << 27


class SegmentManager:
    """A `SharedMemoryManager`, started when the first segment is wanted."""

    def __init__(self) -> None:
        self._manager: Any = None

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
        if self._manager:
            self._manager.shutdown()
            self._manager = None


class PublishedState:
    """One run's segments. A value is never changed in place: its replacement gets a new one."""

    def __init__(self, manager: SegmentManager, folder: RunFolder) -> None:
        self._manager = manager
        self._folder = folder
        self._segments: dict[str, Any] = {}

    def publish(self, state: Mapping[str, Value]) -> dict[str, str]:
        """Returns, for each file that has a segment, the segment's path."""
        wanted = {value.file: value for value in state.values() if value.file}
        for file in self._segments.keys() - wanted.keys():
            if segment := self._segments.pop(file):
                self._manager.release(self._folder, segment)
        for file in wanted.keys() - self._segments.keys():
            self._segments[file] = self._manager.copy(self._folder, wanted[file])
        return {file: f"{SHARED_MEMORY}/{s.name}" for file, s in self._segments.items() if s}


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
