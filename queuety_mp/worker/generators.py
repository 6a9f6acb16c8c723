"""Keeps workers from repeating each other's random streams."""

import contextlib
import copy
import copyreg
import os
import pickle
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

from queuety_mp.codec.culprit import parts_of
from queuety_mp.codec.definitions import Definitions
from queuety_mp.codec.frozen import SCALARS
from queuety_mp.codec.reducers import singleton_name

_KINDS = {
    "random": ["Random"],
    "numpy.random": ["Generator", "RandomState", "SeedSequence"],
}
_COLLECTIONS = (dict, list, tuple, set, frozenset, deque)
_SEARCH_LIMIT = 10_000


def reseed_modules() -> None:
    for name in _KINDS.keys() & sys.modules.keys():
        sys.modules[name].seed()


class Reseeding:
    """Gives new streams to generators that came with the code, and so are alike in every worker.

    Code that draws only from copies, as scikit-learn does, counts on their being alike. So,
    while this lives, one that has not been drawn from is copied as it was stored.
    """

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._stored: dict[int, tuple[Any, bytes]] = {}  # each with its new stream's start

    def cover(self, handler: object) -> None:
        for generator in list(_shared_by_calls(handler, self._definitions)):
            if id(generator) not in self._stored:
                stored = copy.deepcopy(generator)
                _reseed(generator)
                self._stored[id(generator)] = stored, _position(generator)
                _reseedings[id(generator)] = self
                copyreg.pickle(type(generator), _reduce)

    def to_copy(self, generator: Any) -> Any:
        stored, start = self._stored[id(generator)]
        return stored if _position(generator) == start else generator


_reseedings: weakref.WeakValueDictionary[int, Reseeding] = weakref.WeakValueDictionary()


def _shared_by_calls(handler: object, definitions: Definitions) -> Iterator[Any]:
    """Those in a collection are left out: one for each item is how results are made repeatable."""
    homes = _KINDS.keys() & sys.modules.keys()
    kinds = tuple(getattr(sys.modules[home], name) for home in homes for name in _KINDS[home])
    queue, seen = deque([("", handler)]), dict[int, object]()
    while kinds and queue and len(seen) < _SEARCH_LIMIT:
        way, obj = queue.popleft()
        if type(obj) in SCALARS or id(obj) in seen:
            continue
        seen[id(obj)] = obj
        if issubclass(type(obj), kinds):
            if not singleton_name(obj):
                yield obj
        elif way in (".args", ".keywords") or not issubclass(type(obj), _COLLECTIONS):
            with contextlib.suppress(Exception):
                queue.extend(parts_of(obj, definitions))


def _reseed(generator: Any) -> None:
    """In place, because bound methods and other objects may hold it."""
    if hasattr(generator, "n_children_spawned"):  # its entropy may be the root of other seeds
        generator.__init__(
            **{**generator.state, "n_children_spawned": int.from_bytes(os.urandom(4)) >> 1}
        )
    elif bits := getattr(generator, "bit_generator", None):
        bits.state = type(bits)().state
        if hasattr(bits._seed_seq, "n_children_spawned"):
            _reseed(bits._seed_seq)
    elif hasattr(generator, "getrandbits"):
        generator.seed()
    else:
        generator.__init__()


def _position(generator: Any) -> bytes:
    return pickle.dumps(generator.__reduce__())


def _reduce(generator: Any) -> Any:
    reseeding = _reseedings.get(id(generator))
    return (reseeding.to_copy(generator) if reseeding else generator).__reduce__()
