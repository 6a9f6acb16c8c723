"""Lets a waiting caller stop its run, and say how to resume it, before SIGTERM ends the process.

A program's own handler is left alone.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from queuety_mp.api import ownership

_ours: list[Callable[..., None]] = []
_is_deferred = False


class Terminated(BaseException):
    """SIGTERM arrived during a wait."""


def die() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


def raise_if_deferred() -> None:
    if _is_deferred and threading.current_thread() is threading.main_thread():
        raise Terminated


def raising() -> contextlib.AbstractContextManager[None]:
    def terminate(*_: object) -> None:
        raise Terminated

    return _handled_by(terminate)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """For a call that starts a run and waits: an exception could break off the hand-over."""
    others = set(ownership.owned)

    def note(*_: object) -> None:
        global _is_deferred
        if ownership.owned.keys() <= others:  # there is nothing of its own to stop
            die()
        _is_deferred = True

    try:
        with _handled_by(note):
            yield
    finally:
        if _is_deferred and threading.current_thread() is threading.main_thread():
            die()


@contextlib.contextmanager
def _handled_by(handler: Callable[..., None]) -> Iterator[None]:
    previous: Any = signal.getsignal(signal.SIGTERM)
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or previous not in (signal.SIG_DFL, *_ours):
        yield
        return
    _ours.append(handler)
    signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
        _ours.pop()
