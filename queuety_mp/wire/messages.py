"""Messages between the caller, the supervisor, a pool and its workers."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from queuety_mp.records import Record, Span, Value

MAX_BATCH = 32_768


class Role(StrEnum):
    STEP = "step"
    EXPAND = "expand"
    BRANCH = "branch"
    REDUCE = "reduce"


class Cause(StrEnum):
    CRASH = "crash"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    NEIGHBOUR = "neighbour"  # its worker died, perhaps through another branch
    STOPPED = "stopped"
    SUPERSEDED = "superseded"


class Fault(NamedTuple):
    """Why a lease ended in the middle of a branch."""

    cause: Cause
    detail: str = ""
    stack: str = ""
    where: str = ""
    began: float = 0.0
    preparing: bool = False
    labelled: int = -1  # the index of the item that `label` shows
    label: str = ""

    def label_of(self, index: int) -> str:
        return self.label if self.labelled == index else ""


class Environment(NamedTuple):
    """What a worker inherits. Runs share workers only when this is equal."""

    cwd: str
    path: tuple[str, ...]
    variables: tuple[tuple[str, str], ...]
    cpus: int


# Caller to supervisor, and back.


class Start(NamedTuple):
    """Comes with the descriptor that holds the run's lock."""

    token: int
    folder: str
    environment: Environment
    workers: int | None
    detach: bool
    log_levels: Mapping[str, int]
    scheduler: str | None = None


class Interrupt(NamedTuple):
    token: int


class Finished(NamedTuple):
    token: int
    trouble: str = ""  # why the run's own files could not say how it ended


# Supervisor to worker.


class OpenRun(NamedTuple):
    run: int
    id: str
    folder: str
    seed: int
    code: Sequence[Value]  # oldest first
    steps: Sequence[str]
    max_items: int
    log_levels: Mapping[str, int]
    own_modules: Sequence[str]  # their files, for workers that share no filesystem with us
    reseed: bool  # another worker has had the code's random generators as they were stored
    shares_state: bool  # some step's branches read the state
    remote: bool = False  # `folder` is a cache on another machine, filled on demand


class OpenStage(NamedTuple):
    run: int
    step: str
    role: Role
    changed: Mapping[str, Value]  # since this worker last heard
    segments: Mapping[str, str]  # for a value's file, the path of its copy in shared memory
    items: Sequence[Any] | None
    items_key: str | None
    result_key: str
    processes: int


class CloseRun(NamedTuple):
    run: int


class Task(NamedTuple):
    run: int
    ticket: int
    spans: Sequence[Span]
    slot: int
    is_async: bool
    cold: bool  # the worker may have to load code and run `setup` first
    max_attempts: int
    timeout: float | None
    max_memory: int | None
    grace: float
    successes_wanted: int | None
    failures_bearable: int | None
    seconds: float  # how long the batch may go on starting items
    until: float = 0.0  # the same, on the clock of the worker's machine

    @property
    def watched(self) -> bool:
        """Whether the pool needs to hear when it begins, and on which item."""
        return bool(self.cold or self.timeout or self.max_memory or self.spans[0].deaths)


class Cancel(NamedTuple):
    ticket: int


# Worker to pool, and on to the supervisor.


class Began(NamedTuple):
    ticket: int
    at: float


class Labelled(NamedTuple):
    ticket: int
    at: int
    label: str


class Outcome(NamedTuple):
    ticket: int
    record: Record


class Trimmed(NamedTuple):
    """The lease will start no branch after the one that it is on."""

    ticket: int


class Lingering(NamedTuple):
    """An async branch has been cancelled, but a thread of its own is still running."""

    ticket: int
    fault: Fault


class Ended(NamedTuple):
    ticket: int
    fault: Fault | None = None
    spoilt: bool = False  # it changed the worker in a way that another run would notice


class Said(NamedTuple):
    """A handler's print, log record or warning, as the run's output file holds it."""

    run: int | None  # None for every run of the pool
    entry: Mapping[str, Any]


class Imported(NamedTuple):
    files: Sequence[str]


class Wanted(NamedTuple):
    """A worker on another machine needs one of the run's files."""

    run: int
    name: str


class Gone(NamedTuple):
    worker: int


class Broken(NamedTuple):
    """The pool cannot run anything."""

    reason: str


Order = OpenRun | OpenStage | CloseRun | Task
Event = Began | Outcome | Trimmed | Ended | Said | Wanted | Gone | Broken
