"""A pool's workers as the supervisor knows them: whose work each has, and what it has been told."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from queuety_mp.core.machine import Stage
from queuety_mp.pool.base import NEVER, Pool
from queuety_mp.records import Value
from queuety_mp.supervisor.live import LiveRun
from queuety_mp.wire.messages import CloseRun, Order

_SECONDS_TO_LEAVE = 1.0
_SPARE_IDLE_SECONDS = 5.0

_names = itertools.count(1)


class _Told(NamedTuple):
    stage: Stage
    state: Mapping[str, Value]


class Member:
    def __init__(self, slot: int, now: float) -> None:
        self.name = next(_names)
        self.slot = slot
        self.run: LiveRun | None = None  # while it has leases
        self.tickets: set[int] = set()
        self.shares = False  # its leases are async, and more may join them
        self.used = False
        self.only_for: int | None = None  # the run whose handlers have spoilt it for others
        self.leaving = False
        self.tainted = False  # a branch was cancelled in it, and may have left a thread running
        self.idle_since = now
        self.told: dict[int, _Told] = {}
        self.warm: dict[int, tuple[Stage, str]] = {}  # by run, the handler that it last began

    def knows(self, run: LiveRun) -> bool:
        told = self.told.get(run.number)
        return told is not None and told.stage is run.stage

    def suits(self, run: LiveRun, *, unused: bool) -> bool:
        worn = unused and self.used and not self.knows(run)
        return not worn and self.only_for in (None, run.number)


class Crew:
    def __init__(self, pool: Pool, idle_seconds: float) -> None:
        self.pool = pool
        self.runs: set[LiveRun] = set()
        self.members: dict[int, Member] = {}
        self.superseded = False  # it takes no new runs
        self._idle_seconds = idle_seconds

    def idle_member(self, run: LiveRun, now: float, *, unused: bool) -> Member | None:
        """The one in the lowest free slot, so that a lone run on n workers has slots 0 to n-1.

        `unused` asks for one that holds no memory from other steps.
        """
        staying = {m.slot: m for m in self.members.values() if m.run or not m.leaving}
        slot = next(s for s in itertools.count() if s not in staying or not staying[s].run)
        if self.pool.limit is not None and slot >= self.pool.limit:
            return None
        member = staying.get(slot)
        if member and not member.suits(run, unused=unused):
            self.dismiss(member)
        if member is None or member.leaving:
            member = Member(slot, now)
            self.members[member.name] = member
            self.pool.start(member.name, run.history.code[-1]["libraries"])
        return member

    def briefing(self, member: Member, run: LiveRun, processes: int) -> list[Order]:
        """What the member has yet to be told before it can take the run's next task."""
        if member.knows(run):
            return []
        member.used = True
        told = member.told.get(run.number)
        orders: list[Order] = [] if told else [run.opening()]
        orders.append(run.briefing(told.state if told else {}, processes))
        member.told[run.number] = _Told(run.machine.stage, dict(run.history.state))
        return orders

    def dismiss(self, member: Member, grace: float = _SECONDS_TO_LEAVE) -> None:
        if not member.leaving:
            member.leaving = True
            self.pool.stop(member.name, grace)

    def forget(self, run: LiveRun) -> None:
        self.runs.discard(run)
        for member in self.members.values():
            member.warm.pop(run.number, None)
            if member.told.pop(run.number, None) and not member.leaving:
                self.pool.send(member.name, CloseRun(run.number))

    def give_back_idle(self, now: float) -> float:
        """Dismiss workers that have had nothing to do. Returns when to look again."""
        due = NEVER
        for member in list(self.members.values()):
            if member.run or member.leaving:
                continue
            spare = member.slot >= self.pool.size and not member.told
            patience = _SPARE_IDLE_SECONDS if spare else self._idle_seconds
            if (self.superseded and not self.runs) or now >= member.idle_since + patience:
                self.dismiss(member)
            else:
                due = min(due, member.idle_since + patience)
        return due
