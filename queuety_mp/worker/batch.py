"""The loop that runs for-each branches. Every line in `_run_slice` is paid for once an item."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from queuety_mp.codec.blobs import INLINE_LIMIT
from queuety_mp.codec.items import label
from queuety_mp.codec.quick import QuickPickler, Unfamiliar
from queuety_mp.records import Kind, Record
from queuety_mp.wire.journal import ENTRIES, NEARLY_FULL, noted_entry
from queuety_mp.wire.messages import Labelled, Said, Task
from queuety_mp.worker.context import Current
from queuety_mp.worker.handlers import Handler
from queuety_mp.worker.link import Link, Stopped
from queuety_mp.worker.outcomes import NO_ITEM, failure_record, output_record
from queuety_mp.worker.session import Session
from queuety_mp.worker.state import BranchState

_DECODING_WORTH_A_NOTICE = 1.0


class Batch:
    def __init__(self, link: Link, session: Session, task: Task, handler: Handler) -> None:
        self._link = link
        self._session = session
        self._task = task
        self._handler = handler
        self._journal = link.journal
        self._state = BranchState(session.shared)
        self._pickler = QuickPickler(link.journal.memory, session.familiar)
        self._prelude, self._forget = self._pickler.begin()
        self._span = task.spans[0]
        self._shift = 0  # an item's index, less its place in the journal
        self._last_failure: tuple[str, str] | None = None
        self._successes_wanted = task.successes_wanted
        self._failures_bearable = task.failures_bearable

    def current(self) -> Current:
        return self._session.current(self._task, self._span, self._journal.length() + self._shift)

    def run(self) -> None:
        began = time.monotonic()
        self._journal.begin(self._prelude)
        all(self._slices())
        if self._journal.memory.tell() - ENTRIES > INLINE_LIMIT * self._journal.length():
            self._session.outputs_are_small = False  # they fit, but do better as files
        self._report_slow_decoding(time.monotonic() - began)

    def _slices(self) -> Iterator[bool]:
        place = 0
        for span in self._task.spans:
            self._span, self._shift = span, span.start - place
            for entries, encoded in self._session.items.slices(span.start, span.stop):
                yield self._run_slice(entries, encoded, place)
                place += len(entries)

    def _run_slice(self, entries: Sequence[Any], encoded: bool, first: int) -> bool:
        """Returns whether the batch may go on."""
        journal, session, state = self._journal, self._session, self._state
        ends, clock, seek, tell = (
            journal.ends,
            journal.clock,
            journal.memory.seek,
            journal.memory.tell,
        )
        dump, forget = self._pickler.dump, self._forget
        call, takes_state, private = self._handler.call, self._handler.takes_state, state.private
        shift, until, monotonic = self._shift, self._task.until, time.monotonic
        prepare = encoded or (self._task.watched and first == 0)
        fast = session.outputs_are_small and self._successes_wanted is None
        end = tell()
        for place, item in enumerate(entries, first):
            try:
                if prepare:
                    entry, item = item, NO_ITEM
                    item = self._prepare(entry, place)
                    prepare = encoded
                output = call(state, item, place + shift) if takes_state else call(item)
                try:
                    if not fast:
                        raise Unfamiliar
                    dump(output)
                    seek(-1, 1)
                    record = None
                except Exception:  # the full pickler will manage, or say what is wrong
                    record = _UNWRITTEN
                forget()
                if record is not None:
                    record = self._output(output)
            except BaseException as error:
                record = self._failure(error, item, place)
            if record is None:
                ends[place] = end = tell()
            else:
                seek(end)
                end = self._write(record, place)
                fast = session.outputs_are_small and self._successes_wanted is None
                if self._may_have_settled(record):
                    until = 0
            if private:
                private.clear()
            # The pool takes back the rest after `until`, so the clock is read after the write.
            clock[0] = now = monotonic()
            if now > until or end > NEARLY_FULL:
                if item is not NO_ITEM:
                    self._name(item, place)  # it may be one of the slowest, which reports list
                return False
        return True

    def _prepare(self, entry: Any, place: int) -> Any:
        item = self._session.items.decode(entry)
        if place == 0 and self._task.watched:
            self._name(item, place)
        return item

    def _name(self, item: Any, place: int) -> None:
        self._link.send(Labelled(self._task.ticket, place + self._shift, label(item)))

    def _output(self, output: Any) -> Record:
        if self._link.stopping:
            raise Stopped
        return output_record(self._session, awaited(output))

    def _failure(self, error: BaseException, item: Any, place: int) -> Record:
        if self._link.stopping and item is not NO_ITEM:
            self._name(item, place)
        self._link.reraise_if_not_a_failure(error)
        return failure_record(self._session, self._task, self._span, self._handler, item, error)

    def _write(self, record: Record, place: int) -> int:
        memory, note = self._journal.memory, record.note
        retried = record.kind == Kind.FAILURE and not ("final" in note or "halt" in note)
        cause = (note["type"], note["where"]) if retried else None
        if cause and cause == self._last_failure:
            record = record._replace(note={**note, "like_last": True})
        self._last_failure = cause
        # A bare fragment merges with its neighbours; anything with a note keeps its own record.
        memory.write(noted_entry(record) if note else record.payload)
        self._journal.ends[place] = -memory.tell() if note else memory.tell()
        return memory.tell()

    def _may_have_settled(self, record: Record) -> bool:
        """Once the step may be decided, waiting branches must not start."""
        if record.kind == Kind.OUTPUTS and self._successes_wanted is not None:
            self._successes_wanted -= 1
            return self._successes_wanted <= 0
        if "final" in record.note and self._failures_bearable is not None:
            self._failures_bearable -= 1
            return self._failures_bearable < 0
        return "halt" in record.note

    def _report_slow_decoding(self, seconds: float) -> None:
        session = self._session
        session.busy_seconds += seconds
        for key, spent in session.shared.decoding_seconds.items():
            if spent > max(_DECODING_WORTH_A_NOTICE, session.busy_seconds / 2):
                session.busy_seconds = float("inf")
                notice = (
                    f"step {session.stage.step!r} spends most of its time decoding state[{key!r}] "
                    "for each item. Read it once, in the handler's setup(state)."
                )
                self._link.send(Said(self._task.run, {"notice": notice}))


_UNWRITTEN = Record(Kind.OUTPUTS)


def awaited(output: Any) -> Any:
    """A plain function, such as a lambda, may hand back a coroutine."""
    if type(output).__name__ != "coroutine":
        return output
    from queuety_mp.worker.aio import run_to_end

    return run_to_end(output)
