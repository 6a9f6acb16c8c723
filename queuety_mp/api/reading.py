"""Decodes a run's state and entries in the caller, with the caller's own classes."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from queuety_mp.codec.blobs import Blobs
from queuety_mp.codec.definitions import MISSING, Definitions, look_up
from queuety_mp.core.history import History, Visit
from queuety_mp.core.plan import StepKind
from queuety_mp.errors import RunNotFound, StoreError
from queuety_mp.records import Kind, Record, Value
from queuety_mp.results.entries import Entry, Outcomes, RunCodec, failure_entry
from queuety_mp.results.reader import catch_up
from queuety_mp.store.folder import RunFolder
from queuety_mp.text import suggestion

Pause = Callable[[], bool]  # waits a moment, and says whether the run has ended

# Classes that no name in the script leads to, for handles that `get_run` makes later.
_unnamed: weakref.WeakValueDictionary[tuple[str, str], type] = weakref.WeakValueDictionary()


class Reader:
    def __init__(self, folder: RunFolder, definitions: Definitions | None) -> None:
        self.folder = folder
        self._history = History()
        self._lock = threading.RLock()
        self._definitions = definitions
        for key, obj in definitions.by_key.items() if definitions else ():
            if isinstance(obj, type):
                _unnamed[folder.id, key] = obj

    @functools.cached_property
    def codec(self) -> RunCodec:
        blobs, seek = Blobs(self.folder.files_path), functools.partial(_seek, self.folder.id)
        codec = RunCodec(self.folder.records, blobs, self._definitions, self._stored_code(), seek)
        codec.reads_only = True
        return codec

    def history(self) -> History:
        with self._lock:
            return catch_up(self._history, self.folder)

    def state(self) -> dict[str, Any]:
        while True:
            with self._lock:
                values, offset = self.history().state_so_far(), self._history.offset
            try:
                return {key: self.codec.decode(value) for key, value in values.items()}
            except StoreError:
                # A live run deletes the file of a value that it has since replaced.
                if self.history().offset == offset:
                    raise

    def use_stored_path(self) -> None:
        """For the command line, which has none of the user's modules on its own path."""
        sys.path += [entry for entry in self.history().code[-1]["path"] if entry not in sys.path]

    def outcomes(self, visit: Visit) -> Outcomes:
        return Outcomes(self.codec, self._history.fanout(visit))

    def failures(self, visit: Visit, records: Iterable[Record]) -> Iterator[Entry]:
        outcomes = self.outcomes(visit) if visit.items else None
        for record in records:
            if outcomes and "handler" not in record.note:
                yield outcomes.failure(record)
            else:
                yield {**failure_entry(record, None), "handler": record.note["handler"]}

    def check_step(self, step: str | None, *, fanout: bool) -> None:
        steps = self.history().plan.steps
        names = [each.name for each in steps if each.kind == StepKind.FOR_EACH or not fanout]
        if not names or (step is not None and step not in names):
            kind = "for-each step" if fanout else "step"
            which = f"{kind} {step!r}. {suggestion(step, names)}" if names else f"{kind}."
            raise RunNotFound(f"run {self.folder.id} has no {which}")

    def reach(self, step: str | None, pause: Pause) -> Visit | None:
        """The latest pass through that for-each, or through any, once it has its items."""
        ended = False
        while True:
            visits = [v for v in self.history().visits.values() if step in (None, v.step.name)]
            fanouts = [visit for visit in visits if visit.fans_out]
            if ended or (fanouts and fanouts[-1].items):
                return fanouts[-1] if fanouts and fanouts[-1].items else None
            ended = pause()

    def follow(self, start: int, pause: Pause) -> Iterator[tuple[Record, int, int]]:
        """A for-each's records and their places in the log, until it or the run ends."""
        ended = False
        while True:
            for record, end in self.folder.records(start):
                if record.kind in (Kind.SETTLED, Kind.ENTER):
                    return
                yield record, start, end
                start = end
            if ended:
                return
            ended = pause()

    def _stored_code(self) -> list[Value]:
        return [Value(*code["bundle"]) for code in self.history().code if code["bundle"]]


def _seek(run_id: str, key: str) -> Any:
    found = look_up(sys.modules["__main__"], key)
    is_sentinel = type(found) is object and found is not MISSING
    if is_sentinel or getattr(found, "__qualname__", None) == key:
        return found
    return _unnamed.get((run_id, key), MISSING)
