"""A worker's stdout or stderr, read as whole lines."""

import os

_PIPE_CAPACITY = 1 << 16


class LinePipe:
    def __init__(self, stream: str) -> None:
        self.stream = stream
        self.fd, self.write_end = os.pipe()
        self.closed = False
        self._partial = b""
        os.set_blocking(self.fd, False)

    def read(self, *, to_the_end: bool) -> str:
        """Whole lines, unless a line is very long or `to_the_end` says no more of it will come."""
        data = self._partial
        try:
            chunk = os.read(self.fd, _PIPE_CAPACITY)
            self.closed = not chunk
            data += chunk
        except BlockingIOError:
            pass
        if (
            data
            and not data.endswith(b"\n")
            and (to_the_end or len(self._partial) > _PIPE_CAPACITY)
        ):
            data += b"\n"
        lines, newline, self._partial = data.rpartition(b"\n")
        return (lines + newline).decode(errors="replace")
