"""The supervisor process. It serves one caller, and outlives it only for detached runs."""

import contextlib
import os
import resource
import signal
import socket

from queuety_mp.pool.base import Pool
from queuety_mp.pool.local import LocalPool
from queuety_mp.supervisor.engine import Engine
from queuety_mp.supervisor.memory import SegmentManager
from queuety_mp.wire.channel import Channel
from queuety_mp.wire.messages import Interrupt, Start
from queuety_mp.wire.reactor import Reactor

_DESCRIPTORS_WANTED = 65_536


def main(channel_fd: int) -> None:
    os.set_inheritable(channel_fd, False)
    _allow_more_descriptors()
    Supervisor(Channel(socket.socket(fileno=channel_fd))).serve()


class Supervisor:
    def __init__(self, caller: Channel) -> None:
        self._caller = caller
        self._reactor = Reactor()
        self._segments = SegmentManager(self._reactor)
        self._engine = Engine(self._make_pool, caller.send, self._segments)
        self._reactor.watch_channel(caller, self._listen)
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        self._reactor.watch(self._signals, self._on_signal)

    def serve(self) -> None:
        try:
            while True:
                quiet_for = self._engine.turn()
                if not self._engine.crews:
                    self._segments.close()
                    if self._caller.closed:
                        return
                self._reactor.wait(quiet_for)
        finally:
            self._segments.close()

    def _listen(self) -> None:
        for message in self._caller.receive():
            if isinstance(message, Start):
                self._engine.start(message, self._caller.fds.popleft())
            elif isinstance(message, Interrupt):
                self._interrupt(message.token)
        if self._caller.closed:
            self._reactor.forget(self._caller.socket.fileno())
            self._engine.interrupt(lambda order: not order.detach, "its caller went away")
            self._engine.wind_down()

    def _interrupt(self, token: int) -> None:
        self._engine.interrupt(lambda order: order.token == token)

    def _on_signal(self) -> None:
        number = os.read(self._signals, 64)[0]
        self._engine.interrupt(lambda _: True, f"its supervisor got {signal.Signals(number).name}")
        self._engine.wind_down()

    def _make_pool(self, order: Start) -> Pool:
        if order.scheduler is None:
            return LocalPool(order.environment, self._reactor)
        from queuety_mp.pool.dask.pool import DaskPool

        return DaskPool(order.scheduler, order.environment.path, self._reactor)


def _allow_more_descriptors() -> None:
    """Each worker takes seven, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = (
        _DESCRIPTORS_WANTED if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS_WANTED)
    )
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
