"""Puts a for-each's records, which are logged as they finish, in the order of their branches."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator

from queuety_mp.records import Fanout, Kind, Record

LogReader = Callable[[int, int], Iterator[tuple[Record, int]]]

_EARLY_BYTES = 1 << 25
_RECORD_BYTES = 400  # in memory, beyond its size in the log


def is_branch_failure(record: Record) -> bool:
    """True for a for-each branch that has failed for good."""
    return record.kind == Kind.FAILURE and not ("due" in record.note or "handler" in record.note)


def in_order(arriving: Iterable[tuple[Record, int, int]], read_log: LogReader) -> Iterator[Record]:
    """Outputs up to the first gap, as they come. Past a limit, early ones wait in the log."""
    early: dict[int, tuple[Record | None, int, int]] = {}
    wanted = held = 0
    for record, start, end in arriving:
        if record.kind != Kind.OUTPUTS:
            continue
        keep = held < _EARLY_BYTES or record.start == wanted
        held += keep * (end - start + _RECORD_BYTES)
        early[record.start] = (record if keep else None, start, end)
        while wanted in early:
            kept, start, end = early.pop(wanted)
            held -= (kept is not None) * (end - start + _RECORD_BYTES)
            due = kept or next(read_log(start, end))[0]
            wanted += due.size
            yield due


class ByIndex:
    """Records in the order of their branches, read from the log one at a time."""

    def __init__(self, read_log: LogReader, places: list[tuple[int, int, int, int]]) -> None:
        places.sort()
        self._read_log = read_log
        self._places = places  # first branch, branches, offset, end offset
        self._ranks = array("q", [0])
        for place in places:
            self._ranks.append(self._ranks[-1] + place[1])
        self.branches = self._ranks[-1]

    def __iter__(self) -> Iterator[Record]:
        places, position = self._places, 0
        while position < len(places):
            # Neighbours in the log are read in one pass.
            last = position
            while last + 1 < len(places) and places[last + 1][2] == places[last][3]:
                last += 1
            yield from (r for r, _ in self._read_log(places[position][2], places[last][3]))
            position = last + 1

    def rank(self, first_branch: int) -> int:
        """How many branches come before the record that starts with this one."""
        return self._ranks[bisect_right(self._places, (first_branch,))]

    def holding(self, rank: int) -> tuple[Record, int]:
        """The record with the branch of that rank, and the rank of its first branch."""
        position = bisect_right(self._ranks, rank) - 1
        ((record, _),) = self._read_log(*self._places[position][2:])
        return record, self._ranks[position]


class Index:
    def __init__(self, read_log: LogReader, fanout: Fanout) -> None:
        successes, failures = [], []
        offset = fanout.first
        for record, end in read_log(fanout.first, fanout.end):
            if record.kind == Kind.OUTPUTS:
                successes.append((record.start, record.size, offset, end))
            elif end > fanout.failures_from and is_branch_failure(record):
                failures.append((record.start, record.size, offset, end))
            offset = end
        self.winner = successes[0][0] if successes else None
        self.successes = ByIndex(read_log, successes)
        self.failures = ByIndex(read_log, failures)
