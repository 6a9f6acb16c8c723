"""Decides which run gets the next worker, and hands it a lease."""

import itertools
from collections.abc import Mapping

from queuety_mp.core.machine import Stage
from queuety_mp.core.plan import RACE_WIDTH
from queuety_mp.pool.base import NEVER
from queuety_mp.records import Kind
from queuety_mp.supervisor.crew import Crew, Member
from queuety_mp.supervisor.live import LiveRun, wall
from queuety_mp.wire.messages import Began, Cause, Ended, Fault, Outcome, Role, Task, Trimmed

# When long branches hold every CPU, a run that has waited this long gets a worker anyway.
_STARVED_SECONDS = 1.0
_STARVED_GROWTH = 2


class _Lease:
    def __init__(self, crew: Crew, member: Member, run: LiveRun, handler: str) -> None:
        self.crew = crew
        self.member = member
        self.run = run
        self.handler = handler
        self.branches = 0
        self.seconds = 0.0
        self.trimmed = False


class Scheduler:
    def __init__(self, crews: Mapping[LiveRun, Crew]) -> None:
        self._crews = crews
        self._leases: dict[int, _Lease] = {}
        self._tickets = itertools.count(1)
        self._busy: dict[LiveRun, set[Member]] = {}
        self._freed_at = 0.0

    def assign(self, now: float) -> float:
        """Hand out all that can start, to the runs with fewest workers first."""
        waiting = {
            run: len(self._busy.get(run, ()))
            for run in self._crews
            if run.machine.wants_work and run.machine.stage.branches.upcoming()
        }
        due = NEVER
        while waiting:
            for run in sorted(waiting, key=lambda run: (waiting[run], run.served_at)):
                if run.limiter and run.limiter.opens_at > now:
                    due = min(due, run.limiter.opens_at)
                elif self._assign_one(run, now):
                    waiting[run] = len(self._busy[run])
                    break
                del waiting[run]
        return due

    def stop_unwanted(self, run: LiveRun) -> None:
        stage = run.machine.stage
        if stage.branches.leases and not run.machine.wants_work:
            grace = max(handler.policy.grace for handler in stage.handlers)
            for member in self._busy[run]:
                self._crews[run].dismiss(member, grace)

    def hear(self, event: Began | Outcome | Trimmed | Ended, now: float) -> None:
        lease = self._leases.get(event.ticket)
        if lease is None:
            return
        run = lease.run
        if isinstance(event, Outcome):
            record = event.record
            lease.branches += record.size
            lease.seconds += record.ended - record.began
            run.left_files |= record.kind != Kind.FAILURE and not run.machine.wants_work
            run.machine.outcome(event.ticket, record, wall(now))
        elif isinstance(event, Began):
            lease.member.warm[run.number] = (run.machine.stage, lease.handler)
            if run.limiter:
                run.limiter.began(event.ticket, now)
        elif isinstance(event, Trimmed):
            lease.trimmed = True
            run.machine.stage.branches.trim(event.ticket)
            run.sizer.reset()
        else:
            if event.spoilt:
                lease.member.only_for = run.number
            self._end(event.ticket, event.fault, now)

    def lose(self, member: Member, now: float) -> None:
        """A task may have been on its way when the worker went."""
        for ticket in list(member.tickets):
            self._end(ticket, Fault(Cause.STOPPED), now)

    def _end(self, ticket: int, fault: Fault | None, now: float) -> None:
        lease = self._leases.pop(ticket)
        member, run = lease.member, lease.run
        run.machine.ended(ticket, fault, member.slot, wall(now))
        if run.limiter:
            run.limiter.began(ticket, now)
        if lease.branches and not lease.trimmed:
            run.sizer.observe(lease.branches, lease.seconds)
        if fault:
            run.left_files = member.tainted = True
        member.tickets.remove(ticket)
        if not member.tickets:
            member.run, member.idle_since = None, now
            if not self._is_wide(run):  # or it takes the worker straight back
                self._freed_at = now
            self._busy[run].remove(member)
            if not self._busy[run]:
                del self._busy[run]
            if member.tainted:
                lease.crew.dismiss(member, 0)

    def _assign_one(self, run: LiveRun, now: float) -> bool:
        crew, stage = self._crews[run], run.machine.stage
        span = stage.branches.upcoming()
        in_flight, processes = _width(run, stage, crew.pool.size)
        if span is None or len(stage.branches.leases) >= in_flight:
            return False
        handler, busy = stage.handler(span.start), self._busy.get(run, set())
        shares = handler.is_async and not span.alone
        if span.alone:  # it needs a process to itself, and must not wait for hung neighbours
            processes = max(processes, min(in_flight, run.order.workers or RACE_WIDTH))
        member = None
        if len(busy) < processes and self._has_room(run, len(busy), now):
            member = crew.idle_member(run, now, unused=bool(handler.policy.max_memory))
        elif shares:
            hosts = [member for member in busy if member.shares and not member.leaving]
            member = min(hosts, key=lambda member: len(member.tickets), default=None)
        # A new worker boots while the state is being published.
        if member is None or not (member.knows(run) or run.publish()):
            return False
        member.shares = shares
        self._lease(run, member, processes, now)
        return True

    def _has_room(self, run: LiveRun, own_workers: int, now: float) -> bool:
        size = max(self._crews[run].pool.size, run.order.workers or 0)
        # A run that has grown the pool for itself leaves half of the first size to the others.
        busy = sum(
            max(1, size // 2) if other is not run and self._is_wide(other) else len(members)
            for other, members in self._busy.items()
            if other.order.scheduler == run.order.scheduler
        )
        if busy < size:
            return True
        if own_workers:  # a step that must run all at once grows the pool, once it has begun
            return run.machine.stage.concurrency is not None
        starved = now - max(self._freed_at, run.served_at) > _STARVED_SECONDS
        return starved and busy < size * _STARVED_GROWTH

    def _is_wide(self, run: LiveRun) -> bool:
        size = self._crews[run].pool.size
        return _width(run, run.machine.stage, size)[1] > size

    def _lease(self, run: LiveRun, member: Member, processes: int, now: float) -> None:
        crew, stage = self._crews[run], run.machine.stage
        branches, ticket = stage.branches, next(self._tickets)
        upcoming = branches.upcoming()
        assert upcoming
        handler = stage.handler(upcoming.start)
        cold = member.warm.get(run.number) != (stage, handler.name)
        batched = stage.role is Role.BRANCH and not (handler.is_async or run.limiter or cold)
        spans = branches.lease(
            ticket, run.sizer.size(branches.ready_count, processes) if batched else 1
        )
        policy = handler.policy
        task = Task(
            run.number,
            ticket,
            spans,
            member.slot,
            handler.is_async,
            cold,
            policy.max_attempts,
            policy.timeout,
            policy.max_memory,
            policy.grace,
            branches.successes_wanted,
            branches.failures_bearable,
            2 * crew.pool.batch_seconds,
        )
        if run.limiter:
            run.limiter.take(ticket, now, cold=cold)
        self._leases[ticket] = _Lease(crew, member, run, handler.name)
        self._busy.setdefault(run, set()).add(member)
        member.tickets.add(ticket)
        member.run, run.served_at = run, now
        crew.pool.send(member.name, *crew.briefing(member, run, processes), task)


def _width(run: LiveRun, stage: Stage, pool_size: int) -> tuple[int, int]:
    """How many branches to keep in flight, and on how many processes."""
    workers = run.order.workers
    in_flight = min(stage.concurrency or workers or pool_size, stage.branches.total)
    if all(handler.is_async for handler in stage.handlers):
        return in_flight, min(in_flight, workers or pool_size)
    return in_flight, min(in_flight, workers or in_flight)
