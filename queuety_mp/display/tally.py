"""What a report says of each step, gathered in one pass over the log and in bounded memory."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from queuety_mp.records import Kind, Record
from queuety_mp.results.causes import subject_of
from queuety_mp.store.folder import RunFolder
from queuety_mp.wire.messages import Cause

BINS_A_DECADE = 4
_SLOWEST_KEPT = 10


class Attempt(NamedTuple):
    """One record's worth of attempts, all of which ended the same way."""

    step: str
    fate: str  # succeeded, retried, failed, superseded or stopped
    record: Record

    @property
    def seconds_each(self) -> float:
        return max(0.0, self.record.ended - self.record.began) / max(1, self.record.size)

    @property
    def subject(self) -> str:
        start, size = self.record.start, self.record.size
        return f"items {start} to {start + size - 1}" if size > 1 else subject_of(self.record)


def attempts(folder: RunFolder, stop: int) -> Iterator[Attempt]:
    step = ""
    for record, _ in folder.records(0, stop):
        kind, note = record.kind, record.note
        if kind == Kind.ENTER:
            step = note["step"]
        elif kind in (Kind.OUTPUTS, Kind.UPDATES):
            yield Attempt(step, "succeeded", record._replace(payload=b""))
        elif kind == Kind.FAILURE:
            yield Attempt(step, "retried" if "due" in note else "failed", record)
        elif kind == Kind.LOST:
            yield Attempt(
                step, "superseded" if note["cause"] == Cause.SUPERSEDED else "stopped", record
            )


class StepTally:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.durations: Counter[int] = Counter()  # by bin, which is logarithmic
        self.fates: Counter[str] = Counter()
        self.retry_causes: Counter[str] = Counter()
        self._slowest: list[tuple[float, str, str]] = []

    @property
    def slowest(self) -> list[tuple[float, str, str]]:
        return sorted(self._slowest, reverse=True)

    def add(self, attempt: Attempt) -> None:
        record, each = attempt.record, attempt.seconds_each
        self.seconds += each * record.size
        self.fates[attempt.fate] += record.size
        self.durations[math.floor(math.log10(max(each, 1e-7)) * BINS_A_DECADE)] += record.size
        if attempt.fate == "retried":
            where = f" at {record.note['where']}" if record.note.get("where") else ""
            self.retry_causes[f"{record.note['type']}{where}"] += record.size
        elif record.note.get("cause") in (Cause.CRASH, Cause.NEIGHBOUR):
            self.retry_causes[f"worker lost: {record.note['why']}"] += record.size
        if len(self._slowest) < _SLOWEST_KEPT:
            heapq.heappush(self._slowest, (each, attempt.subject, attempt.fate))
        elif each > self._slowest[0][0]:
            heapq.heapreplace(self._slowest, (each, attempt.subject, attempt.fate))
