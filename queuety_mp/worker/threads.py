"""Shares the CPUs between the numerical libraries of branches that run at once."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from queuety_mp.wire.launch import CPUS_VARIABLE

_OURS = "QUEUETY_MP_SETS_THREADS"
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def single_threaded(variables: Mapping[str, str]) -> dict[str, str]:
    """The environment to import libraries in: no threads yet, unless the user has set a number."""
    if _OURS not in variables and any(name in variables for name in _THREAD_VARIABLES):
        return dict(variables)
    return {**variables, **dict.fromkeys(_THREAD_VARIABLES, "1"), _OURS: "1"}


class CpuShare:
    def __init__(self) -> None:
        self._cpus = int(os.environ[CPUS_VARIABLE])
        self._threads = 1
        self._controller: tuple[int, Any] = (0, None)

    def divide_among(self, processes: int) -> None:
        share = max(1, self._cpus // processes)
        names = (CPUS_VARIABLE, *(_THREAD_VARIABLES if _OURS in os.environ else ()))
        os.environ.update(
            {name: str(share) for name in names if os.environ.get(name) != str(share)}
        )
        # The variables only reach libraries that are yet to be loaded.
        if (
            share != self._threads
            and _OURS in os.environ
            and {"numpy", "torch"} & sys.modules.keys()
        ):
            self._loaded_libraries().limit(limits=share)
        self._threads = share

    def _loaded_libraries(self) -> Any:
        import threadpoolctl

        if self._controller[0] != len(sys.modules):
            self._controller = len(sys.modules), threadpoolctl.ThreadpoolController()
        return self._controller[1]
