"""Keeps results readable when their class was stored by another Python and is not defined here."""

import types
import warnings
from typing import Any


class StandIn(types.SimpleNamespace):
    """Holds what a pickle gives it: attributes as they are, and the rest as `args` and `items`."""

    def __new__(cls, *arguments: Any, **_: Any) -> "StandIn":
        made = super().__new__(cls)
        if arguments:
            made.args = arguments
        return made

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else [state]:
            if isinstance(part, dict):
                vars(self).update(part.get("__dict__", part))
            elif part is not None:
                self.args = part

    def __setitem__(self, key: Any, value: Any) -> None:
        vars(self).setdefault("items", {})[key] = value

    def extend(self, values: Any) -> None:
        vars(self).setdefault("items", []).extend(values)

    __hash__ = object.__hash__  # type: ignore[assignment]


def stand_in(key: str, why: str) -> type:
    warnings.warn(
        f"{key} is not defined here, and {why}. Its instances are read as plain namespaces; "
        "define it first to get the real thing.",
        stacklevel=2,
    )
    return type(key, (StandIn,), {})
