"""Every error that the package raises."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any


class QueuetyError(Exception):
    """The base of all the package's errors."""


class DefinitionError(QueuetyError):
    """A workflow, an option or an input is wrong. Raised before any work starts."""


class SerializationError(QueuetyError):
    """A value cannot pass between processes."""


class StateError(QueuetyError, TypeError):
    """A handler used the state, or answered, in a way that cannot work."""


class StoreError(QueuetyError):
    """The store, or one run in it, cannot be used."""


class RunNotFound(QueuetyError, LookupError):
    """No stored run, or more than one, has that id."""


class RunConflict(QueuetyError):
    """The stored run cannot go on as asked: its status, owner, input or code is in the way."""


class WaitTimeout(QueuetyError, TimeoutError):
    """`Run.result(timeout)` ran out of time. The run goes on."""


class BranchTimeout(QueuetyError, TimeoutError):
    """An attempt ran past its `timeout`."""


class WorkerCrashed(QueuetyError):
    """A branch's worker died each time that it ran."""


class RemoteError(QueuetyError):
    """A worker's traceback, or a stand-in for an exception that could not be rebuilt."""


class RunEnded(QueuetyError):
    """A run ended without completing."""

    def __init__(self, message: str, run_id: str = "", step: str | None = None) -> None:
        super().__init__(message)
        self.run_id = run_id
        self.step = step


class WorkflowFailed(RunEnded):
    """A step failed for good. `__cause__` is the handler's exception."""

    failures: Sequence[dict[str, Any]] = ()


class WorkflowCancelled(RunEnded):
    """The run was cancelled."""


class WorkflowInterrupted(RunEnded):
    """The run was cut short and can be resumed."""


@contextlib.contextmanager
def writing_to(path: str) -> Iterator[None]:
    """Tells trouble with the store's disk from an OSError of the user's own."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot write to the store at {path}: {error.strerror}") from error
