"""Carries out a pool's orders, in a worker or, for `inline=True`, in the caller."""

from collections.abc import Callable
from typing import Any

from queuety_mp.wire.messages import Outcome, Role, Task
from queuety_mp.worker import context
from queuety_mp.worker.batch import Batch, awaited
from queuety_mp.worker.call import Call
from queuety_mp.worker.expansion import expand
from queuety_mp.worker.link import Link
from queuety_mp.worker.session import Session


def run_task(link: Link, session: Session, task: Task, load: Callable[[], None]) -> list[Outcome]:
    """Run a task that is not async. A batch's outcomes go to the journal instead."""
    call = Call(link, session, task)
    outer, context.in_process = context.in_process, call.current
    try:
        load()
        return _run(link, call)
    except BaseException as error:
        return [call.raised(error)]
    finally:
        context.in_process = outer


def _run(link: Link, call: Call) -> list[Outcome]:
    session = call.session
    if session.stage.role is Role.EXPAND:
        call.begin(None)
        return [call.outcome(expand(session))]
    handler = session.handler(call.task)
    if session.needs_setup(handler):
        with session.setting_up(handler) as pending:
            awaited(pending)
    call.begin(handler)
    if session.stage.role is not Role.BRANCH:
        output: Any = handler.call(*call.arguments())
        return [call.returned(awaited(output))]
    call.handler = None  # the batch deals with its branches' errors; any other is fatal
    batch = Batch(link, session, call.task, handler)
    context.in_process = batch.current
    batch.run()
    return []
