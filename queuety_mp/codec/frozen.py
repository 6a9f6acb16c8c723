"""Read-only containers, so that one decoded value can serve every branch in a worker."""

from collections.abc import Callable
from typing import Any, NoReturn

from queuety_mp.errors import StateError

SCALARS = frozenset({int, float, bool, type(None), str, bytes, complex, range})


def refuse_write(*_: object, **__: object) -> NoReturn:
    raise StateError(
        "the state is read-only in a for-each branch, because other branches share it. "
        "Change a copy (copy.deepcopy), or return the value and combine it in a reducer."
    )


def _read_only(methods: str) -> Callable[[type], type]:
    def apply(cls: type) -> type:
        for name in methods.split():
            setattr(cls, name, refuse_write)
        (plain,) = cls.__bases__
        cls.__name__ = plain.__name__  # as reprs and messages show it
        # `type(value)(value)` is a copy too.
        cls.__new__ = lambda _, *arguments, **options: plain(*arguments, **options)  # type: ignore[assignment,method-assign]
        return cls

    return apply


@_read_only("__setitem__ __delitem__ __ior__ clear pop popitem setdefault update")
class FrozenDict(dict[Any, Any]):
    __slots__ = ()

    def __reduce_ex__(self, protocol: object) -> Any:
        return dict, (), None, None, iter(self.items())


@_read_only(
    "__setitem__ __delitem__ __iadd__ __imul__ append clear extend insert pop remove reverse sort"
)
class FrozenList(list[Any]):
    __slots__ = ()

    def __reduce_ex__(self, protocol: object) -> Any:
        return list, (), None, iter(self)


@_read_only(
    "__iand__ __ior__ __isub__ __ixor__ add clear discard pop remove update "
    "difference_update intersection_update symmetric_difference_update"
)
class FrozenSet(set[Any]):
    __slots__ = ()

    def __reduce_ex__(self, protocol: object) -> Any:
        return set, (list(self),)

    def __repr__(self) -> str:
        return repr(set(self))


FROZEN = (FrozenDict, FrozenList, FrozenSet)


class CannotFreeze(Exception):
    pass


def freeze(value: Any, done: dict[int, Any]) -> Any:
    kind = type(value)
    if kind in SCALARS or kind is frozenset:
        return value
    if id(value) in done:
        return done[id(value)]
    if kind is set:
        members = done[id(value)] = set.__new__(FrozenSet)
        set.update(members, value)
        return members
    if kind not in (dict, list, tuple):
        raise CannotFreeze
    flat = SCALARS.issuperset(map(type, value.values() if kind is dict else value))
    if kind is tuple:
        return value if flat else tuple(freeze(each, done) for each in value)
    if kind is list:
        items = done[id(value)] = list.__new__(FrozenList)
        list.extend(items, value if flat else [freeze(each, done) for each in value])
        return items
    mapping = done[id(value)] = dict.__new__(FrozenDict)
    dict.update(mapping, value if flat else {k: freeze(v, done) for k, v in value.items()})
    return mapping
