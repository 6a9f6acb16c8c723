"""Batch jobs on one machine: a supervised process pool that retries, races and resumes."""

import sys
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from queuety_mp.api.builder import Workflow, workflow
    from queuety_mp.api.continuing import resume_workflow, retry_workflow
    from queuety_mp.api.mapping import first, imap, map
    from queuety_mp.api.protocols import ForEachHandler, ForEachReducer, Step
    from queuety_mp.api.run import Run, get_run, list_runs
    from queuety_mp.core.plan import ForEachMode
    from queuety_mp.errors import (
        BranchTimeout,
        DefinitionError,
        QueuetyError,
        RemoteError,
        RunConflict,
        RunNotFound,
        SerializationError,
        StateError,
        StoreError,
        WaitTimeout,
        WorkerCrashed,
        WorkflowCancelled,
        WorkflowFailed,
        WorkflowInterrupted,
    )
    from queuety_mp.records import Status
    from queuety_mp.worker.context import current

__version__ = "0.1.0"
__all__ = [
    "BranchTimeout",
    "DefinitionError",
    "ForEachHandler",
    "ForEachMode",
    "ForEachReducer",
    "QueuetyError",
    "RemoteError",
    "Run",
    "RunConflict",
    "RunNotFound",
    "SerializationError",
    "StateError",
    "Status",
    "Step",
    "StoreError",
    "WaitTimeout",
    "WorkerCrashed",
    "Workflow",
    "WorkflowCancelled",
    "WorkflowFailed",
    "WorkflowInterrupted",
    "current",
    "first",
    "get_run",
    "imap",
    "list_runs",
    "map",
    "resume_workflow",
    "retry_workflow",
    "workflow",
]

if sys.platform == "win32":
    raise ImportError("queuety-mp needs Linux or macOS. On Windows, run it under WSL.")

# Names load on first use, because the supervisor and the workers import this package too.
_HOMES = {
    "api.builder": ("Workflow", "workflow"),
    "api.continuing": ("resume_workflow", "retry_workflow"),
    "api.mapping": ("first", "imap", "map"),
    "api.protocols": ("ForEachHandler", "ForEachReducer", "Step"),
    "api.run": ("Run", "get_run", "list_runs"),
    "core.plan": ("ForEachMode",),
    "records": ("Status",),
    "worker.context": ("current",),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = next((home for home, names in _HOMES.items() if name in names), "errors")
        globals()[name] = found = getattr(import_module(f"{__name__}.{home}"), name)
        return found

    def __dir__():
        return __all__
