"""Names for the classes and functions that travel by value.

They are sent once, with the code. Data refers to them by key, which is what keeps `isinstance`
true on both sides. Keys come from names, so they mean the same in a new process or edited script.
"""

import functools
import sys
from collections.abc import Mapping
from typing import Any

from queuety_mp.codec.modules import is_importable

MISSING: Any = object()


def look_up(module: object, qualname: str) -> Any:
    return functools.reduce(
        lambda at, name: getattr(at, name, MISSING), qualname.split("."), module
    )


def is_named(obj: Any) -> bool:
    """Whether its module and qualified name lead back to it."""
    return look_up(sys.modules.get(obj.__module__), getattr(obj, "__qualname__", "")) is obj


class Definitions:
    def __init__(self, *, collecting: bool = False) -> None:
        self.by_key: dict[str, Any] = {}
        self.collecting = collecting  # true until the code is packed
        self.modules: set[str] = set()  # that what was pickled needs
        self._keys: dict[int, str] = {}
        self._importable: dict[str, bool] = {}

    def importable(self, module: str | None) -> bool:
        name = module or ""
        if name not in self._importable:
            self._importable[name] = is_importable(name)
        return self._importable[name]

    def by_value(self, obj: Any) -> bool:
        """Whether a class or function is out of a worker's reach by import."""
        if isinstance(obj, type) and not obj.__flags__ & _MADE_AT_RUN_TIME:
            return False
        return not (self.importable(obj.__module__) and is_named(obj))

    def key_of(self, obj: object) -> str | None:
        return self._keys.get(id(obj))

    def add(self, obj: Any, name: str | None = None) -> str:
        if known := self.key_of(obj):
            return known
        key = name = name or obj.__qualname__
        # An old class of the same name leaves the plain key to the one that has the name now.
        current = look_up(sys.modules.get(getattr(obj, "__module__", "")), name)
        number = 1
        while key in self.by_key or (key == name and current is not MISSING and current is not obj):
            number += 1
            key = f"{name}#{number}"
        self.adopt({key: obj})
        return key

    def adopt(self, found: Mapping[str, Any]) -> None:
        for key, obj in found.items():
            if key not in self.by_key:
                self.by_key[key] = obj
                self._keys[id(obj)] = key


_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE
