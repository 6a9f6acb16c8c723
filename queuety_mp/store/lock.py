"""Ownership by `flock`, which the kernel takes back from a process however it dies."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator


def acquire(path: str) -> int | None:
    """A descriptor that holds the lock, or None if it has an owner."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    while not _try(fd, fcntl.LOCK_EX):
        if not _try(fd, fcntl.LOCK_SH):
            os.close(fd)
            return None
        # Only `is_held` takes a shared lock, and only for an instant.
        fcntl.flock(fd, fcntl.LOCK_UN)
        time.sleep(0.001)
    return fd


@contextlib.contextmanager
def shared(path: str) -> Iterator[None]:
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_SH)
        yield
    finally:
        release(fd)


def release(fd: int) -> None:
    # Closing is not enough if a forked child has a copy.
    fcntl.flock(fd, fcntl.LOCK_UN)
    os.close(fd)


def is_held(path: str, *, even_shared: bool = False) -> bool:
    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not _try(fd, fcntl.LOCK_EX if even_shared else fcntl.LOCK_SH)
    finally:
        release(fd)


def _try(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
