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
    if other := _other_input(folder.header, header, options) + [
        f"the arguments of {name}" for name in changes.differing(stored, code, "arguments")
    ]:
        raise RunConflict(
            f"{subject} was started with different input ({other[0]}). Give this one another "
            f"key, go back to the old input, or remove that run and start afresh: {afresh}"
        )
    values = changes.differing(stored, code, "captured")
    edited = [*changes.edited_modules(stored), *changes.differing(stored, code, "fingerprints")]
    if history.completed and edited:
        redo = next_step("retry", folder, code["origin"], from_step=history.plan.names[0])
        raise RunConflict(
            f"{subject} has completed, but the code or captured values of "
            f"{[*values, *edited][0]} have changed since. Give this one another key, or:\n"
            f"  Read the stored result:  qmp.get_run({folder.id!r})\n"
            f"  Remove it, to run anew:  {afresh}\n"
            f"  Redo it from a step:     {redo}"
        )
    # An owner that died between logging the end and announcing it has left that to do.
    if history.completed and folder.summary().status == Status.COMPLETED:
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


def _other_input(stored: Header, today: Header, options: Mapping[str, Any]) -> list[str]:
    before, now = stored.input_digests, today.input_digests
    other = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    return other + ["the seed"] * (options.get("seed") not in (None, stored.seed))


def _counts(history: History) -> str:
    steps = history.progress()
    if not steps:
        return "nothing done yet"
    fanouts = [step for step in steps if step["total"] > 1]
    step = (fanouts or steps)[-1] if history.completed else steps[-1]
    if not step["total"]:
        return f"at step {step['name']}"
    failed = f", {step['failed']:,} failed" if step["failed"] else ""
    return f"{step['name']}: {step['done']:,} of {step['total']:,} done{failed}"
