"""One local worker, seen from outside: its leases, its clocks and its end."""

import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence

from queuety_mp.pool import autopsy
from queuety_mp.pool.base import NEVER
from queuety_mp.pool.lines import LinePipe
from queuety_mp.pool.strays import kill_group
from queuety_mp.records import Record
from queuety_mp.text import byte_size, duration
from queuety_mp.wire.channel import Channel
from queuety_mp.wire.journal import Harvester, Journal, new_journal_fd
from queuety_mp.wire.messages import (
    Began,
    Cancel,
    Cause,
    Ended,
    Event,
    Fault,
    Gone,
    Imported,
    Labelled,
    Lingering,
    Outcome,
    Said,
    Task,
    Trimmed,
)
from queuety_mp.wire.reactor import Reactor

_CLOCK_MARGIN = 0.001
_HARVEST_SECONDS = 0.045
_MEMORY_POLL = 0.05
_AboutLease = Began | Labelled | Lingering | Outcome | Ended


class _Lease:
    def __init__(self, task: Task, harvester: Harvester | None) -> None:
        self.task = task
        self.harvester = harvester
        self.since = time.time()
        self.began: float | None = None if task.watched else time.monotonic()
        self.progressed_at = 0.0
        is_batch = len(task.spans) > 1 or task.spans[0].stop - task.spans[0].start > 1
        self.trim_at = task.until + _CLOCK_MARGIN if is_batch else NEVER
        self.cancelled_at: float | None = None
        self.labelled = Labelled(task.ticket, -1, "")
        self.fault: Fault | None = None
        self.stuck: Fault | None = None  # where an async branch was waiting when it was stopped

    @property
    def expiry(self) -> float:
        if self.cancelled_at is not None:
            return self.cancelled_at + self.task.grace
        if self.began is None or not self.task.timeout:
            return NEVER
        # No item but the first begins after `until`.
        return max(self.began, min(self.task.until, self.progressed_at)) + self.task.timeout

    def due(self, now: float) -> float:
        harvest_at = NEVER if self.trim_at == NEVER else now + _HARVEST_SECONDS
        return min(self.trim_at, harvest_at, self.expiry)

    def timed_out(self) -> Fault:
        return Fault(Cause.TIMEOUT, f"ran past its timeout of {duration(self.task.timeout or 0)}")


class WorkerProcess:
    """It takes orders at once; they wait in its socket until the process is there."""

    def __init__(
        self,
        name: int,
        reactor: Reactor,
        events: deque[Event],
        on_imported: Callable[[Sequence[str]], None],
    ) -> None:
        self.name = name
        self.pid = 0
        self.due = NEVER
        self._reactor = reactor
        self._events = events
        self._on_imported = on_imported
        self._leases: dict[int, _Lease] = {}
        self._run = 0
        self._stopping = False
        self._kill_at = NEVER
        self._weigh_at = NEVER
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        self._journal_fd = new_journal_fd()
        self._journal = Journal(self._journal_fd)
        lifeline, self._lifeline = os.pipe()
        self._pipes = [LinePipe("stdout"), LinePipe("stderr")]
        self.child_fds = [theirs.detach(), os.dup(self._journal_fd), lifeline]
        self.child_fds += [pipe.write_end for pipe in self._pipes]
        reactor.watch_channel(self._channel, self._listen)
        for pipe in self._pipes:
            reactor.watch(pipe.fd, self._relay_output)

    def born(self, pid: int) -> None:
        self.pid = pid
        if self._stopping:
            kill_group(pid)

    def send(self, *orders: object) -> None:
        *briefing, last = orders
        if isinstance(last, Task):
            now = time.monotonic()
            last = last._replace(until=now + min(last.seconds, last.timeout or NEVER))
            harvester = None if last.is_async else Harvester(self._journal, last.spans, last.slot)
            lease = self._leases[last.ticket] = _Lease(last, harvester)
            self._run = last.run
            if last.max_memory:
                self._weigh_at = min(self._weigh_at, now + _MEMORY_POLL)
            self.due = min(self.due, lease.due(now), self._weigh_at)
        if not self._stopping:
            self._channel.send(*briefing, last)

    def stop(self, grace: float) -> None:
        if self._stopping:
            return
        self._collect()
        if self._leases:
            self._halt(grace)
        else:  # it may leave in its own time, running its exit handlers
            self._stopping = True
            self._kill_at = self.due = time.monotonic() + grace
            self._channel.hang_up()

    def tick(self, now: float) -> None:
        if now >= self._kill_at and self.pid:
            self._kill_at = NEVER
            kill_group(self.pid)
        if not self._stopping:
            self._collect()
            self._enforce(now)
        if self._stopping:
            self.due = self._kill_at if self.pid else NEVER
        else:
            self.due = min([self._weigh_at, *(lease.due(now) for lease in self._leases.values())])

    def exited(self, code: int | None) -> None:
        """`code` is None if the worker was lost through no fault of its branches."""
        self._collect()
        self._relay_output(to_the_end=True)
        stack, where = autopsy.last_stack(self._journal_fd)
        for ticket, lease in self._leases.items():
            fault = lease.fault or self._blame(code)
            if lease.stuck and lease.stuck.stack:
                stack, where = lease.stuck.stack, lease.stuck.where
            self._end(ticket, lease, fault._replace(stack=stack, where=where))
        self._events.append(Gone(self.name))
        self.close()

    def close(self) -> None:
        for fd in (self._channel.socket.fileno(), *(pipe.fd for pipe in self._pipes)):
            self._reactor.forget(fd)
        self._channel.close()
        self._journal.close()
        for fd in (self._journal_fd, self._lifeline, *(pipe.fd for pipe in self._pipes)):
            os.close(fd)

    def _blame(self, code: int | None) -> Fault:
        if self._stopping or code is None:
            return Fault(Cause.STOPPED)
        cause = Cause.CRASH if len(self._leases) == 1 else Cause.NEIGHBOUR
        return Fault(cause, autopsy.cause_of_death(code))

    def _end(self, ticket: int, lease: _Lease, fault: Fault) -> None:
        self._events.append(
            Ended(
                ticket,
                fault._replace(
                    began=lease.harvester.since if lease.harvester else lease.since,
                    preparing=lease.began is None and lease.task.cold,
                    labelled=lease.labelled.at,
                    label=lease.labelled.label,
                ),
            )
        )

    def _listen(self) -> None:
        self._hear(self._channel.receive())

    def _collect(self) -> None:
        """Take in all that the worker has finished."""
        self._hear(self._channel.drain())
        for lease in self._leases.values():
            self._harvest(lease)

    def _hear(self, messages: list[object]) -> None:
        if self._channel.closed:
            self._reactor.forget(self._channel.socket.fileno())
        for message in messages:
            if isinstance(message, Imported):
                self._on_imported(message.files)
            elif not isinstance(message, _AboutLease):
                self._events.append(message)  # type: ignore[arg-type]
            elif lease := self._leases.get(message.ticket):
                self._hear_of(lease, message)

    def _hear_of(self, lease: _Lease, message: _AboutLease) -> None:
        if isinstance(message, Labelled):
            lease.labelled = message
        elif isinstance(message, Lingering):
            lease.stuck, lease.fault = message.fault, lease.timed_out()
        elif self._stopping:
            # What a stopped branch goes on to return is not a result.
            lease.stuck = message.fault if isinstance(message, Ended) else lease.stuck
        elif isinstance(message, Began):
            lease.began, lease.since = time.monotonic(), message.at
            if lease.harvester:
                lease.harvester.since = message.at
            self.due = min(self.due, lease.expiry)
            self._events.append(message)
        elif isinstance(message, Outcome):
            self._harvest(lease)
            self._report(lease, message.record)
        else:
            self._harvest(lease)
            del self._leases[message.ticket]
            self._relay_output(to_the_end=not self._leases)
            if message.fault:
                self._end(
                    message.ticket, lease, message.fault._replace(detail=lease.timed_out().detail)
                )
            else:
                self._events.append(message)

    def _harvest(self, lease: _Lease) -> None:
        if lease.harvester and not self._stopping:
            for record in lease.harvester.harvest():
                lease.progressed_at = time.monotonic()
                self._report(lease, record)

    def _report(self, lease: _Lease, record: Record) -> None:
        if record.size == 1 and record.start == lease.labelled.at:
            record = record._replace(note={"label": lease.labelled.label, **record.note})
        self._events.append(Outcome(lease.task.ticket, record))

    def _relay_output(self, *, to_the_end: bool = False) -> None:
        for pipe in self._pipes:
            if text := pipe.read(to_the_end=to_the_end):
                self._events.append(Said(self._run, {"stream": pipe.stream, "text": text}))
            if pipe.closed:
                self._reactor.forget(pipe.fd)

    def _enforce(self, now: float) -> None:
        weigh, self._weigh_at = now >= self._weigh_at, self._weigh_at if self._leases else NEVER
        for ticket, lease in self._leases.items():
            if now >= lease.trim_at:
                lease.trim_at = NEVER
                self._events.append(Trimmed(ticket))
            if now >= lease.expiry:
                self._expire(lease, now)
            elif weigh:
                self._weigh(lease, now)
            if self._stopping:
                return

    def _expire(self, lease: _Lease, now: float) -> None:
        if len(self._leases) == 1:
            lease.fault = lease.timed_out()
            self._halt(lease.task.grace if lease.cancelled_at is None else 0)
        elif lease.cancelled_at is None:
            lease.cancelled_at = now
            self._channel.send(Cancel(lease.task.ticket))
        elif lease.fault:  # only the worker's death stops its thread; the others run again
            self._halt(0)
        else:  # the event loop is stuck, and any of its branches may be why
            for each in self._leases.values():
                each.fault = Fault(Cause.NEIGHBOUR, "a branch in its worker could not be cancelled")
            self._halt(0)

    def _weigh(self, lease: _Lease, now: float) -> None:
        limit = lease.task.max_memory
        self._weigh_at = now + _MEMORY_POLL if limit else NEVER
        if limit and self.pid and (used := autopsy.memory_in_use(self.pid)) > limit:
            before = lease.progressed_at
            self._collect()
            # If it has moved on meanwhile, the branch that it is on now is not to blame.
            if lease.progressed_at == before:
                detail = f"used {byte_size(used)}, over its max_memory of {byte_size(limit)}"
                lease.fault = Fault(Cause.MEMORY, detail)
            self._halt(min(lease.task.grace, _MEMORY_POLL))

    def _halt(self, grace: float) -> None:
        self._stopping = True
        self._kill_at = self.due = time.monotonic() + grace
        if self.pid:
            kill_group(self.pid, signal.SIGTERM)
