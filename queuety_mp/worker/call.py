"""One call of a handler, apart from making it."""

import time
from typing import Any

from queuety_mp.codec.items import label
from queuety_mp.records import Record
from queuety_mp.wire.messages import Began, Labelled, Outcome, Role, Task
from queuety_mp.worker.context import Current
from queuety_mp.worker.handlers import Handler
from queuety_mp.worker.link import Link
from queuety_mp.worker.outcomes import NO_ITEM, failure_record, output_record, updates_record
from queuety_mp.worker.session import Session
from queuety_mp.worker.state import BranchState, StepState


class Call:
    """For a task of one branch. Batches of plain for-each branches have their own, faster loop."""

    def __init__(self, link: Link, session: Session, task: Task) -> None:
        self.session = session
        self.task = task
        self.handler: Handler | None = None  # set once it is ready to be called
        self.item: Any = NO_ITEM
        self._link = link
        self._span = task.spans[0]
        self._state: StepState | None = None
        self._began = time.time()

    def current(self) -> Current:
        return self.session.current(self.task, self._span, self._span.start)

    def begin(self, handler: Handler | None) -> None:
        self.handler = handler
        self._began = time.time()
        if self.task.watched:
            self._link.send(Began(self.task.ticket, self._began))

    def arguments(self) -> tuple[Any, ...]:
        session, index = self.session, self._span.start
        if session.stage.role is Role.BRANCH:
            (self.item,) = session.items.read(index, index + 1)
            if self.task.watched:
                self._link.send(Labelled(self.task.ticket, index, label(self.item)))
            takes_state = self.handler and self.handler.takes_state
            return (BranchState(session.shared), self.item, index) if takes_state else (self.item,)
        state = self._state = session.own_state()
        if session.stage.role is Role.REDUCE:
            return state, session.own_state()[session.stage.result_key]
        return (state,)

    def returned(self, output: object) -> Outcome:
        if self._state is None:
            record = output_record(self.session, output)
            return self.outcome(record._replace(note={**record.note, "label": label(self.item)}))
        return self.outcome(updates_record(self.session, self._state, output))

    def raised(self, error: BaseException) -> Outcome:
        self._link.reraise_if_not_a_failure(error)
        record = failure_record(self.session, self.task, self._span, self.handler, self.item, error)
        return self.outcome(record)

    def outcome(self, record: Record) -> Outcome:
        span = self._span
        return Outcome(
            self.task.ticket,
            record._replace(
                start=span.start,
                size=1,
                attempt=span.attempt,
                worker=self.task.slot,
                began=self._began,
                ended=time.time(),
            ),
        )
