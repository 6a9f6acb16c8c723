"""This process's supervisor: started on first use, and kept for later runs."""

import contextlib
import os
import socket
import subprocess
import threading
from collections.abc import Callable

from queuety_mp.pool.autopsy import cause_of_death
from queuety_mp.wire.channel import Channel
from queuety_mp.wire.launch import interpreter_command, nameless_file
from queuety_mp.wire.messages import Interrupt, Start


class Supervisor:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        self._lock = threading.Lock()
        self._on_finish: dict[int, Callable[[str], None]] = {}
        self._death: str | None = None
        # It shares no stream with the caller, or a detached run would hold a shell's pipe open.
        self._stderr = nameless_file()
        with theirs:
            self._process = subprocess.Popen(
                interpreter_command("queuety_mp.supervisor.main", [theirs.fileno()]),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
            )
        self._listener = threading.Thread(target=self._listen, name="queuety-listener", daemon=True)
        self._listener.start()

    @property
    def is_alive(self) -> bool:
        return self._death is None and self._process.poll() is None

    def start(self, order: Start, held: int, on_finish: Callable[[str], None]) -> None:
        """Takes over `held`. `on_finish` gets any trouble that the run's files cannot tell of."""
        with self._lock:
            if self._death is None:
                self._on_finish[order.token] = on_finish
                self._channel.send(order, fds=[held])
                return
        os.close(held)
        on_finish(self._death)

    def interrupt(self, token: int) -> None:
        with self._lock:
            if self._death is None:
                self._channel.send(Interrupt(token))

    def dismiss(self) -> None:
        """It stops the runs that are not detached, and leaves once it has none."""
        self._channel.hang_up()
        if not self._on_finish:
            self._listener.join()

    def disown(self) -> None:
        """In a forked child, whose copy of the socket would hide the caller's death."""
        self._channel.socket.close()
        self._process.returncode = 0

    def _listen(self) -> None:
        while not self._channel.closed:
            for finished in self._channel.receive():
                self._on_finish.pop(finished.token)(finished.trouble)
        death = f"its supervisor died: {cause_of_death(self._process.wait())}"
        with contextlib.suppress(OSError):
            if self._process.returncode > 0:
                death += "\n" + os.pread(self._stderr, 1 << 16, 0).decode(errors="replace").strip()
        with self._lock:
            self._death = death
            self._channel.close()
            os.close(self._stderr)
        while self._on_finish:
            self._on_finish.popitem()[1](death)


_current: Supervisor | None = None
_starting = threading.Lock()


def supervisor() -> Supervisor:
    global _current
    with _starting:
        if _current is None or not _current.is_alive:
            _current = Supervisor()
        return _current


def dismiss_supervisor() -> None:
    global _current
    leaving, _current = _current, None
    if leaving:
        leaving.dismiss()


def _after_fork() -> None:
    global _current, _starting
    if _current:
        _current.disown()
    _current, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
