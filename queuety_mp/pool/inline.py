"""Runs handlers in the calling thread, one at a time, so that a debugger can follow them."""

import asyncio
import bdb
from collections import deque
from collections.abc import Sequence
from typing import Any

from queuety_mp.pool.base import NEVER
from queuety_mp.results.entries import RunCodec
from queuety_mp.wire.journal import Harvester, Journal
from queuety_mp.wire.messages import (
    Ended,
    Event,
    Gone,
    Labelled,
    OpenRun,
    OpenStage,
    Order,
    Outcome,
    Task,
)
from queuety_mp.worker.aio import attempt, run_to_end
from queuety_mp.worker.call import Call
from queuety_mp.worker.link import Link
from queuety_mp.worker.runner import run_task
from queuety_mp.worker.session import Session


class InlinePool:
    """Serves one run. Nothing can be stopped from outside, so timeouts are not enforced."""

    batch_seconds = 0.0  # each outcome is stored before the next call begins
    size = 1
    limit = 1
    _session: Session

    def __init__(self, codec: RunCodec, code: Any) -> None:
        self.events: deque[Event] = deque()
        self._codec = codec
        self._code = code
        self._tasks: deque[Task] = deque()
        self._link = Link(self._hear, Journal(), passthrough=(KeyboardInterrupt, bdb.BdbQuit))

    @property
    def due(self) -> float:
        return 0 if self.events or self._tasks else NEVER

    def start(self, worker: int, preload: Sequence[str]) -> None:
        pass

    def send(self, worker: int, *orders: Order) -> None:
        for order in orders:
            if isinstance(order, OpenRun):
                self._session = Session(order, self._codec, self._code)
            elif isinstance(order, OpenStage):
                self._session.open_stage(order)
            elif isinstance(order, Task):
                self._tasks.append(order)

    def stop(self, worker: int, grace: float) -> None:
        self.events.extend(Ended(task.ticket) for task in self._tasks)
        self._tasks.clear()
        self.events.append(Gone(worker))

    def tick(self, now: float) -> None:
        if self._tasks:
            task = self._tasks.popleft()
            self.events.extend(Outcome(task.ticket, record) for record in self._run(task))
            self.events.append(Ended(task.ticket))

    def is_stale(self) -> bool:
        return False

    def close(self) -> None:
        self._link.journal.close()

    def _run(self, task: Task) -> list[Any]:
        session = self._session
        if task.is_async:
            call = Call(self._link, session, task)
            return [run_to_end(attempt(call, session.load, asyncio.Lock())).record]
        harvester = Harvester(self._link.journal, task.spans, task.slot)
        outcomes = run_task(self._link, session, task, session.load)
        return [*harvester.harvest(), *(outcome.record for outcome in outcomes)]

    def _hear(self, *messages: Any) -> None:
        self.events.extend(each for each in messages if not isinstance(each, Labelled))
