"""What a call returned or raised, as a record."""

from collections.abc import Mapping
from typing import Any

from queuety_mp.codec import failures
from queuety_mp.codec.items import label
from queuety_mp.codec.outputs import fragment
from queuety_mp.errors import StateError, StoreError
from queuety_mp.records import Kind, Record, Span, files_of
from queuety_mp.text import suggestion
from queuety_mp.wire.messages import Task
from queuety_mp.worker.handlers import Handler
from queuety_mp.worker.session import Session
from queuety_mp.worker.state import StepState

NO_ITEM: Any = object()
NEXT_STEP = "_next_step"
_OUTPUT_INLINE_LIMIT = 1 << 18
_SMALL = 1 << 14


def output_record(session: Session, output: object) -> Record:
    value = session.codec.encode(
        output, "output", _OUTPUT_INLINE_LIMIT, check=True, familiar=session.familiar
    )
    session.outputs_are_small = 0 < len(value.data) < _SMALL
    note = {"files": files_of([value])} if value.file else {}
    return Record(Kind.OUTPUTS, note, size=1, payload=fragment(value))


def updates_record(session: Session, state: StepState, returned: object) -> Record:
    returned = {} if returned is None else returned
    if not isinstance(returned, Mapping):
        raise StateError(
            f"it returned a {type(returned).__name__}, but a step returns a dict to merge into "
            'the state, or None. Return {"some_key": value}.'
        )
    changes = state.changes(returned)
    jump = changes.pop(NEXT_STEP, None)
    if jump is not None and jump not in session.run.steps:
        hint = suggestion(jump, session.run.steps)
        raise StateError(f"_next_step names the unknown step {jump!r}. {hint}")
    values = {}  # under plain strings: the supervisor could not unpickle a script's StrEnum
    for key, value in changes.items():
        if not isinstance(key, str):
            raise StateError(f"the state's keys are strings, but it returned the key {key!r}")
        values[str.__str__(key)] = session.codec.encode(value, f"output[{key!r}]", check=True)
    note = {
        "values": list(values.items()),
        "next": jump and str.__str__(jump),
        "files": files_of(values.values()),
    }
    return Record(Kind.UPDATES, note, size=1)


def failure_record(
    session: Session,
    task: Task,
    span: Span,
    handler: Handler | None,
    item: Any,
    error: BaseException,
) -> Record:
    """Without a `handler`, it is preparing one that failed, which no retry would mend."""
    if isinstance(error, StoreError):
        return Record(Kind.FAILURE, {"halt": True, "message": str(error)}, size=1)
    retry = handler and span.attempt < task.max_attempts and handler.may_retry(error)
    note = failures.brief(error) if retry else failures.describe(session.codec, error)
    if not retry:
        note["final" if handler else "fatal"] = True
    if item is not NO_ITEM:
        note["label"] = label(item)
    return Record(Kind.FAILURE, note, size=1)
