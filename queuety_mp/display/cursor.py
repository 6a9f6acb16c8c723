"""Watches what else is written to the terminal, so that progress can keep out of its way."""

import sys
import threading
from collections.abc import Callable
from typing import Any

mid_line = False  # drawing now would erase somebody's unfinished line
_listeners: list[Callable[[], None]] = []
_lock = threading.RLock()


class _Watched:
    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> Any:
        global mid_line
        if text:
            for listener in list(_listeners):
                listener()
            mid_line = not text.endswith("\n")
        return self.stream.write(text)


def unwatched(stream: Any) -> Any:
    return stream.stream if isinstance(stream, _Watched) else stream


def watch(before_write: Callable[[], None]) -> None:
    global mid_line
    with _lock:
        for name in () if _listeners else ("stdout", "stderr"):
            mid_line = False
            if (stream := getattr(sys, name)) and stream.isatty():
                setattr(sys, name, _Watched(stream))
        _listeners.append(before_write)


def stop_watching(before_write: Callable[[], None]) -> None:
    with _lock:
        _listeners.remove(before_write)
        if not _listeners:
            sys.stdout, sys.stderr = unwatched(sys.stdout), unwatched(sys.stderr)
