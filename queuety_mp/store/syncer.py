"""Pushes runs to the disk from a thread, so that a slow disk never stalls the supervisor."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Sequence


class Sync:
    """Flush `paths` in order, and only then delete `obsolete`."""

    def __init__(self, paths: Sequence[str], obsolete: Sequence[str], offset: int) -> None:
        self.offset = offset
        self.done = False
        self.error: OSError | None = None
        self._paths = paths
        self._obsolete = obsolete

    def run(self) -> None:
        try:
            for path in self._paths:
                with contextlib.suppress(FileNotFoundError):
                    _flush(path)
            for path in self._obsolete:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
        except OSError as error:
            self.error = error
        self.done = True


class Syncer:
    """Its thread lives only while there is work, and the interpreter waits for it at exit."""

    def __init__(self) -> None:
        self._queue: deque[Sync] = deque()
        self._lock = threading.Lock()

    def submit(self, sync: Sync) -> None:
        with self._lock:
            self._queue.append(sync)
            if len(self._queue) == 1:
                threading.Thread(target=self._work, name="queuety-sync").start()

    def _work(self) -> None:
        while True:
            self._queue[0].run()
            with self._lock:
                self._queue.popleft()
                if not self._queue:
                    return


def _flush(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
