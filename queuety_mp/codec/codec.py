"""One run's way from objects to Values and back."""

import pickle
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from queuety_mp.codec import rebuild
from queuety_mp.codec.blobs import INLINE_LIMIT, Blobs, Digest, Spill
from queuety_mp.codec.culprit import path_to
from queuety_mp.codec.definitions import MISSING, Definitions
from queuety_mp.codec.frozen import SCALARS
from queuety_mp.codec.pickler import DataPickler
from queuety_mp.codec.quick import Familiar
from queuety_mp.codec.shipping import CodePickler
from queuety_mp.codec.stand_in import stand_in
from queuety_mp.errors import SerializationError, StoreError
from queuety_mp.records import Form, Value


class Codec:
    """A key that is not among `definitions` is sought with `seek`, then in `stored_code`."""

    def __init__(
        self,
        blobs: Blobs,
        definitions: Definitions | None = None,
        stored_code: Sequence[Value] = (),
        seek: Callable[[str], Any] = lambda key: MISSING,
    ) -> None:
        self.blobs = blobs
        self.definitions = definitions or Definitions()
        self.modules: dict[str, types.ModuleType] = {}
        self.sources: dict[str, list[str]] = {}
        self.reads_only = False  # no handler will be given what it decodes
        self._unloaded = list(stored_code)
        self._seek = seek
        self.reducers: dict[type, Any] = {}

    def encode(
        self,
        obj: object,
        name: str,
        inline_limit: int = INLINE_LIMIT,
        *,
        check: bool = False,
        familiar: Familiar | None = None,
    ) -> Value:
        """`name` is what an error calls the object.

        `check` loads it back, so that what cannot be unpickled fails here and not in its reader.
        `familiar` learns of the types in it.
        """
        with Spill(self.blobs, inline_limit) as spill:
            if type(obj) in SCALARS:
                pickle.dump(obj, spill, 5)
                return spill.finish(Form.PLAIN)
            pickler = DataPickler(spill, self.definitions, self.reducers)
            self._dump(pickler, pickler.dump, obj, {name: obj})
            value = spill.finish(Form.PLAIN if pickler.plain else Form.OBJECT)
            if check and not pickler.plain:
                self._check(value, f"{name} (a {type(obj).__name__})")
        if familiar and not value.file:
            familiar.learn(pickler.kinds, pickler.named)
        return value

    def _check(self, value: Value, what: str) -> None:
        try:
            self.decode(value, mapped=True)
        except Exception as error:
            raise SerializationError(f"{what} pickles but does not unpickle: {error!r}") from error

    def encode_code(self, code: object, roots: Mapping[str, object]) -> tuple[Value, CodePickler]:
        """Pack handlers with every definition met so far. The pickler tells what went with them."""
        with Spill(self.blobs) as spill:
            pickler = CodePickler(spill, self.definitions)
            self._dump(pickler, pickler.dump_code, code, {**roots, **self.definitions.by_key})
            self.definitions.collecting = False
            return spill.finish(Form.OBJECT), pickler

    def decode(self, value: Value, *, mapped: bool = False) -> Any:
        token = rebuild.scope.set(self)
        try:
            return self.blobs.load(value, mapped=mapped)
        finally:
            rebuild.scope.reset(token)

    def load_code(self) -> Any:
        """Load the newest stored code that is not yet loaded."""
        if not self._unloaded:
            raise SerializationError("the run did not store it")
        code, definitions = self.decode(self._unloaded[-1], mapped=True)
        self._unloaded.pop()
        self.definitions.adopt(definitions)
        return code

    def definition(self, key: str) -> Any:
        known = self.definitions.by_key
        if key not in known and (found := self._seek(key)) is not MISSING:
            self.definitions.adopt({key: found})
        while key not in known:
            try:
                self.load_code()
            except SerializationError as error:
                if not self.reads_only:
                    raise SerializationError(
                        f"a stored value needs {key}, which today's code does not define: {error}"
                    ) from error
                self.definitions.adopt({key: stand_in(key, str(error))})
        return known[key]

    def lazy_results(self, fanout: Sequence[Any]) -> Any:
        raise SerializationError("lazy results belong to their own run: pass list(results)")

    def digest(self, obj: object) -> Digest:
        """Equal for objects that pickle alike, and for no object that cannot be pickled."""
        sink = Digest()
        try:
            DataPickler(sink, self.definitions, self.reducers).dump(obj)
        except Exception:
            sink.size = -1
        return sink

    def _dump(
        self,
        pickler: DataPickler,
        dump: Callable[[Any], None],
        obj: object,
        roots: Mapping[str, object],
    ) -> None:
        try:
            dump(obj)
        except StoreError:
            raise
        except Exception as error:
            path = path_to(pickler.last, roots, self.definitions)
            kind = type(pickler.last).__name__
            what = path if pickler.last is None else f"{path} (a {kind})"
            raise SerializationError(f"{what} cannot be sent between processes: {error}") from error
