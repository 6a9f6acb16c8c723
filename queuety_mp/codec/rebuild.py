"""The functions that stored pickles call. Their names and arguments are part of the format."""

import contextlib
import functools
import importlib
import marshal
import sys
import types
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from queuety_mp.errors import SerializationError

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"


class Scope(Protocol):
    """The run whose value is being decoded."""

    modules: dict[str, types.ModuleType]
    sources: dict[str, list[str]]

    def definition(self, key: str) -> Any: ...
    def lazy_results(self, fanout: Sequence[Any]) -> Any: ...


scope: ContextVar[Scope] = ContextVar("scope")


def definition(key: str) -> Any:
    return scope.get().definition(key)


def lazy_results(fanout: Sequence[Any]) -> Any:
    return scope.get().lazy_results(fanout)


def module(name: str, attributes: dict[str, Any]) -> types.ModuleType:
    """A stand-in for a script: its shipped functions share these globals, and only in one run."""
    made = types.ModuleType(name)
    vars(made).update(attributes)
    scope.get().modules.setdefault(name, made)
    return made


def source(filename: str, lines: list[str]) -> None:
    scope.get().sources.setdefault(filename, lines)


def array(code: str, shape: tuple[int, ...], data: bytes) -> Any:
    numpy = sys.modules.get("numpy") or importlib.import_module("numpy")
    return numpy.ndarray(shape, code, data).copy()


def attribute(module_name: str, name: str) -> Any:
    return getattr(importlib.import_module(module_name), name)


def bytecode(python: str, data: bytes) -> Any:
    if python != PYTHON:
        raise SerializationError(f"code stored by {python} cannot be loaded by {PYTHON}")
    return marshal.loads(data)


def bundle(code: Any, _known: object, definitions: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return code, definitions


def last(*values: Any) -> Any:
    return values[-1]


def update(target: dict[str, Any], values: dict[str, Any]) -> None:
    target.update(values)


def set_attributes(target: object, values: dict[str, Any]) -> None:
    for name, value in values.items():
        setattr(target, name, value)


def cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def cached_property(function: Callable[..., Any], name: str) -> Any:
    made = functools.cached_property(function)
    made.attrname = name
    return made


def built_in_base(kind: type) -> Any:
    return next(
        c for c in kind.__mro__ if c.__module__ == "builtins" and issubclass(c, BaseException)
    )


def exception(kind: Any, base: Any, arguments: tuple[Any, ...]) -> Any:
    """Skip the class's own constructor, whose signature need not match `args`."""
    error = base.__new__(kind, *arguments)
    with contextlib.suppress(TypeError):
        base.__init__(error, *arguments)
    return error


def fill_exception(error: BaseException, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        with contextlib.suppress(AttributeError):
            object.__setattr__(error, name, value)


def enumeration(
    meta: Any,
    name: str,
    bases: tuple[type, ...],
    module_name: str,
    options: dict[str, Any],
    members: list[tuple[str, Any, tuple[Any, ...]]],
) -> Any:
    """Make members from their values, without the class's own `__new__` and `__init__`."""

    def new(cls: Any, value: Any, arguments: tuple[Any, ...]) -> Any:
        member = cls._member_type_.__new__(cls, *arguments)
        member._value_ = value
        return member

    body = meta.__prepare__(name, bases)
    body["__module__"] = module_name
    if members:
        body["__new__"] = new
        body["__init__"] = lambda *_: None
    for member_name, value, arguments in members:
        body[member_name] = (value, arguments)
    made = meta(name, bases, body, **options)
    if members:
        del made.__init__
    return made


def fill_enumeration(made: Any, state: tuple[dict[str, Any], dict[str, dict[str, Any]]]) -> None:
    attributes, members = state
    set_attributes(made, attributes)
    for name, own in members.items():
        vars(made[name]).update(own)
