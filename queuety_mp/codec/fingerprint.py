"""Digests that are equal for equal code or input in any process, which pickles are not."""

import contextlib
import copyreg
import functools
import pickle
import types
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any

from queuety_mp.codec.culprit import closed_over, used_globals
from queuety_mp.codec.definitions import Definitions
from queuety_mp.codec.modules import compiled
from queuety_mp.codec.pickler import NAMED_KINDS
from queuety_mp.codec.reducers import reducer_for, singleton_name

_BY_REPR = frozenset({float, bool, type(None), str, complex, range})
_FLAT = _BY_REPR | {int}
_QUICK_BUDGET = 20_000
_SIGNATURE_FLAGS = 0x2AC  # *args, **kwargs, generator, coroutine, async generator
# Bookkeeping that changes with a line number, or as a class is used.
_NOISE = (
    "__dict__",
    "__weakref__",
    "__module__",
    "__doc__",
    "__firstlineno__",
    "__slotnames__",
    "__signature__",
    "__annotat",
    "__pydantic_",
    "__attrs_",
    "__class_vars__",
    "_abc_",
    "_value2member_map_",
    "_hashable_values_",
    "_unhashable_values_",
)
_ADDRESS = "_stop_words_id"  # an id() that scikit-learn's vectorizers keep


class TooLarge(Exception):
    pass


class Fingerprinter:
    """Without `definitions`, classes and functions count by name alone, as they do in input.

    With them, those that travel by value count by their code and, if `follow` is set, by the
    globals that they use. `budget` bounds the work, in objects visited. The order of a dict
    counts only if `ordered` is set.
    """

    def __init__(
        self,
        definitions: Definitions | None = None,
        *,
        follow: bool = True,
        ordered: bool = False,
        budget: int = -1,
    ) -> None:
        self._definitions = definitions
        self._follow = follow
        self._arrange: Callable[[Iterable[bytes]], list[bytes]] = list if ordered else sorted
        self._budget = budget
        self._done: dict[int, tuple[object, bytes]] = {}

    def hex(self, obj: object) -> str:
        return sha256(self.digest(obj)).hexdigest()[:32]

    def digest(self, obj: Any) -> bytes:
        kind = type(obj)
        if kind is int:
            return b"%x" % obj
        self._spend(1)
        if kind in _BY_REPR:
            return b"=" + ascii(obj).encode()
        if known := self._done.get(id(obj)):
            return known[1]
        self._done[id(obj)] = (obj, b"cycle")
        digest = sha256(kind.__name__.encode() if kind.__module__ == "builtins" else b"")
        for part in self._parts(obj):
            digest.update(b"%d:" % len(part))
            digest.update(part)
        self._done[id(obj)] = (obj, b"#" + digest.digest())
        return self._done[id(obj)][1]

    def _spend(self, cost: int) -> None:
        if self._budget >= 0:
            self._budget -= cost
            if self._budget < 0:
                raise TooLarge

    def _parts(self, obj: Any) -> Iterable[Any]:
        kind = type(obj)
        if kind in (bytes, bytearray, pickle.PickleBuffer):
            data = obj.raw() if kind is pickle.PickleBuffer else obj
            self._spend(len(data) >> 10)
            return [data]
        if kind in (list, tuple):
            self._spend(len(obj))
            if _FLAT.issuperset(map(type, obj)):
                with contextlib.suppress(ValueError):  # an int too long to print
                    return [ascii(obj).encode()]
            return map(self.digest, obj)
        if kind in (set, frozenset, dict):
            self._spend(len(obj))
        if kind in (set, frozenset):
            return sorted(map(self.digest, obj))
        if kind in (dict, types.MappingProxyType):
            return self._arrange(
                self.digest(key) + b":" + self.digest(v) for key, v in list(obj.items())
            )
        return map(self.digest, self._ingredients(obj))

    def _ingredients(self, obj: Any) -> Iterable[Any]:
        if isinstance(obj, types.CodeType):
            return _code_ingredients(obj)
        if isinstance(obj, types.ModuleType):
            return [obj.__name__]
        if isinstance(obj, NAMED_KINDS):
            return self._definition(obj)
        if isinstance(obj, classmethod | staticmethod | types.MethodType):
            return [obj.__func__, getattr(obj, "__self__", None)]
        if isinstance(obj, property):
            return [obj.fget, obj.fset, obj.fdel]
        if isinstance(obj, functools.cached_property):
            return [obj.func]
        if isinstance(obj, set | frozenset):
            return [type(obj), frozenset(obj)]
        return singleton_name(obj) or _reduction(obj)

    def _definition(self, obj: Any) -> Iterator[Any]:
        yield getattr(obj, "__qualname__", obj.__name__)
        if self._definitions is None:
            # A closure in the input is told from its siblings only by what it holds.
            if isinstance(obj, types.FunctionType) and "<" in obj.__qualname__:
                yield from (obj.__code__, obj.__defaults__, dict(closed_over(obj)))
        elif not self._definitions.by_value(obj):
            yield obj.__module__
        elif isinstance(obj, type):
            yield obj.__bases__
            yield {name: v for name, v in vars(obj).items() if not name.startswith(_NOISE)}
            yield vars(obj).get("__pydantic_fields__")
        elif isinstance(obj, types.FunctionType):
            yield from (obj.__code__, obj.__defaults__, obj.__kwdefaults__, dict(closed_over(obj)))
            if self._follow:
                yield {k: v for k, v in used_globals(obj).items() if not k.startswith("__")}
        else:
            yield getattr(obj, "__wrapped__", None)


def _code_ingredients(code: types.CodeType) -> list[Any]:
    """Everything but where the code stands in its file."""
    if "__firstlineno__" in code.co_names:
        return _class_body_ingredients(code)
    shape = (code.co_argcount, code.co_kwonlyargcount, code.co_flags & _SIGNATURE_FLAGS)
    return [
        code.co_code,
        code.co_consts,
        code.co_names,
        code.co_varnames,
        shape,
        code.co_exceptiontable,
    ]


def _class_body_ingredients(code: types.CodeType) -> list[Any]:
    """Since Python 3.13 a class body stores its line number, among its other constants."""
    import dis

    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    return [
        (step.opname, None if step.opcode in dis.hasjrel else step.argval)
        for step, following in zip(steps, [*steps[1:], steps[-1]], strict=True)
        if following.argval != "__firstlineno__"
    ]


def _reduction(obj: Any) -> list[Any]:
    try:
        reducer = reducer_for(type(obj)) or copyreg.dispatch_table.get(type(obj))
        reduced = reducer(obj) if reducer else NotImplemented
        if reduced is NotImplemented:
            reduced = obj.__reduce_ex__(5)
    except Exception:
        return [type(obj)]  # it cannot travel either, unless the run is inline
    if isinstance(reduced, str):
        return [reduced]
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced[:5]]
    if len(parts) > 2 and type(parts[2]) is dict and _ADDRESS in parts[2]:
        parts[2] = {name: value for name, value in parts[2].items() if name != _ADDRESS}
    return parts


def fingerprinted(items: Iterable[Any], digest: Any) -> Iterator[Any]:
    """Pass items through, adding each to a hashlib `digest` as it was when it came."""
    scalars = Fingerprinter()
    for item in items:
        part = (scalars if type(item) in _FLAT else Fingerprinter()).digest(item)
        digest.update(b"%d:%s" % (len(part), part))
        yield item


def file_digest(path: str) -> str | None:
    """A source file's code, whatever its comments and layout; None if it is gone."""
    code = compiled(path)
    return code and _code_digest(code)


@functools.lru_cache(maxsize=1024)
def _code_digest(code: types.CodeType) -> str:
    return Fingerprinter().hex(code)


def quick_digest(obj: object, definitions: Definitions | None) -> str | None:
    """A digest of the thing itself, not of the globals that it uses; None if that would be slow."""
    try:
        return Fingerprinter(definitions, follow=False, budget=_QUICK_BUDGET).hex(obj)
    except (TooLarge, RecursionError):
        return None
