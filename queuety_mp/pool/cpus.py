"""How many CPUs this process may really use."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator

from queuety_mp.errors import DefinitionError
from queuety_mp.wire.launch import CPUS_VARIABLE


def usable_cpus() -> int:
    if given := os.environ.get(CPUS_VARIABLE):
        if not given.isdecimal() or not int(given):
            raise DefinitionError(f"{CPUS_VARIABLE} must be a whole number from 1, not {given!r}")
        return int(given)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, cgroup_cpus() or cpus)


@functools.cache
def cgroup_cpus(membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> int | None:
    """The tightest quota on this process's group or any above it, rounded up."""
    quotas = []
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            quotas += [_read(f"{root}{group}/cpu.max").split() for group in _ancestry(path)]
        elif "cpu" in controllers.split(","):
            quotas += [
                [_read(f"{root}/cpu{group}/cpu.cfs_{part}_us") for part in ("quota", "period")]
                for group in _ancestry(path)
            ]
    limits = [
        q for q in quotas if len(q) == 2 and all(part.isdecimal() and int(part) for part in q)
    ]
    return min((math.ceil(int(quota) / int(period)) for quota, period in limits), default=None)


def _ancestry(path: str) -> Iterator[str]:
    parts = path.rstrip("/").split("/")
    return ("/".join(parts[:length]) for length in range(1, len(parts) + 1))


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path) as file:
        return file.read().strip()
    return ""
