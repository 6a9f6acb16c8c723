"""The pickler for the many small values of a for-each. It gives up on anything unfamiliar.

It writes protocol 3, which numbers its memo entries explicitly, so that values which were pickled
apart can be loaded together.
"""

import copyreg
import functools
import io
import operator
import pickle
from collections.abc import Callable, Iterable
from typing import Any

from queuety_mp.codec import rebuild
from queuety_mp.codec.definitions import Definitions
from queuety_mp.codec.frozen import FROZEN
from queuety_mp.codec.modules import is_library_module
from queuety_mp.codec.reducers import Reducer, is_array, reducer_for

_SMALL_ARRAY = 1 << 14
_IN_A_PRELUDE = 16
_LOADING_HOOKS = (
    "__reduce__",
    "__reduce_ex__",
    "__setstate__",
    "__getnewargs__",
    "__getnewargs_ex__",
    "__getattr__",
    "__getattribute__",
    "__new__",
)
# Those whose every value a Python number holds exactly.
_NUMPY_SCALARS = {"float64", "int64", "int32", "uint8", "bool", "bool_"}
# Some types leave things out for older protocols: a datetime drops its `fold`.
_as_for_protocol_4 = operator.methodcaller("__reduce_ex__", 4)
_BUILT_INS = (dict, list, set, frozenset, complex, bytearray, range)


class Unfamiliar(Exception):
    pass


class Familiar:
    """What the full pickler has handled, and loads again without running the user's code."""

    def __init__(self, definitions: Definitions) -> None:
        self.kinds: set[type] = {*_BUILT_INS, *FROZEN}
        self.reducers: dict[type, Reducer] = {}
        self.names: dict[int, Any] = {id(kind): NotImplemented for kind in _BUILT_INS}
        self.names[id(rebuild.definition)] = self.names[id(rebuild.array)] = NotImplemented
        self.makers: dict[int, Any] = {}  # the classes and functions that those kinds load by
        self._definitions = definitions
        self._judged: set[Any] = set()

    def learn(self, kinds: Iterable[type], named: Iterable[Any]) -> None:
        for obj in set(named) - self._judged:
            self._judged.add(obj)
            if key := self._definitions.key_of(obj):
                self.names[id(obj)] = rebuild.definition, (key,)
            elif hasattr(obj, "__qualname__") and not self._definitions.by_value(obj):
                self.names[id(obj)] = NotImplemented
        for kind in kinds:
            if is_array(kind):
                self.reducers[kind] = _small_array
                self.makers[id(rebuild.array)] = rebuild.array
                # Below protocol 5, an array is rebuilt through other names.
                rebuilder = kind(0).__reduce__()[0]
                self.names.update(dict.fromkeys([id(kind), id(rebuilder)], NotImplemented))
            elif kind.__module__ == "numpy" and kind.__name__ in _NUMPY_SCALARS:
                self.reducers[kind] = _scalar
                self.names[id(kind)] = NotImplemented
            elif kind not in self.kinds and reducer_for(kind) is None and _loads_simply(kind):
                own_way = any("__reduce_ex__" in vars(base) for base in kind.__mro__[:-1])
                if not own_way or kind in copyreg.dispatch_table:
                    self.kinds.add(kind)
                else:
                    self.reducers[kind] = _as_for_protocol_4
            if id(kind) in self.names and id(kind) not in map(id, _BUILT_INS):
                self.makers[id(kind)] = kind


def _small_array(array: Any) -> Any:
    """NumPy's own way pickles the dtype as an object, which costs more than all the rest."""
    dtype = array.dtype
    if array.nbytes >= _SMALL_ARRAY or not dtype.isnative:
        raise Unfamiliar
    if dtype.isbuiltin == 1 and dtype.kind in "biufc" and array.flags.c_contiguous:
        return rebuild.array, (dtype.str, array.shape, array.tobytes())
    return array.__reduce__()


def _scalar(number: Any) -> Any:
    return type(number), (number.item(),)


def _loads_simply(kind: type) -> bool:
    if hasattr(kind, "_fields"):  # a named tuple's hooks are made for it, in its own module
        return not any(hook in vars(base) for base in kind.__mro__[:-3] for hook in _LOADING_HOOKS)
    own = [base for base in kind.__mro__ if not is_library_module(base.__module__)]
    hooks = (vars(base).get(name) for base in own for name in _LOADING_HOOKS)
    return all(hook is None or getattr(hook, "__module__", None) == "enum" for hook in hooks)


class QuickPickler(pickle.Pickler):
    def __init__(self, file: Any, familiar: Familiar) -> None:
        super().__init__(file, 3, fix_imports=False)
        self._familiar = familiar
        self._kinds = familiar.kinds
        self._names = familiar.names
        self._reducers = familiar.reducers

    def begin(self) -> tuple[bytes, Callable[[], None]]:
        """A prelude that names the familiar classes once, and what to call after each value.

        What is dumped from now on loads only after the prelude.
        """
        if not (makers := tuple(self._familiar.makers.values())[:_IN_A_PRELUDE]):
            return b"", self.clear_memo
        written = io.BytesIO()
        first = QuickPickler(written, self._familiar)
        try:
            first.dump(makers)
        except Exception:  # a handler has replaced one in its module
            return b"", self.clear_memo
        forget = functools.partial(setattr, self, "memo", first.memo)
        forget()
        return written.getvalue()[:-1] + pickle.POP, forget

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) in self._kinds:
            return NotImplemented
        if id(obj) in self._names:
            return self._names[id(obj)]
        if reducer := self._reducers.get(type(obj)):
            return reducer(obj)
        raise Unfamiliar
