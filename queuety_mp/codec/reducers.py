"""How to pickle what the standard pickler gets wrong or refuses, definitions apart."""

import _thread
import contextlib
import contextvars
import copyreg
import dataclasses
import functools
import io
import marshal
import struct
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

from queuety_mp.codec import rebuild
from queuety_mp.errors import SerializationError

Reducer = Callable[[Any], Any]

# Objects of which each process has its own, and that must not be copied.
_SINGLETONS = [
    ("sys", "stdout"),
    ("sys", "stderr"),
    ("sys", "stdin"),
    ("os", "environ"),
    ("random", "_inst"),
    ("numpy.random.mtrand", "_rand"),
    ("dataclasses", "MISSING"),
    ("dataclasses", "KW_ONLY"),
    ("dataclasses", "_HAS_DEFAULT_FACTORY"),
]
# These would pickle as a bare descriptor number, or fail with no advice.
_HANDLES = {
    "_socket.socket",
    "sqlite3.Connection",
    "tempfile._TemporaryFileWrapper",
    "multiprocessing.connection._ConnectionBase",
}


def singleton_name(obj: object) -> tuple[str, str] | None:
    for module, name in _SINGLETONS:
        if getattr(sys.modules.get(module), name, None) is obj:
            return module, name
    return None


def _may_be_singleton(kind: type) -> bool:
    home = str(kind.__module__).partition(".")[0]
    return home in ("os", "random", "dataclasses") or kind.__name__ == "RandomState"


def is_array(kind: type) -> bool:
    return kind.__name__ == "ndarray" and kind.__module__ == "numpy"


def reducer_for(kind: type) -> Reducer | None:
    """None for a type whose instances the standard pickler handles well."""
    if issubclass(kind, io.IOBase) or _may_be_singleton(kind):
        return _unless_singleton(_OWN.get(kind) or _LIBRARY.get(kind))
    if kind.__name__ == "PyCapsule":
        return _through_dill
    if issubclass(kind, BaseException):
        return _exception
    if is_array(kind):
        return _array
    if any(f"{base.__module__}.{base.__name__}" in _HANDLES for base in kind.__mro__):
        return _refuse_handle
    return _OWN.get(kind) or _LIBRARY.get(kind)


def _unless_singleton(otherwise: Reducer | None) -> Reducer:
    def reduce(obj: Any) -> Any:
        if name := singleton_name(obj):
            return rebuild.attribute, name
        if isinstance(obj, io.IOBase) and not isinstance(obj, io.StringIO | io.BytesIO):
            return _refuse_handle(obj)
        return otherwise(obj) if otherwise else NotImplemented

    return reduce


def _refuse_handle(obj: object) -> Any:
    # A copy would not be the same stream, and reopening a "w" file empties it.
    raise SerializationError(
        "a file, socket or connection belongs to one process: open it in the handler or in setup()"
    )


def _exception(error: BaseException) -> Any:
    kind = type(error)
    base = rebuild.built_in_base(kind)
    own_way = kind.__reduce__ is not base.__reduce__ or kind.__reduce_ex__ is not base.__reduce_ex__
    if own_way or kind in copyreg.dispatch_table:
        return NotImplemented
    attributes: dict[str, Any] = {}
    _, arguments, *state = typing.cast(tuple[Any, ...], base.__reduce__(error))
    if isinstance(error, BaseExceptionGroup):
        arguments = (error.message, error.exceptions)
    if state and state[0]:
        attributes.update(state[0])
    if isinstance(error, AttributeError):
        attributes.pop("obj", None)
    for slot in copyreg._slotnames(kind):  # type: ignore[attr-defined]
        with contextlib.suppress(AttributeError):
            attributes[slot] = getattr(error, slot)
    return (
        rebuild.exception,
        (kind, base, arguments),
        attributes,
        None,
        None,
        rebuild.fill_exception,
    )


def _array(array: Any) -> Any:
    """NumPy sends only contiguous arrays out of band, and keeps a view read-only."""
    if array.flags.forc and array.flags.writeable:
        return NotImplemented
    return array.copy(order="K").__reduce_ex__(5)


def _through_dill(obj: object) -> Any:
    import dill

    return dill.loads, (dill.dumps(obj),)


def _context_variable(variable: contextvars.ContextVar[Any]) -> Any:
    default = {}
    with contextlib.suppress(LookupError):
        default["default"] = contextvars.Context().run(variable.get)
    return functools.partial(contextvars.ContextVar, **default), (variable.name,)


_LIBRARY: dict[type, Reducer] = cloudpickle.Pickler._dispatch_table
_OWN: dict[type, Reducer] = {
    types.CodeType: lambda code: (rebuild.bytecode, (rebuild.PYTHON, marshal.dumps(code))),
    functools.cached_property: lambda p: (rebuild.cached_property, (p.func, p.attrname)),
    dataclasses.InitVar: lambda init: (dataclasses.InitVar, (init.type,)),
    weakref.WeakKeyDictionary: lambda d: (weakref.WeakKeyDictionary, (dict(d),)),
    _thread._local: lambda _: (_thread._local, ()),
    # Each process gets its own, unlocked. dill would leave an RLock held by nobody, for ever.
    _thread.LockType: lambda _: (_thread.allocate_lock, ()),
    _thread.RLock: lambda _: (_thread.RLock, ()),
    contextvars.ContextVar: _context_variable,
    types.ClassMethodDescriptorType: _through_dill,
    super: _through_dill,
    struct.Struct: lambda packer: (struct.Struct, (packer.format,)),
}
