"""A for-each's records as the entries and the aggregate that users see."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, overload

from queuety_mp.codec import rebuild
from queuety_mp.codec.codec import Codec
from queuety_mp.codec.collector import collector_paused
from queuety_mp.codec.items import ItemReader
from queuety_mp.codec.outputs import decode_outputs
from queuety_mp.records import Fanout, Form, Items, Record, Value, from_json
from queuety_mp.results.index import Index, LogReader

Entry = dict[str, Any]


class RunCodec(Codec):
    """A codec that can also read the run's log, and so decode aggregates."""

    def __init__(self, read_log: LogReader, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.read_log = read_log
        self.reducers[LazyResults] = functools.partial(_point_to, read_log)

    def decode(self, value: Value, *, mapped: bool = False) -> Any:
        if value.form == Form.AGGREGATE:
            return Outcomes(self, Fanout(*from_json(value.data))).aggregate()
        return super().decode(value, mapped=mapped)

    def lazy_results(self, fanout: Sequence[Any]) -> Any:
        return LazyResults(Outcomes(self, Fanout(*fanout)))


def failure_entry(record: Record, item: Any) -> Entry:
    note = record.note
    return {
        "index": record.start,
        "item": item,
        "error_type": note["type"],
        "error_message": note["message"],
        "traceback": note.get("traceback", ""),
        "attempts": record.attempt,
    }


class Outcomes:
    def __init__(self, codec: RunCodec, fanout: Fanout) -> None:
        self.codec = codec
        self.fanout = fanout
        self.items = ItemReader(codec, Items(*fanout.items))

    def outputs(self, record: Record) -> list[Any]:
        return decode_outputs(self.codec, record.payload, record.size)

    def results(self, record: Record) -> list[Entry]:
        start, stop, attempts = record.start, record.start + record.size, record.attempt
        rows = zip(
            range(start, stop), self.items.read(start, stop), self.outputs(record), strict=True
        )
        return [
            {"index": index, "item": item, "output": output, "attempts": attempts}
            for index, item, output in rows
        ]

    def failure(self, record: Record) -> Entry:
        item: Any = "<an item that could not be unpickled>"
        # Loading it may be what crashed the workers.
        if not record.note.get("undecodable"):
            with contextlib.suppress(Exception):
                (item,) = self.items.read(record.start, record.start + 1)
        return failure_entry(record, item)

    def scan(self) -> Index:
        return Index(self.codec.read_log, self.fanout)

    def aggregate(self) -> dict[str, Any]:
        fanout, index = self.fanout, self.scan()
        total = Items(*fanout.items).total
        results: Sequence[Entry]
        with collector_paused():
            results = LazyResults(self, index)
            if not fanout.lazy:
                results = [entry for record in index.successes for entry in self.results(record)]
            failures = [self.failure(record) for record in index.failures]
        unfinished = total - len(results) - len(failures)
        winner = None if index.winner is None else results[index.successes.rank(index.winner)]
        return {
            "mode": fanout.mode,
            "quorum": fanout.quorum,
            "total": total,
            "succeeded": len(results),
            "failed": len(failures),
            "superseded": unfinished if fanout.settled else 0,
            "settled": fanout.settled,
            "winner": winner,
            "results": results,
            "failures": failures,
        }


class LazyResults(Sequence[Entry]):
    """The results of a `lazy=True` step, read from the checkpoint as they are asked for."""

    def __init__(self, outcomes: Outcomes, index: Index | None = None) -> None:
        self.outcomes = outcomes
        self._records = (index or outcomes.scan()).successes
        self._near: tuple[int, list[Entry]] = (0, [])

    def __len__(self) -> int:
        return self._records.branches

    def __iter__(self) -> Iterator[Entry]:
        for record in self._records:
            yield from self.outcomes.results(record)

    @overload
    def __getitem__(self, position: int) -> Entry: ...
    @overload
    def __getitem__(self, position: slice) -> list[Entry]: ...
    def __getitem__(self, position: int | slice) -> Entry | list[Entry]:
        ranks = range(len(self))
        if isinstance(position, slice):
            return [self[rank] for rank in ranks[position]]
        rank = ranks[position]
        first, entries = self._near
        if not first <= rank < first + len(entries):
            record, first = self._records.holding(rank)
            entries = self.outcomes.results(record)
            self._near = first, entries
        return entries[rank - first]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | LazyResults):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        return f"<{len(self):,} lazy results>"

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


def _point_to(read_log: LogReader, results: LazyResults) -> Any:
    """In their own run lazy results are stored as a pointer; anywhere else, as a list."""
    if results.outcomes.codec.read_log is read_log:
        return rebuild.lazy_results, (tuple(results.outcomes.fanout),)
    return NotImplemented
