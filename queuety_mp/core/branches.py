"""The branches of one stage: which wait, which run, which have ended.

Branches are held as spans, so a million that share a past cost as much as one. A lease is a list
of spans that one worker runs in order; whatever arrives for a lease that has ended is dropped.
"""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from queuety_mp.core.plan import Policy
from queuety_mp.core.rule import Rule, Verdict
from queuety_mp.records import Kind, Record, Span

DEATHS_ALLOWED = 3


class Branches:
    def __init__(
        self,
        total: int,
        rule: Rule,
        policy_of: Callable[[int], Policy],
        chance: Callable[[], float],
    ) -> None:
        self.total = total
        self.rule = rule
        self.succeeded = 0
        self.failed = 0
        self.ready_count = total
        self.waiting_count = 0
        self.leases: dict[int, deque[Span]] = {}
        self._policy_of = policy_of
        self._chance = chance
        self._ready = deque([Span(0, total)] if total else [])
        self._waiting: list[tuple[float, Span]] = []

    @property
    def still_open(self) -> int:
        return self.total - self.succeeded - self.failed

    @property
    def verdict(self) -> Verdict:
        return self.rule.verdict(self.succeeded, self.still_open)

    @property
    def next_due(self) -> float | None:
        return self._waiting[0][0] if self._waiting else None

    @property
    def successes_wanted(self) -> int | None:
        """How many more successes settle the stage early, if any number can."""
        early = not self.rule.runs_all and self.rule.needed < self.total
        return self.rule.needed - self.succeeded if early else None

    @property
    def failures_bearable(self) -> int | None:
        return None if self.rule.runs_all else self.total - self.rule.needed - self.failed

    def restore(self, past: Iterable[Record]) -> None:
        """Take up where recorded outcomes leave off, with used attempts and pending backoff."""
        placed = bytearray(self.total)
        retries = []
        for record in past:
            stop = record.start + record.size
            if record.kind == Kind.FAILURE and "due" in record.note:
                retries.append((record.note["due"], Span(record.start, stop, record.attempt + 1)))
                continue
            placed[record.start : stop] = b"\1" * record.size
            if record.kind == Kind.FAILURE:
                self.failed += record.size
            else:
                self.succeeded += record.size
        for due, span in reversed(retries):
            for part in _claim(placed, span):
                self._wait(due, part)
        self._ready = deque(_claim(placed, Span(0, self.total)))
        self.ready_count = self.still_open - self.waiting_count

    def wake(self, now: float) -> None:
        """Put branches whose backoff is over at the front of the queue."""
        due = []
        while self._waiting and self._waiting[0][0] <= now:
            span = heapq.heappop(self._waiting)[1]
            self.waiting_count -= span.stop - span.start
            due.append(span)
        if due:
            self._put_back(sorted(due))

    def upcoming(self) -> Span | None:
        return self._ready[0] if self._ready else None

    def lease(self, ticket: int, limit: int) -> list[Span]:
        spans: list[Span] = []
        while self._ready and limit:
            # A branch that has killed a worker goes by itself, so it can be watched.
            if self._ready[0].deaths and spans:
                break
            span = _split_off(self._ready, limit)
            spans.append(span)
            self.ready_count -= span.stop - span.start
            limit = 0 if span.deaths else limit - (span.stop - span.start)
        self.leases[ticket] = deque(spans)
        return spans

    def current(self, ticket: int) -> Span | None:
        """The span whose first branch the lease is on."""
        spans = self.leases.get(ticket)
        return spans[0] if spans else None

    def succeed(self, ticket: int, size: int) -> int:
        """Count the lease's next branches as done; return how many of them were still wanted."""
        if self.current(ticket) is None or self.verdict is Verdict.MET:
            return 0
        _split_off(self.leases[ticket], size)
        wanted = self.successes_wanted
        size = size if wanted is None else min(size, wanted)
        self.succeeded += size
        return size

    def fail(self, ticket: int, size: int, retryable: bool, now: float) -> float | None:
        """Charge the lease's next branches an attempt; return when they run again, if they do."""
        span = _split_off(self.leases[ticket], size)
        policy = self._policy_of(span.start)
        if not retryable or span.attempt >= policy.max_attempts:
            self.failed += size
            return None
        due = now + policy.delay(span.attempt, self._chance())
        self._wait(due, span._replace(attempt=span.attempt + 1))
        return due

    def rerun(self, ticket: int, *, died: bool) -> None:
        """Queue the lease's current branch again, uncharged, because its worker is gone."""
        span = _split_off(self.leases[ticket], 1)
        self._put_back([span._replace(deaths=span.deaths + died, alone=True)])

    def trim(self, ticket: int) -> None:
        """Take back all of a lease but the branch that it is on."""
        if spans := self.leases.get(ticket):
            self.leases[ticket] = deque([_split_off(spans, 1)])
            self._put_back(list(spans))

    def release(self, ticket: int) -> None:
        self._put_back(list(self.leases.pop(ticket, ())))

    def _put_back(self, spans: list[Span]) -> None:
        self._ready.extendleft(reversed(spans))
        self.ready_count += sum(span.stop - span.start for span in spans)

    def _wait(self, due: float, span: Span) -> None:
        heapq.heappush(self._waiting, (due, span))
        self.waiting_count += span.stop - span.start


def _split_off(spans: deque[Span], limit: int) -> Span:
    """Remove up to `limit` branches from the first span."""
    start, stop, *past = span = spans[0]
    if stop - start <= limit:
        spans.popleft()
        return span
    spans[0] = Span._make((start + limit, stop, *past))
    return Span._make((start, start + limit, *past))


def _claim(placed: bytearray, span: Span) -> Iterator[Span]:
    """Yield, and mark as placed, the parts of a span that nothing has placed yet."""
    start = span.start
    while (start := placed.find(0, start, span.stop)) >= 0:
        stop = placed.find(1, start, span.stop)
        stop = span.stop if stop < 0 else stop
        placed[start:stop] = b"\1" * (stop - start)
        yield span._replace(start=start, stop=stop)
        start = stop
