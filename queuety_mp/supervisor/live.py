"""A run while a supervisor owns it: its machine, its files and its pacing."""

import contextlib
import os
import random
import time
from collections.abc import Mapping

from queuety_mp.core.history import History
from queuety_mp.core.machine import Machine, Stage
from queuety_mp.core.pacing import BatchSizer, RateLimiter
from queuety_mp.records import Status, Value
from queuety_mp.store import lock
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.output import OutputWriter
from queuety_mp.store.syncer import Syncer
from queuety_mp.store.writer import RunWriter
from queuety_mp.supervisor.memory import PublishedState, SegmentManager
from queuety_mp.wire.messages import OpenRun, OpenStage, Start

_REPORT_SECONDS = 0.1
_SYNC_SECONDS = 1.0
_WALL_OFFSET = time.time() - time.monotonic()


def wall(monotonic: float) -> float:
    """Machines keep wall time, which outlasts a reboot, but on a clock that cannot jump."""
    return monotonic + _WALL_OFFSET


class LiveRun:
    sizer: BatchSizer
    limiter: RateLimiter | None

    def __init__(
        self, number: int, order: Start, held: int, syncer: Syncer, manager: SegmentManager | None
    ) -> None:
        self.number = number
        self.order = order
        self.folder = folder = RunFolder(order.folder)
        self.history = history = History()
        self.output = OutputWriter(folder)
        self.served_at = time.monotonic()
        self.unwritable = False
        self.stage: Stage | None = None  # the one that the fields above were made for
        self._held = held
        self._syncer = syncer
        self._published = manager and PublishedState(manager, folder)
        self._report_at = self.served_at + _REPORT_SECONDS
        self._sync_at = self.served_at + _SYNC_SECONDS
        with_files = []
        for record, offset in folder.records():
            history.apply(record, offset)
            if record.note.get("files"):
                with_files.append((record, offset))
        # Whether a worker may have been stopped while it was writing a file.
        self.left_files = history.visit is not None
        self._temporary = folder.header.temporary and not history.visits  # one resumed is kept
        self._code_was_used = any(step["done"] for step in history.progress())
        self._writer = RunWriter(folder, history.offset)
        for record, offset in with_files:
            self._writer.note_files(record, offset)
        past = folder.records(history.visit.first, history.offset) if history.visit else ()
        self.machine = Machine(
            history, past, self._writer.append, random.random, wall(self.served_at)
        )

    def advance(self, now: float, batch_seconds: float) -> None:
        machine = self.machine
        machine.advance(wall(now))
        if machine.stage is not self.stage and machine.wants_work:
            self.stage = stage = machine.stage
            self.sizer = BatchSizer(batch_seconds)
            self.limiter = RateLimiter(stage.rate_limit) if stage.rate_limit else None

    def publish(self) -> bool:
        """Whether shared memory holds the state yet or, once the run has finished, nothing."""
        state = {} if self.machine.finished else self.history.state
        return not self._published or self._published.publish(state)

    def opening(self) -> OpenRun:
        plan = self.history.plan
        reseed, self._code_was_used = self._code_was_used, True
        code = [Value(*note["bundle"]) for note in self.history.code if note["bundle"]]
        return OpenRun(
            self.number,
            self.folder.id,
            self.folder.path,
            self.folder.header.seed,
            code,
            plan.names,
            plan.max_items,
            self.order.log_levels,
            list(self.history.code[-1]["modules"]),
            reseed,
            any(step.items_key is not None for step in plan.steps),
        )

    def briefing(self, known: Mapping[str, Value], processes: int) -> OpenStage:
        stage, state = self.machine.stage, self.history.state
        changed = {key: value for key, value in state.items() if known.get(key) is not value}
        step = stage.step
        return OpenStage(
            self.number,
            step.name,
            stage.role,
            changed,
            self._published.paths if self._published else {},
            stage.visit.items,
            step.items_key,
            step.result_key,
            processes,
        )

    def save(self, now: float) -> float:
        """Write what has happened, and look for a cancel. Returns when to come back."""
        ending = self.machine.ending
        stopping = ending["reason"] if ending and ending["status"] == Status.INTERRUPTED else ""
        report = now >= self._report_at or bool(stopping)
        if report:
            self._report_at = now + _REPORT_SECONDS
            if os.path.exists(self.folder.cancel_path):
                self.machine.stop(Status.CANCELLED)
        try:
            if not self.unwritable:
                self._writer.flush()
            if report:
                self._summarize(Status.RUNNING, stopping)
            if now >= self._sync_at and not self.unwritable:
                self._sync_at = now + _SYNC_SECONDS
                self._writer.sync(self._syncer, self.history.obsolete_files)
        except OSError as error:
            self.unwritable = True
            reason = f"cannot write to the store {self.folder.store_path}: {error.strerror}"
            self.machine.ending = None
            self.machine.stop(Status.INTERRUPTED, reason)
        timers = [self.machine.stage.branches.next_due, self.machine.deadline]
        waits = [due - wall(now) for due in timers if due and self.machine.wants_work]
        return min([self._report_at, *(now + wait for wait in waits)])

    def close(self) -> None:
        assert self.machine.ending
        status, reason = self.machine.ending["status"], self.machine.ending["reason"]
        doomed = status == Status.COMPLETED and self._temporary
        with contextlib.suppress(Exception):
            self._summarize(status, reason)
            if self.left_files and not doomed:
                self._writer.sweep_files()
            if not doomed:
                obsolete = [] if self.unwritable else self.history.obsolete_files
                self._writer.sync(self._syncer, obsolete, last=True)
        self._writer.close()
        self.output.close()
        lock.release(self._held)

    def _summarize(self, status: str, reason: str) -> None:
        steps, branches = self.history.progress(), self.machine.stage.branches
        if status == Status.RUNNING:
            steps[-1]["running"] = len(branches.leases)
        if status != Status.COMPLETED:
            steps[-1]["retrying"] = branches.waiting_count
        self._writer.summarize(status=status, reason=reason, steps=steps)
