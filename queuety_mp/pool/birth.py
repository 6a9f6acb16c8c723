"""Messages between a local pool and its template."""

from collections.abc import Sequence
from typing import NamedTuple


class Spawn(NamedTuple):
    """Comes with the worker's channel, journal, lifeline, stdout and stderr."""

    worker: int
    preload: Sequence[str]
    may_fork: bool


class Spawned(NamedTuple):
    worker: int
    pid: int


class Exited(NamedTuple):
    """The worker is dead, and so is everything that it started."""

    worker: int
    code: int  # negative for a signal
