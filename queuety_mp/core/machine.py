"""The state machine of one run: events and the time go in; records, leases and stops come out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from queuety_mp.core.branches import DEATHS_ALLOWED, Branches
from queuety_mp.core.history import History, Visit
from queuety_mp.core.plan import RACE_WIDTH, HandlerPlan, StepKind
from queuety_mp.core.rule import Rule, Verdict, rule_for
from queuety_mp.records import Kind, Record, Span, Status
from queuety_mp.text import counted, duration, suggestion
from queuety_mp.wire.messages import Cause, Fault, Role

EXPANSION = HandlerPlan("<items>")


class Stage:
    """A set of branches that settles as one: a step's own, or its expansion or its reducer."""

    def __init__(self, visit: Visit, chance: Callable[[], float]) -> None:
        self.visit = visit
        self.step = step = visit.step
        self.handlers = step.handlers
        total, rule = 1, Rule(1)
        if visit.fans_out and not visit.items:
            self.role, self.handlers = Role.EXPAND, (EXPANSION,)
        elif visit.settled_at and step.reducer:
            self.role, self.handlers = Role.REDUCE, (step.reducer,)
        elif visit.settled_at:
            self.role, total, rule = Role.REDUCE, 0, Rule(0)
        else:
            self.role = Role.BRANCH if visit.fans_out else Role.STEP
            total, rule = visit.total, rule_for(step, visit.total)
        self.branches = Branches(total, rule, lambda index: self.handler(index).policy, chance)
        rates = [h.policy.rate_limit for h in self.handlers if h.policy.rate_limit]
        self.rate_limit = min(rates, default=None)
        self.concurrency = self._concurrency()

    def handler(self, index: int) -> HandlerPlan:
        return self.handlers[index if self.role is Role.STEP else 0]

    def own_outcomes(self, past: Iterable[tuple[Record, int]]) -> Iterator[Record]:
        """The outcomes that still count. A named handler's follow it to its present place."""
        places = {handler.name: index for index, handler in enumerate(self.handlers)}
        for record, offset in past:
            failure = record.kind == Kind.FAILURE and offset > self.visit.retried_at
            if not (record.size and (failure or record.kind in (Kind.OUTPUTS, Kind.UPDATES))):
                continue
            name = record.note.get("handler")
            if self.role is Role.BRANCH:
                if name is None:
                    yield record
            elif name in places and self.branches.total:
                yield record._replace(start=places[name])

    def _concurrency(self) -> int | None:
        """Branches to keep in flight, or None for as many as the pool has workers."""
        total = self.branches.total
        if asked := [h.policy.concurrency for h in self.handlers if h.policy.concurrency]:
            return min(*asked, total)
        all_at_once = self.step.is_race and total <= RACE_WIDTH
        return total if all_at_once or self.step.kind == StepKind.PARALLEL else None


class Machine:
    """`write` appends a record to the log and returns the offset of its end."""

    def __init__(
        self,
        history: History,
        past: Iterable[tuple[Record, int]],
        write: Callable[[Record], int],
        chance: Callable[[], float],
        now: float,
    ) -> None:
        self.history = history
        self.ending: Mapping[str, Any] | None = None
        self.finished = False
        self._write = write
        self._chance = chance
        deadline = history.plan.deadline
        self.deadline = None if deadline is None else now + deadline
        if history.completed:
            # The last owner died between logging the end and announcing it.
            self.stage = Stage(list(history.visits.values())[-1], chance)
            self.ending = history.ending
        elif history.visit:
            self.stage = Stage(history.visit, chance)
            self.stage.branches.restore(self.stage.own_outcomes(past))
        else:
            self._enter(history.plan.names[0], now)

    @property
    def wants_work(self) -> bool:
        """False while every running branch must be stopped."""
        return self.ending is None and self.stage.branches.verdict is Verdict.OPEN

    def advance(self, now: float) -> None:
        """Move on as far as the outcomes so far allow. A stage is left only once it is empty."""
        if self.deadline is not None and now >= self.deadline and self.wants_work:
            limit = duration(self.history.plan.deadline or 0)
            self.stop(Status.FAILED, f"it ran past its deadline of {limit}")
        while not (self.finished or self.wants_work or self.stage.branches.leases):
            if self.ending:
                self._record(Record(Kind.END, self.ending, began=now, ended=now))
                self.finished = True
            elif self.stage.branches.verdict is Verdict.MET:
                self._proceed(now)
            else:
                self.stop(Status.FAILED)
        self.stage.branches.wake(now)

    def stop(self, status: Status, reason: str = "") -> None:
        if self.ending is None:
            self.ending = {"status": status, "step": self.stage.step.name, "reason": reason}

    def outcome(self, ticket: int, record: Record, now: float) -> None:
        stage = self.stage
        if stage.branches.current(ticket) is None:
            return
        if record.kind == Kind.FAILURE:
            self._fail(ticket, record, now)
        elif record.kind == Kind.UPDATES and (clash := self._clash(record.note["next"])):
            note = {"type": "StateError", "message": clash, "final": True}
            self._fail(ticket, record._replace(kind=Kind.FAILURE, note=note), now)
        elif size := stage.branches.succeed(ticket, record.size):
            self._record(self._named(record if size == record.size else record._replace(size=size)))

    def ended(self, ticket: int, fault: Fault | None, worker: int, now: float) -> None:
        """A lease is over: run out, stopped, or cut short by `fault`."""
        branches = self.stage.branches
        if fault and (span := branches.current(ticket)):
            began = fault.began or now
            record = Record(Kind.LOST, {}, span.start, 1, span.attempt, worker, began, now)
            branches.trim(ticket)
            self._charge(ticket, span, fault, record, now)
        branches.release(ticket)

    def _charge(self, ticket: int, span: Span, fault: Fault, record: Record, now: float) -> None:
        crashed = fault.cause is Cause.CRASH
        spared = fault.cause in (Cause.STOPPED, Cause.NEIGHBOUR) or not self.wants_work
        if spared or (crashed and span.deaths + 1 < DEATHS_ALLOWED):
            cause = fault.cause
            if self.stage.branches.verdict is Verdict.MET:
                cause = Cause.SUPERSEDED
            note = {"cause": cause, "why": fault.detail, "label": fault.label_of(span.start)}
            self._record(self._named(record._replace(note=note)))
            if cause in (Cause.CRASH, Cause.NEIGHBOUR):
                self.stage.branches.rerun(ticket, died=crashed)
            return
        note = self._describe(span, fault)
        self._fail(ticket, record._replace(kind=Kind.FAILURE, note=note), now)

    def _describe(self, span: Span, fault: Fault) -> dict[str, Any]:
        crashed = fault.cause is Cause.CRASH
        label = fault.label_of(span.start)
        subject = repr(self.stage.handler(span.start).name)
        if fault.preparing:
            subject = f"loading or setting up {subject}"
        elif self.stage.role is Role.BRANCH:
            subject = f"item {span.start}" + (f" ({label})" if label else "")
        what = f"killed its worker {DEATHS_ALLOWED} times: " if crashed else ""
        return {
            "type": _ERROR_TYPES[fault.cause],
            "message": f"{subject} {what}{fault.detail}",
            "summary": what + fault.detail,
            "traceback": fault.stack,
            "where": fault.where,
            "label": label,
            "final": crashed,
            "fatal": fault.preparing,
            # A worker names an item as soon as it has decoded it.
            "undecodable": crashed and not label,
        }

    def _fail(self, ticket: int, record: Record, now: float) -> None:
        if not self.wants_work:
            return
        note = dict(record.note)
        if note.get("halt"):
            self.stop(Status.INTERRUPTED, note["message"])
            return
        if note.get("fatal"):
            note["handler"] = self.stage.handler(record.start).name
            self._record(record._replace(note=note, size=0))
            self.stop(Status.FAILED)
            return
        due = self.stage.branches.fail(ticket, record.size, not note.get("final"), now)
        if due is not None:
            note["due"] = due
        self._record(self._named(record._replace(note=note)))

    def _clash(self, jump: str | None) -> str | None:
        earlier = self.stage.visit.jump
        if jump and earlier and jump != earlier:
            return f"parallel handlers name different next steps: {earlier!r} and {jump!r}"
        return None

    def _named(self, record: Record) -> Record:
        if self.stage.role is Role.BRANCH:
            return record
        name = self.stage.handler(record.start).name
        return record._replace(note={**record.note, "handler": name})

    def _proceed(self, now: float) -> None:
        visit, plan = self.stage.visit, self.history.plan
        if self.stage.role is Role.BRANCH:
            self._record(Record(Kind.SETTLED, began=now, ended=now))
        if self.stage.role in (Role.EXPAND, Role.BRANCH):
            self.stage = Stage(visit, self._chance)
        elif (name := visit.jump or plan.after(visit.step.name)) is None:
            self.stop(Status.COMPLETED)
        elif name not in plan.names:
            hint = suggestion(name, plan.names)
            self.stop(Status.FAILED, f"its saved result goes to the unknown step {name!r}. {hint}")
        elif self.history.transitions >= plan.max_transitions:
            limit = counted(plan.max_transitions, "step")
            self.stop(Status.FAILED, f"the run has taken {limit}, which is its max_transitions")
        else:
            self._enter(name, now)

    def _enter(self, name: str, now: float) -> None:
        self._record(Record(Kind.ENTER, {"step": name}, began=now, ended=now))
        assert self.history.visit
        self.stage = Stage(self.history.visit, self._chance)

    def _record(self, record: Record) -> None:
        self.history.apply(record, self._write(record))


_ERROR_TYPES = {
    Cause.CRASH: "WorkerCrashed",
    Cause.TIMEOUT: "BranchTimeout",
    Cause.MEMORY: "MemoryError",
}
