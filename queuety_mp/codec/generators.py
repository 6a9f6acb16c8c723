"""Random generators that travel with the code, whose copies would all give the same stream."""

import copy
import copyreg
import pickle
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from queuety_mp.codec.reducers import singleton_name

_KINDS = [
    ("random", "Random"),
    ("numpy.random", "Generator"),
    ("numpy.random", "RandomState"),
    ("numpy.random", "BitGenerator"),
]


def generator_kinds() -> tuple[type, ...]:
    kinds = (getattr(sys.modules.get(module), name, None) for module, name in _KINDS)
    return tuple(filter(None, kinds))


class Reseeding:
    """Gives generators new streams, in place, because bound methods and objects may hold them.

    scikit-learn draws only from copies of a `RandomState`, and counts on their being alike. So,
    while this lives, one that has not been drawn from is copied as it was stored.
    """

    def __init__(self, generators: Sequence[Any]) -> None:
        shipped = [each for each in generators if not singleton_name(each)]
        legacy = [each for each in shipped if type(each).__name__ == "RandomState"]
        self._stored = {id(each): copy.deepcopy(each) for each in legacy}
        for generator in shipped:
            _reseed(generator)
        self._undrawn = {id(each): _position(each) for each in legacy}
        for generator in legacy:
            _reseedings[id(generator)] = self
            copyreg.pickle(type(generator), _reduce)

    def to_copy(self, generator: Any) -> Any:
        undrawn = _position(generator) == self._undrawn[id(generator)]
        return self._stored[id(generator)] if undrawn else generator


_reseedings: weakref.WeakValueDictionary[int, Reseeding] = weakref.WeakValueDictionary()


def _reseed(generator: Any) -> None:
    if hasattr(generator, "getrandbits"):
        generator.seed()
    else:  # unlike setting its state, this also renews what it spawns
        getattr(generator, "bit_generator", generator).__init__()


def _position(generator: Any) -> bytes:
    return pickle.dumps(generator.get_state(legacy=False))


def _reduce(generator: Any) -> Any:
    reseeding = _reseedings.get(id(generator))
    return (reseeding.to_copy(generator) if reseeding else generator).__reduce__()
