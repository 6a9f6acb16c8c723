"""Drives the pure machine through random orders of events, against a model of each branch."""

import itertools

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from queuety_mp.core.history import History
from queuety_mp.core.machine import Machine
from queuety_mp.core.pacing import BatchSizer
from queuety_mp.core.plan import HandlerPlan, Plan, Policy, StepPlan, plan_to_json
from queuety_mp.records import Kind, Record
from queuety_mp.wire.messages import Cause, Fault

BACKOFF = 10


class RandomEvents(RuleBasedStateMachine):
    @initialize(
        total=st.integers(0, 9),
        mode=st.sampled_from(
            ["all", "keep_going", "first_success", "quorum", "all_settled", "parallel"]
        ),
        quorum=st.integers(1, 5),
        attempts=st.integers(1, 3),
    )
    def begin(self, total, mode, quorum, attempts):
        policy = Policy(attempts, "fixed", BACKOFF, jitter=0)
        if mode == "parallel":
            total = max(total, 1)
            step = StepPlan(
                "s", "parallel", tuple(HandlerPlan(f"h{i}", policy) for i in range(total))
            )
        else:
            step = StepPlan(
                "s",
                "for_each",
                (HandlerPlan("h", policy),),
                result_key="out",
                mode="all" if mode == "keep_going" else mode,
                keep_going=mode == "keep_going",
                quorum=quorum if mode == "quorum" else None,
            )
        self.total, self.mode, self.max_attempts = total, mode, attempts
        self.needed = {"first_success": 1, "quorum": quorum, "all_settled": 0}.get(mode, total)
        self.log = [
            Record(Kind.CODE, {"plan": plan_to_json(Plan((step,)))}),
            Record(Kind.INPUT, {"values": [], "items": (total, [], [])}),
        ]
        self.now = 0
        self.tickets = itertools.count()
        self.succeeded, self.failed = set(), set()
        self.charged, self.due = [0] * total, [0] * total
        self.dead_tickets = []
        self.leases = {}
        self.machine = None
        self.restart()

    def expected(self):
        still_open = self.total - len(self.succeeded) - len(self.failed)
        if still_open and self.mode in ("keep_going", "all_settled"):
            return "open"
        if len(self.succeeded) >= self.needed:
            return "completed"
        return "open" if len(self.succeeded) + still_open >= self.needed else "failed"

    def write(self, record):
        self.log.append(record)
        return len(self.log)

    @precondition(lambda self: not self.machine.finished)
    @rule()
    def restart(self):
        history, past = History(), list(zip(self.log, itertools.count(1)))
        for record, offset in past:
            history.apply(record, offset)
        self.dead_tickets += self.leases
        self.leases, self.deaths = {}, [0] * self.total
        self.machine = Machine(history, past, self.write, lambda: 0, self.now)

    @precondition(lambda self: self.machine.finished and self.expected() == "failed")
    @rule()
    def retry(self):
        self.write(Record(Kind.RETRY))
        self.failed, self.charged, self.due = set(), [0] * self.total, [0] * self.total
        self.restart()

    @rule(seconds=st.sampled_from([1, BACKOFF]))
    def time_passes(self, seconds):
        self.now += seconds

    @precondition(lambda self: self.machine.wants_work and self.machine.stage.branches.upcoming())
    @rule(limit=st.integers(1, 4))
    def lease(self, limit):
        ticket = next(self.tickets)
        spans = self.machine.stage.branches.lease(ticket, 1 if self.mode == "parallel" else limit)
        held = [(index, span) for span in spans for index in range(span.start, span.stop)]
        for index, span in held:
            assert index in self.startable()
            assert span.attempt == self.charged[index] + 1 <= self.max_attempts
        self.leases[ticket] = held

    def startable(self):
        running = {index for held in self.leases.values() for index, _ in held}
        waiting = {index for index in range(self.total) if self.due[index] > self.now}
        return set(range(self.total)) - running - waiting - self.succeeded - self.failed

    def pick(self, choice):
        return sorted(self.leases)[choice % len(self.leases)]

    def success(self, start, size, attempt):
        if self.mode == "parallel":
            return Record(Kind.UPDATES, {"values": [], "next": None}, start, size, attempt)
        return Record(Kind.OUTPUTS, {}, start, size, attempt)

    @precondition(lambda self: self.leases)
    @rule(choice=st.integers(0, 9), size=st.integers(1, 3), ok=st.booleans(), final=st.booleans())
    def report(self, choice, size, ok, final):
        held = self.leases[ticket := self.pick(choice)]
        if not held:
            return
        start, span = held[0]
        indexes = [index for index, its in held[: size if ok or not final else 1] if its is span]
        if not ok and span.attempt == self.max_attempts:
            indexes = indexes[:1]
        was = self.expected()
        del held[: len(indexes)]
        if ok:
            self.machine.outcome(ticket, self.success(start, len(indexes), span.attempt), self.now)
            for index in indexes:
                if self.expected() != "completed":
                    self.succeeded.add(index)
        else:
            failure = Record(Kind.FAILURE, {"final": final}, start, len(indexes), span.attempt)
            self.machine.outcome(ticket, failure, self.now)
            for index in indexes if was == "open" else ():
                self.charge(index, final)
        if was != "open":
            self.end(ticket, Fault(Cause.STOPPED))

    def charge(self, index, final):
        self.charged[index] += 1
        self.due[index] = self.now + BACKOFF
        if final or self.charged[index] == self.max_attempts:
            self.failed.add(index)

    @precondition(lambda self: self.leases)
    @rule(choice=st.integers(0, 9), cause=st.sampled_from([None, *list(Cause)[:5]]))
    def lease_ends(self, choice, cause):
        held = self.leases[ticket := self.pick(choice)]
        if held and self.expected() == "open":
            index = held[0][0]
            self.deaths[index] += cause is Cause.CRASH
            if cause in (Cause.TIMEOUT, Cause.MEMORY) or (
                cause is Cause.CRASH and self.deaths[index] == 3
            ):
                self.charge(index, final=cause is Cause.CRASH)
        self.end(ticket, cause and Fault(cause))

    def end(self, ticket, fault):
        del self.leases[ticket]
        self.dead_tickets.append(ticket)
        self.machine.ended(ticket, fault, 0, self.now)

    @precondition(lambda self: self.leases)
    @rule(choice=st.integers(0, 9))
    def take_back(self, choice):
        del self.leases[ticket := self.pick(choice)][1:]
        self.machine.stage.branches.trim(ticket)

    @precondition(lambda self: self.dead_tickets)
    @rule(choice=st.integers(0, 99), index=st.integers(0, 8))
    def late_reply(self, choice, index):
        ticket, before = self.dead_tickets[choice % len(self.dead_tickets)], len(self.log)
        self.machine.outcome(ticket, self.success(index, 1, 1), self.now)
        self.machine.ended(ticket, Fault(Cause.CRASH), 0, self.now)
        assert len(self.log) == before

    @invariant()
    def agrees_with_the_model(self):
        machine, expected = self.machine, self.expected()
        machine.advance(self.now)
        successes = [r for r in self.log if r.kind in (Kind.OUTPUTS, Kind.UPDATES)]
        logged = [index for r in successes for index in range(r.start, r.start + r.size)]
        assert sorted(logged) == sorted(self.succeeded)
        assert machine.wants_work == (expected == "open")
        assert machine.finished == (expected != "open" and not self.leases)
        if machine.finished:
            assert machine.ending["status"] == expected
        if expected == "open":
            assert machine.stage.branches.ready_count == len(self.startable())


TestRandomEvents = RandomEvents.TestCase
TestRandomEvents.settings = settings(
    max_examples=400, stateful_step_count=40, derandomize=True, deadline=None, database=None
)


@pytest.mark.parametrize(
    ("backoff", "waits"),
    [
        ("fixed", [2, 2, 2, 2]),
        ("linear", [2, 4, 6, 8]),
        ("exponential", [2, 4, 8, 9]),
        ([1, 5], [1, 5, 5, 5]),
    ],
)
def test_backoff(backoff, waits):
    policy = Policy(backoff=backoff, backoff_base=2, backoff_max=9, jitter=0.5)
    assert [policy.delay(retry, 0) for retry in (1, 2, 3, 4)] == waits
    assert policy.delay(4, 1) == waits[-1] * 1.5
    assert policy.delay(10**6, 0) <= 9


def test_batches_start_at_one_grow_to_their_time_and_share_the_tail():
    sizer = BatchSizer(target_seconds=1)
    assert sizer.size(ready=10**6, workers=2) == 1
    for _ in range(5):
        size = sizer.size(10**6, 2)
        sizer.observe(size, size / 1024)
    assert sizer.size(10**6, 2) == 1024
    assert sizer.size(ready=10, workers=2) == 5
    sizer.observe(1, 5)
    assert sizer.size(10**6, 2) == 1
