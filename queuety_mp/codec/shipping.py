"""The pickler for code, which sends by value whatever a worker cannot import."""

import linecache
import re
import sys
import types
import typing
from typing import Any

from queuety_mp.codec import rebuild
from queuety_mp.codec.blobs import Spill
from queuety_mp.codec.classes import own_annotations, reduce_class
from queuety_mp.codec.definitions import Definitions
from queuety_mp.codec.modules import imported_by, is_library
from queuety_mp.codec.pickler import NAMED_KINDS, DataPickler

_METACLASS_HOOKS = ("__prepare__", "__new__", "__init__")
_MODULE_ATTRIBUTES = ("__package__", "__file__", "__path__")


class _Call:
    """Pickles as the result of a call."""

    def __init__(self, function: Any, *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Deferred:
    def __init__(self, pickler: "CodePickler") -> None:
        self._pickler = pickler

    def __reduce__(self) -> tuple[Any, ...]:
        return self._pickler.take_deferred()


class CodePickler(DataPickler):
    """Sends definitions first and the data that they refer to last.

    A dict keyed by instances of a class is only right if the class has its `__hash__` by then,
    and the class's own methods may be what leads to that dict.
    """

    def __init__(self, spill: Spill, definitions: Definitions) -> None:
        super().__init__(spill, definitions, {})
        self.globals: dict[str, Any] = {}  # those of scripts, as shipped
        self._later: list[_Call] = []
        self._hooks: list[_Call] = []
        self.source_files: set[str] = set()

    def dump_code(self, code: object) -> None:
        """Loads as `(code, definitions by key)`."""
        known = list(self.definitions.by_key.values())
        self.dump(_Call(rebuild.bundle, code, known, _Deferred(self)))

    def take_deferred(self) -> tuple[Any, ...]:
        """Pickling one round of deferred values may turn up definitions that defer more."""
        later, self._later = self._later, []
        if later:
            return rebuild.last, (later, _Deferred(self))
        return rebuild.last, (self._hooks, dict(self.definitions.by_key))

    def _refer(self, obj: Any, key: str) -> Any:
        return self._by_value(obj)

    def _class(self, cls: type) -> tuple[Any, ...]:
        make, arguments, (attributes, extra), *rest = reduce_class(cls, tracked=False)
        tables = {
            name: attributes.pop(name)
            for name, value in list(attributes.items())
            if type(value) in (dict, set, frozenset)
            and not name.startswith(("__", "_abc", "_field"))
        }
        self._defer(rebuild.set_attributes, cls, tables)
        # These have already run for every shipped class, and what they did is in its state.
        names = _METACLASS_HOOKS if issubclass(cls, type) else ("__init_subclass__",)
        if hooks := {name: attributes.pop(name) for name in names if name in attributes}:
            self._later.append(_Call(rebuild.last, hooks))  # for what they refer to
            self._hooks.append(_Call(rebuild.set_attributes, cls, hooks))
        if home := sys.modules.get(cls.__module__):
            self._ship_annotated_names(cls, vars(home))
        return make, arguments, (attributes, extra), *rest

    def _function(self, function: types.FunctionType) -> tuple[Any, ...]:
        home = self._script_globals(function.__globals__)
        reduction = super()._function(function)
        self.definitions.modules.update(
            imported_by(function.__code__, function.__globals__.get("__package__"))
        )
        self._ship_source(function.__code__.co_filename)
        if home:
            slots = reduction[2][1]
            used = slots["__globals__"]
            self.globals.update(used)
            slots["__globals__"] = {k: v for k, v in used.items() if _needs_no_class(v)}
            self._defer(
                rebuild.update, home, {k: v for k, v in used.items() if not _needs_no_class(v)}
            )
            self._ship_annotated_names(function, function.__globals__)
        return reduction

    def _ship_source(self, filename: str) -> None:
        """Tracebacks need the lines of a cell, or of a script as it was."""
        if filename not in self.source_files and not is_library(filename):
            self.source_files.add(filename)
            if lines := linecache.getlines(filename):
                self._later.append(_Call(rebuild.source, filename, lines))

    def _script_globals(self, namespace: dict[str, Any]) -> _Call | None:
        """A stand-in for the globals of a module that workers cannot import."""
        name = namespace.get("__name__")
        if name not in sys.modules or self.definitions.importable(name):
            return None
        if id(namespace) not in self.globals_ref:
            attributes = {k: namespace[k] for k in _MODULE_ATTRIBUTES if k in namespace}
            self.globals_ref[id(namespace)] = _Call(vars, _Call(rebuild.module, name, attributes))
        return typing.cast(_Call, self.globals_ref[id(namespace)])

    def _ship_annotated_names(self, obj: Any, namespace: dict[str, Any]) -> None:
        """`typing.get_type_hints` and its like look names up when the handler runs."""
        if home := self._script_globals(namespace):
            hints = own_annotations(obj).values()
            names = re.findall(
                r"\w+", " ".join(h if isinstance(h, str) else repr(h) for h in hints)
            )
            found = {name: namespace[name] for name in names if name in namespace}
            self._defer(rebuild.update, home, {k: v for k, v in found.items() if _is_type_like(v)})

    def _defer(self, function: Any, target: object, values: dict[str, Any]) -> None:
        if values:
            self._later.append(_Call(function, target, values))


def _needs_no_class(value: object) -> bool:
    simple = (*NAMED_KINDS, types.ModuleType, types.BuiltinFunctionType, re.Pattern)
    return issubclass(type(value), simple) or type(value) in (int, float, str, bytes, bool)


def _is_type_like(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, (type, types.ModuleType)) or kind.__module__ in ("typing", "types")
