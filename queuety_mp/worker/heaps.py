"""Keeps `heapq` from changing read-only lists, which its C functions write to directly."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from queuety_mp.codec.frozen import FrozenList, refuse_write
from queuety_mp.codec.modules import file_of, is_library

_WRITERS = ("heapify", "heappop", "heappush", "heappushpop", "heapreplace")
_NOTHING: Any = object()


@functools.cache
def guard_heaps() -> None:
    """Lasts for the process, and costs each call a little, so it waits for a run that needs it."""
    import heapq

    names = [name for name in vars(heapq) if name.removesuffix("_max") in _WRITERS]
    guards = {id(write := vars(heapq)[name]): _guard(write) for name in names}
    own = [m for m in list(sys.modules.values()) if (path := file_of(m)) and not is_library(path)]
    for module in (heapq, sys.modules["_heapq"], *own):
        namespace = vars(module)
        namespace.update({k: guards[id(v)] for k, v in namespace.items() if id(v) in guards})


def _guard(write: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(write)
    def guarded(heap: list[Any], item: Any = _NOTHING, /) -> Any:
        if type(heap) is FrozenList:
            refuse_write()
        return write(heap) if item is _NOTHING else write(heap, item)

    return guarded
