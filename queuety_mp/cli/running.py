"""The commands that start work: run, resume and retry."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from queuety_mp.api.builder import Workflow, definition_of
from queuety_mp.api.continuing import Continuation
from queuety_mp.api.origin import command, tell
from queuety_mp.api.reading import Reader
from queuety_mp.api.run import Run, find_folder
from queuety_mp.cli.common import EXIT_STATUS, describe_all, show_runs, store_option
from queuety_mp.cli.exporting import as_json
from queuety_mp.cli.inputs import build_state
from queuety_mp.cli.loading import load
from queuety_mp.cli.sparing import sparing_files
from queuety_mp.errors import DefinitionError, RunNotFound
from queuety_mp.records import Form, Status
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.root import Store
from queuety_mp.text import byte_size, clip, printable

F = TypeVar("F", bound=Callable[..., Any])
_SHOWN_ON_A_TERMINAL = 200


def _placement_options(function: F) -> F:
    for option in (
        store_option,
        click.option("--scheduler", metavar="ADDRESS", help="Run branches on this Dask cluster."),
        click.option("--detach", is_flag=True, help="Print the run's id and leave it running."),
        click.option("--workers", type=click.IntRange(1), metavar="N", help="At most N processes."),
    ):
        function = option(function)
    return function


def _continuing_options(function: F) -> F:
    for option in (
        click.option("--dry-run", is_flag=True, help="Say what is kept and what would run."),
        click.option("--workflow", "target", metavar="FILE.py[:NAME]", help="Run today's code."),
        click.argument("run_id", metavar="[ID]", required=False),
    ):
        function = option(function)
    return function


@click.command()
@click.argument("target", metavar="FILE.py:NAME|MODULE:NAME")
@click.option("--input", "input_path", metavar="FILE", help="The first state, as a JSON object.")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="JSON, or else text.")
@click.option("--items", metavar="KEY=FILE", multiple=True, help="A list: lines, .jsonl or .json.")
@click.option("--key", help="Name the run, so that this same command continues it.")
@_placement_options
def run(
    target: str,
    input_path: str | None,
    settings: tuple[str, ...],
    items: tuple[str, ...],
    **options: Any,
) -> None:
    """Run a workflow, and print its final state as JSON.

    \b
    Example:
      queuety-mp run index.py:flow --set site_id=42 --items pages=pages.txt
    """
    state = build_state(input_path, settings, items)
    flow = load(target)
    if not isinstance(flow, Workflow):
        raise DefinitionError(f"{target} is a {type(flow).__name__}, not a workflow")
    if definition_of(flow).is_map:
        raise DefinitionError(f"{target} calls map, which brings its own items: run it with python")
    _see_through(flow.dispatch(state, **options), options["detach"])


@click.command()
@_continuing_options
@_placement_options
def resume(run_id: str | None, target: str | None, dry_run: bool, **options: Any) -> None:
    """Continue an interrupted run. With no ID, the only one there is.

    \b
    Example:
      queuety-mp resume 7f3a9c
    """
    folder = _choose(run_id, options["store"], [Status.INTERRUPTED])
    _continue(folder, target, dry_run, options, retry=False)


@click.command()
@_continuing_options
@click.option("--from", "from_step", metavar="STEP", help="Redo this step and all after it.")
@click.option("--stored-code", is_flag=True, help="Run the stored code, though it has been edited.")
@_placement_options
def retry(
    run_id: str | None,
    target: str | None,
    dry_run: bool,
    from_step: str | None,
    stored_code: bool,
    **options: Any,
) -> None:
    """Rerun what a failed or cancelled run has left. With no ID, the only one there is.

    \b
    Example:
      queuety-mp retry 7f3a9c --workflow index.py:flow
    """
    statuses = [Status.FAILED, Status.CANCELLED, *([Status.COMPLETED] if from_step else [])]
    folder = _choose(run_id, options["store"], statuses)
    _continue(
        folder, target, dry_run, options, retry=True, from_step=from_step, stored_code=stored_code
    )


def _choose(run_id: str | None, store: str | None, statuses: list[Status]) -> RunFolder:
    if run_id is None:
        candidates = [run for run in describe_all(Store(store)) if _outlook(run) in statuses]
        kind = " or ".join(statuses)
        if not candidates:
            raise RunNotFound(f"there is no {kind} run in {Store(store).path}")
        if len(candidates) > 1:
            show_runs(candidates, err=True)
            raise RunNotFound(f"{len(candidates)} runs are {kind}: give the id of one")
        run_id = candidates[0]["id"]
    return find_folder(str(run_id), store)


def _outlook(run: dict[str, Any]) -> str:
    stopping = run["status"] == Status.RUNNING and run["reason"]
    return Status.INTERRUPTED if stopping else str(run["status"])


def _continue(
    folder: RunFolder, target: str | None, dry_run: bool, options: dict[str, Any], **how: Any
) -> None:
    reader = Reader(folder, None)
    first = reader.history().code[0]["origin"]
    today = None
    if target:
        reader.use_stored_path()
        with sparing_files(even_finished=dry_run):
            today = load(target, cwd=folder.header.cwd, argv=first["argv"])
        if target.endswith(".py") and first["call"] > 1 and not _is_plainly(today, folder):
            raise DefinitionError(
                f"run {folder.id} was not the first that its script started, so name its "
                f"workflow or its mapped function: --workflow {target}:NAME"
            )
    continuation = Continuation(folder.id, today, {**options, "store": folder.store_path}, **how)
    if dry_run:
        for line in continuation.preview():
            click.echo(printable(line))
        return
    _see_through(continuation.start(), options["detach"])
    if first["script"] and not first["by_command"]:
        tell(f"this does not run the rest of {first['script']}, which came after the run")


def _is_plainly(flow: Workflow, folder: RunFolder) -> bool:
    return flow.name == folder.header.name != "map"


def _see_through(started: Run, detach: bool) -> None:
    folder = started._folder
    if detach:
        click.echo(started.id)
        watch = command("status", started.id, "--store", folder.store_path, "--watch")
        tell(f"to follow it: {watch}")
        return
    with contextlib.redirect_stdout(sys.stderr):  # stdout is for the state alone
        status = started.wait()
    tell(started._explain())
    if status != Status.COMPLETED:
        raise click.exceptions.Exit(EXIT_STATUS.get(status, 1))
    started._reader.use_stored_path()
    click.echo(_state_in_brief(started) if sys.stdout.isatty() else as_json(started.state()))


def _state_in_brief(ended: Run) -> str:
    """A million results are of no use on a screen."""
    history, lines = ended._reader.history(), []
    steps = {visit.step.result_key: name for name, visit in history.visits.items()}
    for key, value in history.state.items():
        if value.form == Form.AGGREGATE and key in steps:
            where = ("--store", ended._folder.store_path, "--step", steps[key])
            shown = f"see {command('results', ended.id, *where)}"
        elif value.file:
            shown = f"({byte_size(value.size)})"
        else:
            shown = clip(as_json(ended._reader.codec.decode(value)), _SHOWN_ON_A_TERMINAL)
        lines.append(printable(f"{key}: {shown}"))
    return "\n".join(lines)
