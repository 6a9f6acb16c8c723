"""The wait at the heart of a single-threaded loop."""

import contextlib
import selectors
import socket
from collections.abc import Callable

from queuety_mp.wire.channel import Channel

_LONGEST_WAIT = 3600.0


class Reactor:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._channels: dict[int, Channel] = {}
        self._writing: set[int] = set()

    def watch(self, fd: int, on_readable: Callable[[], None]) -> None:
        self._selector.register(fd, selectors.EVENT_READ, on_readable)

    def watch_channel(self, channel: Channel, on_readable: Callable[[], None]) -> None:
        """Also finishes the channel's sends, so that nobody ever blocks on a slow peer."""
        channel.socket.setblocking(False)
        self._channels[channel.socket.fileno()] = channel
        self.watch(channel.socket.fileno(), on_readable)

    def forget(self, fd: int) -> None:
        if fd >= 0 and fd in self._selector.get_map():
            self._selector.unregister(fd)
            self._channels.pop(fd, None)
            self._writing.discard(fd)

    def wait(self, seconds: float) -> None:
        backed_up = {fd for fd, channel in self._channels.items() if channel.backed_up}
        for fd in backed_up ^ self._writing:
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if fd in backed_up else 0)
            self._selector.modify(fd, events, self._selector.get_key(fd).data)
        self._writing = backed_up
        watched = self._selector.get_map()
        for key, events in self._selector.select(min(max(seconds, 0), _LONGEST_WAIT)):
            if watched.get(key.fd) is not key:
                continue  # an earlier callback closed it
            if events & selectors.EVENT_WRITE:
                self._channels[key.fd].flush()
            if events & selectors.EVENT_READ:
                key.data()

    def close(self) -> None:
        self._selector.close()


class Doorbell:
    """Lets another thread end a reactor's wait."""

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._inside, self._outside = socket.socketpair()
        self._outside.setblocking(False)
        reactor.watch(self._inside.fileno(), self._answer)

    def ring(self) -> None:
        with contextlib.suppress(OSError):  # it is already ringing, or nobody is there
            self._outside.send(b"!")

    def close(self) -> None:
        self._reactor.forget(self._inside.fileno())
        self._inside.close()
        self._outside.close()

    def _answer(self) -> None:
        self._inside.recv(4096)
