"""What a run's records add up to. The supervisor and every reader fold the same log this way."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from queuety_mp.core.plan import Plan, StepKind, StepPlan, plan_from_json
from queuety_mp.records import Fanout, Items, Kind, Record, Status, Value, as_state


class Visit:
    """One pass through a step. A step entered again gets a new one."""

    def __init__(self, step: StepPlan, offset: int, items: Items | None) -> None:
        self.step = step
        self.items = items
        self.first = self.failures_from = self.retried_at = offset
        self.settled_at: int | None = None
        self.succeeded = 0
        self.failed = 0
        self.updates: dict[str, Mapping[str, Any]] = {}  # by handler, in order of finishing
        self.faults: dict[str, Record] = {}  # final failures of anything but a for-each branch

    @property
    def fans_out(self) -> bool:
        return self.step.kind == StepKind.FOR_EACH

    @property
    def total(self) -> int:
        if self.fans_out:
            return self.items.total if self.items else 0
        return len(self.step.handlers)

    @property
    def jump(self) -> str | None:
        return next((note["next"] for note in self.updates.values() if note["next"]), None)


class _Entrance(NamedTuple):
    """The run as a step first found it, which is where `from_step` goes back to."""

    state: dict[str, Value]
    visits: dict[str, Visit]
    transitions: int


class History:
    def __init__(self) -> None:
        self.plan = Plan(())
        self.code: list[Mapping[str, Any]] = []
        self.state: dict[str, Value] = {}
        self.visit: Visit | None = None
        self.visits: dict[str, Visit] = {}  # the latest of each step, oldest first
        self.entrances: dict[str, _Entrance] = {}
        self.transitions = 0
        self.ending: Mapping[str, Any] | None = None
        self.obsolete_files: list[str] = []  # of replaced values that nothing can go back to
        self.offset = 0
        self._spooled: Items | None = None

    def apply(self, record: Record, end_offset: int) -> None:
        self.offset = end_offset
        kind, note = record.kind, record.note
        if kind == Kind.CODE:
            self._adopt(note)
        elif kind == Kind.INPUT:
            self.state = as_state(note["values"])
            self._spooled = note["items"] and Items(*note["items"])
        elif kind == Kind.ENTER:
            self._enter(note["step"], note.get("back_to"))
        elif kind == Kind.END:
            self.ending = note
            if self.completed:
                self._leave()
        elif kind == Kind.RETRY:
            self._wipe_failures()
        elif self.visit:
            self._tally(self.visit, record)

    @property
    def completed(self) -> bool:
        return bool(self.ending and self.ending["status"] == Status.COMPLETED)

    def visits_before(self, step: str | None) -> dict[str, Visit]:
        """Those that going back to `step` would keep; with no step, all."""
        return self.entrances[step].visits if step else self.visits

    def fanout(self, visit: Visit) -> Fanout:
        assert visit.items
        step = visit.step
        end = visit.settled_at or self.offset
        return Fanout(
            visit.items,
            step.mode,
            step.quorum,
            step.lazy,
            visit.first,
            visit.failures_from,
            end,
            settled=visit.settled_at is not None,
        )

    def state_so_far(self) -> dict[str, Value]:
        """The state with whatever the unfinished step has to show."""
        state = dict(self.state)
        if visit := self.visit:
            if visit.items and not visit.settled_at:
                state[visit.step.result_key] = self.fanout(visit).as_value()
            for note in visit.updates.values():
                state.update(as_state(note["values"]))
        return state

    def progress(self) -> list[dict[str, Any]]:
        """Counts for the latest pass through each step."""
        return [
            {
                "name": name,
                "kind": visit.step.kind,
                "total": visit.total,
                "done": visit.succeeded,
                "failed": visit.failed,
                "superseded": visit.total - visit.succeeded - visit.failed
                if visit.settled_at
                else 0,
                "running": 0,
                "retrying": 0,
            }
            for name, visit in self.visits.items()
        ]

    def _adopt(self, code: Mapping[str, Any]) -> None:
        self.code.append(code)
        self.plan = plan_from_json(code["plan"])
        if self.visit and self.visit.step.name in self.plan.names:
            self.visit.step = self.plan.step(self.visit.step.name)

    def _enter(self, name: str, back_to: str | None) -> None:
        if back_to is None:
            self._leave()
        else:
            self._rewind(back_to)
        if name not in self.entrances:
            self.entrances[name] = _Entrance(dict(self.state), dict(self.visits), self.transitions)
        self.transitions += 1
        self.visits.pop(name, None)
        self.visit = self.visits[name] = Visit(self.plan.step(name), self.offset, self._spooled)

    def _rewind(self, name: str) -> None:
        state, visits, self.transitions = self.entrances[name]
        self.state, self.visits = dict(state), dict(visits)
        self.entrances = {step: self.entrances[step] for step in self.entrances if step in visits}
        self.ending = None

    def _leave(self) -> None:
        for note in self.visit.updates.values() if self.visit else ():
            for key, value in as_state(note["values"]).items():
                self._assign(key, value)
        self.visit = None

    def _assign(self, key: str, value: Value) -> None:
        old = self.state.get(key)
        if old and old.file and all(e.state.get(key) != old for e in self.entrances.values()):
            self.obsolete_files.append(old.file)
        self.state[key] = value

    def _wipe_failures(self) -> None:
        self.ending = None
        if visit := self.visit:
            visit.faults.clear()
            visit.retried_at = self.offset
            if not visit.settled_at:
                visit.failed = 0
                visit.failures_from = self.offset

    def _tally(self, visit: Visit, record: Record) -> None:
        kind, note = record.kind, record.note
        if kind == Kind.OUTPUTS:
            visit.succeeded += record.size
        elif kind == Kind.UPDATES:
            visit.updates[note["handler"]] = note
            visit.succeeded += not visit.fans_out
        elif kind == Kind.FAILURE and "due" not in note:
            if "handler" in note:
                visit.faults[note["handler"]] = record
            if "handler" not in note or not visit.fans_out:
                visit.failed += record.size
        elif kind == Kind.ITEMS:
            visit.items = Items(*note["items"])
        elif kind == Kind.SETTLED:
            visit.settled_at = self.offset
            self._assign(visit.step.result_key, self.fanout(visit).as_value())
