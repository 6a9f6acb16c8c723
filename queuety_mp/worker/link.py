"""A worker's line to its pool, and the stop that may come down it."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable

from queuety_mp.wire.journal import Journal


class Stopped(BaseException):
    """Raised in a branch that was superseded, timed out or cancelled."""


class Link:
    """`passthrough` are exceptions that end the worker's turn rather than fail a branch."""

    def __init__(
        self,
        deliver: Callable[..., None],
        journal: Journal,
        passthrough: tuple[type[BaseException], ...] = (Stopped,),
    ) -> None:
        self.journal = journal
        self.stopping = False
        self.pid = os.getpid()
        self._deliver = deliver
        self._passthrough = passthrough
        self._lock = threading.RLock()
        self._sender = 0
        self._owed: type[Stopped] | None = None

    def send(self, *messages: object) -> None:
        with self._lock:
            self._sender = threading.get_ident()
            try:
                self._deliver(*messages)
            finally:
                self._sender = 0
        if self._owed and threading.current_thread() is threading.main_thread():
            stopped, self._owed = self._owed, None
            raise stopped

    def stop(self, stopped: type[Stopped] = Stopped) -> None:
        """Called by the signal handler."""
        self.stopping = True
        # If the handler swallows Stopped, its output will not fit, and the batch will notice.
        self.journal.memory.seek(0, os.SEEK_END)
        if self._sender != threading.get_ident():
            raise stopped
        self._owed = stopped  # half a message would garble all that follow

    def reraise_if_not_a_failure(self, error: BaseException) -> None:
        if os.getpid() != self.pid:  # a child that the handler forked is on its way out
            flush_streams()
            code = error.code if isinstance(error, SystemExit) else 1
            os._exit(code if isinstance(code, int) else int(code is not None))
        if isinstance(error, self._passthrough):
            raise error
        if self.stopping:
            raise Stopped from error


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
