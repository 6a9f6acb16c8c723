"""The pickler for data, which refers to shipped classes and functions by key."""

import copyreg
import functools
import sys
import types
import typing
from typing import Any

import cloudpickle

from queuety_mp.codec import rebuild
from queuety_mp.codec.blobs import Digest, Spill
from queuety_mp.codec.classes import reduce_class
from queuety_mp.codec.definitions import Definitions, is_named
from queuety_mp.codec.frozen import FROZEN
from queuety_mp.codec.reducers import Reducer, reducer_for

CACHED_FUNCTION = type(functools.lru_cache(print))
_ALIAS: Any = getattr(typing, "TypeAliasType", typing.NewType)
NAMED_KINDS = (type, types.FunctionType, CACHED_FUNCTION, typing.NewType, _ALIAS)
_STILL_PLAIN = {complex, range, *FROZEN}
_BUILT_INS = {complex, range, dict, list, set}


class DataPickler(cloudpickle.Pickler):  # type: ignore[misc]
    dispatch_table = copyreg.dispatch_table

    def __init__(
        self, spill: Spill | Digest, definitions: Definitions, reducers: dict[type, Any]
    ) -> None:
        super().__init__(spill, 5, buffer_callback=spill.keep_in_band)
        self.plain = True
        self.last: object = None  # when pickling fails, what it failed on
        self.definitions = definitions
        self.kinds: set[type] = set()  # of the instances met
        self.named: list[Any] = []  # the classes and functions met
        self._reducers: dict[type, Reducer | None] = reducers

    def reducer_override(self, obj: Any) -> Any:
        self.last = obj
        kind = type(obj)
        if issubclass(kind, NAMED_KINDS):
            self.plain = self.plain and kind is type and obj in _BUILT_INS
            self.named.append(obj)
            return self._named(obj)
        self.plain = self.plain and kind in _STILL_PLAIN
        if kind is object:
            return self._sentinel(obj)
        if issubclass(kind, types.ModuleType):
            return self._module(obj)
        self.kinds.add(kind)
        try:
            reducer = self._reducers[kind]
        except KeyError:
            reducer = self._reducers[kind] = reducer_for(kind)
        return reducer(obj) if reducer else NotImplemented

    def _named(self, obj: Any) -> Any:
        definitions = self.definitions
        if key := definitions.key_of(obj):
            return self._refer(obj, key)
        if not (isinstance(obj, type | types.FunctionType) or hasattr(obj, "__qualname__")):
            shipped = not definitions.importable(obj.__module__)  # a `type` statement's alias
            return self._by_value(obj) if shipped else NotImplemented
        if not definitions.by_value(obj):
            definitions.modules.add(obj.__module__)
            return super().reducer_override(obj) if obj.__module__ == "builtins" else NotImplemented
        # Lambdas and closures are as many as the data likes, so they stay in it.
        if definitions.collecting and (isinstance(obj, type) or is_named(obj)):
            return self._refer(obj, definitions.add(obj))
        return self._by_value(obj)

    def _refer(self, obj: Any, key: str) -> Any:
        return rebuild.definition, (key,)

    def _sentinel(self, obj: object) -> Any:
        """A script's `MISSING = object()` is only ever compared by identity."""
        key = self.definitions.key_of(obj)
        if not key and self.definitions.collecting:
            names = (name for name, value in vars(sys.modules["__main__"]).items() if value is obj)
            key = next((self.definitions.add(obj, name) for name in names), None)
        return self._refer(obj, key) if key else NotImplemented

    def _module(self, module: types.ModuleType) -> Any:
        if self.definitions.importable(module.__name__):
            self.definitions.modules.add(module.__name__)
            return cloudpickle.cloudpickle.subimport, (module.__name__,)
        if module.__name__ == "__main__":
            return cloudpickle.cloudpickle.subimport, ("__main__",)
        contents = {name: v for name, v in vars(module).items() if not name.startswith("__")}
        return types.ModuleType, (module.__name__,), contents, None, None, rebuild.set_attributes

    def _by_value(self, obj: Any) -> Any:
        if isinstance(obj, type):
            return self._class(obj)
        if isinstance(obj, types.FunctionType):
            return self._function(obj)
        if isinstance(obj, CACHED_FUNCTION):
            return rebuild.cached, (obj.__wrapped__, obj.cache_parameters())
        if isinstance(obj, typing.NewType):
            return typing.NewType, (obj.__name__, obj.__supertype__), vars(obj)
        if type(obj) is _ALIAS:
            make = functools.partial(typing.cast(type, _ALIAS), type_params=obj.__type_params__)
            return make, (obj.__name__, obj.__value__)
        return NotImplemented

    def _class(self, cls: type) -> tuple[Any, ...]:
        return reduce_class(cls, tracked=True)

    def _function(self, function: types.FunctionType) -> tuple[Any, ...]:
        return tuple(self._dynamic_function_reduce(function))
