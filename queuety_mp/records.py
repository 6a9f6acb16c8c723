"""The facts that make up a run. Their numbers and field order are part of the stored format."""

import json
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple


class Status(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


class Form(IntEnum):
    PLAIN = 0  # built-in containers and scalars only
    OBJECT = 1
    AGGREGATE = 2  # the JSON of a Fanout: results are stored once, in the log


class Value(NamedTuple):
    """An encoded value: a small one inline, a large one as a file of the run."""

    form: int
    data: bytes = b""
    file: str = ""
    size: int = 0


class Items(NamedTuple):
    """The items of a for-each, in pages that each begin at the matching index of `starts`."""

    total: int
    starts: Sequence[int]
    pages: Sequence[Sequence[Any]]  # each a Value's fields


class Fanout(NamedTuple):
    """Where one for-each's outcomes lie in the log, and how to present them."""

    items: Sequence[Any]  # the fields of Items
    mode: str
    quorum: int | None
    lazy: bool
    first: int
    failures_from: int  # a retry wipes the failures before it
    end: int
    settled: bool

    def as_value(self) -> Value:
        return Value(Form.AGGREGATE, to_json(self))


class Kind(IntEnum):
    CODE = 1  # the plan and the code to run from here on
    INPUT = 2
    ENTER = 3  # leave the current step, merging what it returned, and enter another
    ITEMS = 4
    OUTPUTS = 5  # consecutive for-each branches succeeded
    UPDATES = 6  # a step's handler or a reducer succeeded
    FAILURE = 7
    LOST = 8  # an attempt that was stopped or lost its worker, and is not charged
    SETTLED = 9
    RETRY = 10
    END = 11


class Record(NamedTuple):
    """One entry of a run's log. Those about branches cover `size` of them from `start`."""

    kind: int
    note: Mapping[str, Any] = {}
    start: int = 0
    size: int = 0
    attempt: int = 0
    worker: int = 0
    began: float = 0.0
    ended: float = 0.0
    payload: bytes = b""


class Span(NamedTuple):
    """Consecutive branches with the same past."""

    start: int
    stop: int
    attempt: int = 1
    deaths: int = 0
    alone: bool = False  # shared a worker that died, so must not share the next


def files_of(values: Iterable[Value]) -> dict[str, int]:
    """What a record lists under "files", so that the store can sync, check and sweep them."""
    return {value.file: value.size for value in values if value.file}


def as_state(pairs: Iterable[Sequence[Any]]) -> dict[str, Value]:
    return {key: Value(*fields) for key, fields in pairs}


_BYTES = "\0base64"
_ENCODER = json.JSONEncoder(
    separators=(",", ":"), default=lambda data: {_BYTES: b2a_base64(data, newline=False).decode()}
)
_DECODER = json.JSONDecoder(
    object_hook=lambda fields: a2b_base64(fields[_BYTES]) if _BYTES in fields else fields
)


def to_json(note: object) -> bytes:
    """JSON that may hold bytes."""
    return _ENCODER.encode(note).encode()


def from_json(data: bytes) -> Any:
    return _DECODER.decode(data.decode())
