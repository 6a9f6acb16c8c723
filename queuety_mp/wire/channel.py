"""Framed messages, and descriptors, over a private Unix socket."""

import contextlib
import os
import pickle
import socket
import struct
from collections import deque
from collections.abc import Sequence
from typing import Any

_LENGTH = struct.Struct("<Q")
_READ_SIZE = 1 << 16
_MAX_FDS = 16


class Channel:
    """Never raises for a peer that has gone: `closed` turns true, and half a message is dropped.

    On a non-blocking socket, whatever does not fit waits for the next `flush`.
    """

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.closed = False
        self.fds: deque[int] = deque()
        self._inbox = bytearray()
        self._outbox: deque[tuple[memoryview, Sequence[int]]] = deque()

    @property
    def backed_up(self) -> bool:
        return bool(self._outbox)

    def send(self, *messages: object, fds: Sequence[int] = ()) -> None:
        """Takes over `fds`, and closes them once they are sent."""
        body = pickle.dumps(messages, 5)
        self._outbox.append((memoryview(_LENGTH.pack(len(body)) + body), fds))
        self.flush()

    def flush(self) -> None:
        while self._outbox:
            data, fds = self._outbox[0]
            try:
                sent = socket.send_fds(self.socket, [data], fds) if fds else self.socket.send(data)
            except BlockingIOError:
                return
            except OSError:
                self._drop_outbox()
                return
            self._outbox.popleft()
            _close_all(fds)
            if sent < len(data):
                self._outbox.appendleft((data[sent:], ()))

    def receive(self) -> list[Any]:
        """Read once, and return the messages that are now whole."""
        self._read()
        return self._messages()

    def drain(self) -> list[Any]:
        """Return all that a non-blocking socket holds."""
        while self._read():
            pass
        return self._messages()

    def hang_up(self) -> None:
        """Tell the peer that no more will come, while still listening to it."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.closed = True
        self.socket.close()
        self._drop_outbox()
        _close_all(self.fds)
        self.fds.clear()

    def _read(self) -> bool:
        try:
            data, fds, _, _ = socket.recv_fds(self.socket, _READ_SIZE, _MAX_FDS)
        except BlockingIOError:
            return False
        except OSError:
            data, fds = b"", []
        for fd in fds:
            os.set_inheritable(fd, False)
        self.fds.extend(fds)
        self._inbox += data
        self.closed |= not data
        return bool(data)

    def _messages(self) -> list[Any]:
        messages, inbox = [], self._inbox
        while len(inbox) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(inbox)[0]
            if len(inbox) < end:
                break
            try:
                messages.extend(pickle.loads(inbox[_LENGTH.size : end]))
            except Exception:  # a peer that talks nonsense is hung up on, and harms nobody else
                self.hang_up()
                self.closed, end = True, len(inbox)
            del inbox[:end]
        return messages

    def _drop_outbox(self) -> None:
        while self._outbox:
            _close_all(self._outbox.pop()[1])


def _close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)
