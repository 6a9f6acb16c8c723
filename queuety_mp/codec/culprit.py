"""Names the variable that leads to an object which cannot be pickled."""

import contextlib
import functools
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from cloudpickle.cloudpickle import _extract_code_globals

from queuety_mp.codec.definitions import Definitions
from queuety_mp.codec.frozen import SCALARS
from queuety_mp.text import clip

_SEARCH_LIMIT = 2_000_000


def path_to(culprit: object, roots: Mapping[str, object], definitions: Definitions) -> str:
    """The shortest way there from one of `roots`, or else the first root's name."""
    queue = deque(roots.items())
    seen: dict[int, object] = {}
    while queue and len(seen) < _SEARCH_LIMIT:
        path, obj = queue.popleft()
        if obj is culprit:
            return path
        if id(obj) not in seen:
            seen[id(obj)] = obj
            with contextlib.suppress(Exception):
                parts = parts_of(obj, definitions)
                queue.extend((path + way, part) for way, part in parts if type(part) not in SCALARS)
    return next(iter(roots))


def used_globals(function: types.FunctionType) -> dict[str, Any]:
    namespace = function.__globals__
    return {n: namespace[n] for n in _extract_code_globals(function.__code__) if n in namespace}


def closed_over(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            yield name, cell.cell_contents


def parts_of(obj: Any, definitions: Definitions) -> Iterator[tuple[str, object]]:
    """What travels with an object, each with how the way to it is written."""
    if isinstance(obj, dict):
        yield from ((f"[{clip(repr(key), 40)}]", value) for key, value in obj.items())
    elif isinstance(obj, list | tuple | set | frozenset | deque):
        yield from ((f"[{index}]", value) for index, value in enumerate(obj))
    elif isinstance(obj, functools.partial):
        yield from [("", obj.func), (".args", obj.args), (".keywords", obj.keywords)]
    elif isinstance(obj, types.MethodType | types.BuiltinMethodType):
        yield from [(".__self__", obj.__self__), ("", getattr(obj, "__func__", None))]
    elif isinstance(obj, classmethod | staticmethod | property):
        yield "", obj.fget if isinstance(obj, property) else obj.__func__
    elif isinstance(obj, types.FunctionType):
        if definitions.by_value(obj):
            named = {**used_globals(obj), **dict(closed_over(obj)), **(obj.__kwdefaults__ or {})}
            positional = obj.__code__.co_varnames[: obj.__code__.co_argcount]
            named.update(zip(reversed(positional), reversed(obj.__defaults__ or ()), strict=False))
            yield from ((f" -> {name}", value) for name, value in named.items())
    elif isinstance(obj, type):
        if definitions.by_value(obj):
            yield from ((f".{name}", value) for name, value in vars(obj).items())
            yield from (("", base) for base in obj.__bases__)
    elif not isinstance(obj, types.ModuleType):
        yield "", type(obj)
        names = [*getattr(obj, "__dict__", ()), *getattr(obj, "__slots__", ())]
        yield from ((f".{name}", getattr(obj, name, None)) for name in names)
