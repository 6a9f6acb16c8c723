"""`key=`: running the same script or cell again takes up the run that it left."""

from collections.abc import Mapping
from typing import Any

from queuety_mp.api import changes
from queuety_mp.api.definition import Definition
from queuety_mp.api.origin import command, next_step, tell
from queuety_mp.api.run import Run
from queuety_mp.api.takeover import Takeover, claim_run
from queuety_mp.codec.definitions import Definitions
from queuety_mp.core.history import History
from queuety_mp.errors import RunConflict
from queuety_mp.records import Status
from queuety_mp.results.reader import read_history
from queuety_mp.store.folder import Header, RunFolder


def take_up(
    folder: RunFolder,
    today: Definition,
    header: Header,
    code: Mapping[str, Any],
    definitions: Definitions,
    options: Mapping[str, Any],
) -> Run:
    """`header` and `code` are what a new run would have begun with."""
    subject = f"run {folder.id} (key {header.key!r})"
    history = read_history(folder)
    stored = history.code[-1]
    afresh = command("prune", folder.id, "--store", folder.store_path)
    other_seed = options.get("seed") not in (None, folder.header.seed)
    arguments = changes.differing(stored, code, "arguments")
    if header.input_digest != folder.header.input_digest or other_seed or arguments:
        what = (
            "seed"
            if other_seed
            else f"input (the arguments of {arguments[0]})"
            if arguments
            else "input"
        )
        raise RunConflict(
            f"{subject} was started with different {what}. Give this one another key, go back to "
            f"the old input, or remove that run and start afresh: {afresh}"
        )
    edited = [*changes.edited_modules(stored), *changes.differing(stored, code, "fingerprints")]
    if history.completed:
        if edited:
            redo = next_step("retry", folder, code["origin"], from_step=history.plan.names[0])
            raise RunConflict(
                f"{subject} has completed, but the code or captured values of {edited[0]} have "
                f"changed since. Give this one another key, or redo it from a step: {redo}"
            )
        tell(f"{subject} has completed ({_counts(history)}); this is its stored result")
        return Run(folder, definitions, options.get("progress"))
    claim = claim_run(folder)
    if claim is None:
        with_what = "; the code has changed, but it runs what it began with" if edited else ""
        tell(f"joining {subject}, which is running ({_counts(history)}){with_what}")
        return Run(folder, definitions, options.get("progress"))
    with claim:
        status = folder.summary().status
        status = Status.INTERRUPTED if status == Status.RUNNING else status
        takeover = Takeover(folder, today, retry=status in (Status.FAILED, Status.CANCELLED))
        with_what = ", with the code as it has changed since" if edited else ""
        tell(f"continuing the {status} {subject} ({_counts(takeover.history)}){with_what}")
        return takeover.proceed(claim, options, code["origin"], definitions)


def _counts(history: History) -> str:
    steps = history.progress()
    if not steps:
        return "nothing done yet"
    fanouts = [step for step in steps if step["total"] > 1]
    step = (fanouts or steps)[-1] if history.completed else steps[-1]
    failed = f", {step['failed']:,} failed" if step["failed"] else ""
    return f"{step['name']}: {step['done']:,} of {step['total']:,} done{failed}"
