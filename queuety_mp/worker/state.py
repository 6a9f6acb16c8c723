"""The state as handlers see it: a mapping that decodes a key when it is first read."""

import time
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from queuety_mp.codec.codec import Codec
from queuety_mp.codec.frozen import CannotFreeze, freeze, refuse_write
from queuety_mp.errors import StateError
from queuety_mp.records import Form, Value


class _View(Mapping[str, Any]):
    _values: Mapping[str, Any]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())

    def copy(self) -> dict[str, Any]:
        return dict(self)


class StepState(_View, MutableMapping[str, Any]):
    """One call's own copy."""

    def __init__(self, codec: Codec, values: Mapping[str, Value]) -> None:
        self._codec = codec
        self._found = values
        self._values: dict[str, Any] = dict(values)
        self._held: dict[str, Any] = {}
        self._assigned: set[str] = set()
        self.read: dict[str, Value] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._held:
            self.read[key] = self._values[key]
            self._held[key] = self._codec.decode(self.read[key], mapped=True)
        return self._held[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._assigned.add(key)
        self._values[key] = self._held[key] = value

    def __delitem__(self, key: str) -> None:
        del self._values[key]
        self._held.pop(key, None)
        self._assigned.discard(key)

    def changes(self, returned: Mapping[str, Any]) -> dict[str, Any]:
        """What to merge: all that was returned, but for what was read and is as it was."""
        if forgotten := sorted(self._assigned - returned.keys()):
            raise StateError(
                f"state[{forgotten[0]!r}] was assigned but not returned, and only what is "
                f"returned is kept. Return {{{forgotten[0]!r}: ...}}, or return state."
            )
        if returned is self:
            if removed := sorted(self._found.keys() - self._values.keys()):
                raise StateError(f"{removed[0]!r} cannot be removed from the state: set it to None")
            returned = self._held
        return {key: value for key, value in returned.items() if not self._is_as_found(key, value)}

    def _is_as_found(self, key: str, value: Any) -> bool:
        if key not in self.read:
            return False
        original = self._codec.decode(self.read[key], mapped=True)
        if type(original) is not type(value):
            return False
        before, after = self._codec.digest(original), self._codec.digest(value)
        if before == after:
            return True
        # Equal sets may pickle in different orders, so a close case gets a slower look.
        try:
            plain = self.read[key].form == Form.PLAIN
            if not (original == value if plain else before.size == after.size):
                return False
            from queuety_mp.codec.fingerprint import Fingerprinter

            return len({Fingerprinter(ordered=True).hex(each) for each in (original, value)}) == 1
        except Exception:  # too deep, or now holding something that cannot be compared
            return False


class SharedValues:
    """The state for all the branches in one worker."""

    def __init__(self, codec: Codec) -> None:
        self.values: dict[str, Value] = {}
        self.frozen: dict[str, Any] = {}
        self.decoding_seconds: dict[str, float] = {}  # spent on private copies, by key
        self._codec = codec
        self._unfreezable: set[str] = set()

    def update(self, changed: Mapping[str, Value]) -> None:
        self.values = {**self.values, **changed}
        self.decoding_seconds.clear()
        for key in changed:
            self.frozen.pop(key, None)
            self._unfreezable.discard(key)

    def load(self, key: str, private: dict[str, Any]) -> Any:
        value, began = self.values[key], time.monotonic()
        decoded = self._codec.decode(value, mapped=True)
        if value.form != Form.OBJECT and key not in self._unfreezable:
            try:
                return self.frozen.setdefault(key, freeze(decoded, {}))
            except CannotFreeze:
                self._unfreezable.add(key)
        self.decoding_seconds[key] = self.decoding_seconds.get(key, 0) + time.monotonic() - began
        return private.setdefault(key, decoded)


class BranchState(_View):
    """Plain values are shared and read-only; any other is in `private`, for one call."""

    def __init__(self, shared: SharedValues) -> None:
        self._shared = shared
        self._values = shared.values
        self._frozen = shared.frozen
        self.private: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key in self._frozen:
            return self._frozen[key]
        if key in self.private:
            return self.private[key]
        return self._shared.load(key, self.private)

    __setitem__ = __delitem__ = update = setdefault = pop = popitem = clear = refuse_write
