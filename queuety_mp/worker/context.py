"""`qmp.current()`: where a handler is in its run."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple
from zlib import crc32

from queuety_mp.errors import QueuetyError


class Current(NamedTuple):
    """`attempt` counts from 1 and `worker` from 0; `seed` fits in 32 bits."""

    run_id: str
    step: str
    index: int  # type: ignore[assignment]
    attempt: int
    worker: int
    seed: int


# An async branch has its own; a plain one is the only one in its process, threads and all.
in_task: ContextVar[Callable[[], Current] | None] = ContextVar("in_task", default=None)
in_process: Callable[[], Current] | None = None


def current() -> Current:
    """The run, step, index, attempt, worker slot and seed of the calling handler."""
    locate = in_task.get() or in_process
    if locate is None:
        raise QueuetyError("qmp.current() works only inside a handler")
    return locate()


def branch_seed(run_seed: int, step: str, index: int) -> int:
    # Each operation is one-to-one on 32 bits, so no two branches of a step share a seed.
    seed = (crc32(f"{run_seed}:{step}".encode()) + index * 0x9E3779B1) & 0xFFFFFFFF
    return seed ^ (seed >> 15)
