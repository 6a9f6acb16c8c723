"""A worker's outcomes in shared memory, so that they outlive it and cost no message.

The worker appends an entry, then stores where it ends in a table: one aligned write, so an entry
is either whole or absent. A positive end marks an output, as a fragment of a pickle; a negative
one, any other record. The pool clears the table between batches. Before the entries comes a
prelude, without which the fragments do not load.
"""

import mmap
import os
import pickle
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from operator import not_

from queuety_mp.records import Kind, Record, Span
from queuety_mp.wire.launch import nameless_file
from queuety_mp.wire.messages import MAX_BATCH

_CLOCK = 8
_TABLE = 16
ENTRIES = _TABLE + 4 * MAX_BATCH
# A batch ends once it has passed this, which leaves room for the largest inline entry.
NEARLY_FULL = ENTRIES + (1 << 19)
SIZE = ENTRIES + (1 << 20)


def new_journal_fd() -> int:
    fd = nameless_file()
    os.ftruncate(fd, SIZE)
    # The fault handler writes a dying worker's stack at the descriptor's position.
    os.lseek(fd, SIZE, os.SEEK_SET)
    return fd


def noted_entry(record: Record) -> bytes:
    return pickle.dumps((int(record.kind), record.note, record.payload), 5)


class Journal:
    def __init__(self, fd: int = -1) -> None:
        self.memory = mmap.mmap(fd, SIZE)
        self._view = memoryview(self.memory)
        self.clock = self._view[:_CLOCK].cast("d")  # time.monotonic() as the current item began
        self._prelude_size = self._view[_CLOCK:_TABLE].cast("q")
        self.ends = self._view[_TABLE:ENTRIES].cast("i")

    def begin(self, prelude: bytes) -> None:
        self.memory.seek(ENTRIES)
        self._prelude_size[0] = self.memory.write(prelude)

    @property
    def prelude(self) -> bytes:
        return self.memory[ENTRIES : ENTRIES + self._prelude_size[0]]

    def length(self, at_least: int = 0) -> int:
        return bisect_left(self.ends, True, at_least, key=not_)

    def clear(self) -> None:
        used = 4 * self.length()
        self.memory[: _TABLE + used] = bytes(_TABLE + used)

    def close(self) -> None:
        for view in (self.clock, self._prelude_size, self.ends, self._view):
            view.release()
        self.memory.close()


class Harvester:
    """Turns one batch's entries into records, as few as will hold them."""

    def __init__(self, journal: Journal, spans: Sequence[Span], slot: int) -> None:
        journal.clear()
        self._journal = journal
        self._spans = deque(spans)
        self._slot = slot
        self._index = spans[0].start
        self._taken = 0
        self._offset = ENTRIES
        self.since = time.time()  # when the first branch not yet harvested began

    def harvest(self) -> Iterator[Record]:
        journal = self._journal
        length = journal.length(self._taken)
        if length == self._taken:
            return
        if not self._taken:
            self._offset += len(journal.prelude)
        until = max(self.since, journal.clock[0] + time.time() - time.monotonic())
        each = (until - self.since) / (length - self._taken)
        while self._taken < length:
            span = self._spans[0]
            ends = journal.ends[self._taken : length][: span.stop - self._index].tolist()
            for record in self._records(ends):
                began, self.since = self.since, self.since + each * record.size
                yield Record(
                    record.kind,
                    record.note,
                    self._index,
                    record.size,
                    span.attempt,
                    self._slot,
                    began,
                    self.since,
                    record.payload,
                )
                self._index += record.size
            self._taken += len(ends)
            if self._index == span.stop:
                self._spans.popleft()
                self._index = self._spans[0].start if self._spans else -1

    def _records(self, ends: list[int]) -> Iterator[Record]:
        if min(ends) > 0:
            yield self._outputs(len(ends), ends[-1])
            return
        outputs = 0
        alike: list[Record] = []
        for position, end in enumerate(ends):
            if end > 0:
                outputs += 1
                yield from _merged(alike)
                if position + 1 == len(ends) or ends[position + 1] < 0:
                    yield self._outputs(outputs, end)
                    outputs = 0
                continue
            kind, note, payload = pickle.loads(self._take(-end))
            record = Record(kind, note, size=1, payload=payload)
            if alike and not (record.note.get("like_last") and record.kind == Kind.FAILURE):
                yield from _merged(alike)
            alike.append(record)
        yield from _merged(alike)

    def _outputs(self, count: int, end: int) -> Record:
        return Record(Kind.OUTPUTS, size=count, payload=self._journal.prelude + self._take(end))

    def _take(self, end: int) -> bytes:
        start, self._offset = self._offset, end
        return self._journal.memory[start:end]


def _merged(alike: list[Record]) -> Iterator[Record]:
    """One record for consecutive branches that failed the same way and will all be retried."""
    if alike:
        yield alike[0]._replace(size=len(alike))
        alike.clear()
