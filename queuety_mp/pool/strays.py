"""Finds and kills what a dead worker started, even if it left the worker's process group."""

import contextlib
import os
import signal
import sys
from collections.abc import Collection

from queuety_mp.wire.launch import WORKER_VARIABLE

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies. Only Linux can."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_group(leader: int, signal_number: int = signal.SIGKILL) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal_number)


def kill_all_but(workers: Collection[int]) -> None:
    """Kill and reap this process's children, sparing `workers` and what they started.

    Each death hands us the next generation, so this goes on until there is none.
    """
    unkillable = set(workers)
    while doomed := [p for p in _children() if p not in unkillable and not _belongs(p, workers)]:
        for pid in doomed:
            try:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            except OSError:  # started through sudo, say
                unkillable.add(pid)


def _children() -> list[int]:
    try:
        with open(f"/proc/self/task/{os.getpid()}/children") as file:
            return [int(pid) for pid in file.read().split()]
    except FileNotFoundError:
        import psutil  # which has to read about every process on the machine

        return [child.pid for child in psutil.Process().children()]


def _belongs(pid: int, workers: Collection[int]) -> bool:
    if not workers:
        return False
    import psutil

    with contextlib.suppress(OSError, psutil.Error, ValueError):
        return (
            os.getpgid(pid) in workers
            or int(psutil.Process(pid).environ().get(WORKER_VARIABLE, 0)) in workers
        )
    return False
