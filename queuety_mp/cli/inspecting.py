"""The commands that look at runs. Only `results` unpickles anything."""

import contextlib
import json
import logging
import sys
import textwrap
import time
from collections.abc import Mapping
from typing import Any

import click

from queuety_mp.api.launch import mention_if_large
from queuety_mp.api.origin import tell
from queuety_mp.api.run import find_folder, get_run
from queuety_mp.cli import exporting
from queuety_mp.cli.common import (
    EXIT_STATUS,
    UNREADABLE,
    columns,
    describe,
    describe_all,
    existing_store,
    id_argument,
    show_runs,
    store_option,
)
from queuety_mp.display.progress import Progress, step_row
from queuety_mp.display.views import failures_by_step
from queuety_mp.errors import DefinitionError
from queuety_mp.records import Status
from queuety_mp.results.causes import message_of, subject_of
from queuety_mp.store.output import read_output
from queuety_mp.text import byte_size, counted, duration, printable

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_WATCH_POLL = 0.1


@click.command("list")
@_json_option
@store_option
def list_command(as_json: bool, store: str | None) -> None:
    """List the stored runs, newest first.

    \b
    Example:
      queuety-mp list --json
    """
    found = existing_store(store)
    runs = describe_all(found)
    if as_json:
        click.echo(json.dumps(runs))
    elif runs:
        show_runs(runs)
    elif found.exists:
        tell(f"there are no runs in {found.path}")
    for run in runs:
        if run["status"] == UNREADABLE:
            tell(run["reason"])
    mention_if_large(found, sum(run["bytes"] for run in runs))


@click.command()
@id_argument
@_json_option
@click.option("--watch", is_flag=True, help="Show progress until it ends, and exit as it did.")
@store_option
def status(run_id: str, as_json: bool, watch: bool, store: str | None) -> None:
    """Show a run's status, and the counts of its steps.

    \b
    Example:
      queuety-mp status 7f3a9c --watch
    """
    run = get_run(run_id, store=store)
    if watch:
        try:
            with contextlib.closing(Progress(run._folder, True)) as progress:
                while run.status == Status.RUNNING:
                    progress.update()
                    time.sleep(_WATCH_POLL)
        except KeyboardInterrupt:
            tell(f"run {run.id} goes on. To stop it, use `cancel`.")
            raise
    facts = describe(run._folder)
    click.echo(json.dumps(facts) if as_json else _status_text(facts))
    if not as_json and facts["status"] not in (Status.RUNNING, Status.COMPLETED):
        click.echo(printable(run._explain(), multiline=True))
    if watch:
        raise click.exceptions.Exit(EXIT_STATUS.get(facts["status"], 1))


def _status_text(run: Mapping[str, Any]) -> str:
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run["created"]))
    active = duration(max(0, run["updated"] - run["created"]))
    key = f" (key {run['key']!r})" if run["key"] else ""
    lines = [
        printable(f"run {run['id']} of {run['name']!r}{key}: {run['status']}"),
        f"started {started}, last active after {active}; {byte_size(run['bytes'])} stored",
    ]
    rows = [(f"  {row.name}", row.counts) for row in map(step_row, run["steps"])]
    return "\n".join([*lines, columns(rows)] if rows else lines)


@click.command()
@id_argument
@click.option("--step", help="Which for-each.  [default: the latest]")
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "csv"]), default="jsonl", show_default=True
)
@store_option
def results(run_id: str, step: str | None, form: str, store: str | None) -> None:
    """Print a for-each's results, following it while it runs.

    \b
    Example:
      queuety-mp results 7f3a9c --format csv > results.csv
    """
    run = get_run(run_id, store=store)
    run._stay_quiet()
    run._reader.use_stored_path()
    write = exporting.write_csv if form == "csv" else exporting.write_json_lines
    try:
        write(run.results(step))
    except (ImportError, AttributeError) as error:
        raise DefinitionError(
            f"the results of run {run.id} need code that is gone: {error}"
        ) from None


@click.command()
@id_argument
@store_option
def failures(run_id: str, store: str | None) -> None:
    """Show a run's failures, grouped by cause, with their items and tracebacks.

    \b
    Example:
      queuety-mp failures 7f3a9c
    """
    folder = find_folder(run_id, store)
    groups = failures_by_step(folder)
    if not groups:
        tell(f"run {folder.id} has no failures")
    for step, group in groups:
        click.echo(
            f"{counted(group.size, 'failure')} in step {printable(repr(step))}: {group.cause}"
        )
        for record in group.examples:
            differs = message_of(record) != message_of(group.examples[0])
            message = f": {message_of(record)}" if differs else ""
            click.echo(f"  {subject_of(record)}, {counted(record.attempt, 'attempt')}{message}")
        if more := group.size - len(group.examples):
            click.echo(f"  and {more:,} more")
        if traceback := group.examples[0].note.get("traceback"):
            click.echo(
                "\n" + textwrap.indent(printable(traceback.rstrip(), multiline=True), "    ")
            )
        click.echo()


@click.command()
@id_argument
@store_option
def logs(run_id: str, store: str | None) -> None:
    """Print what a run's handlers printed, logged and warned.

    \b
    Example:
      queuety-mp logs 7f3a9c | grep WARNING
    """
    on_terminal = sys.stdout.isatty()
    for entry, _ in read_output(find_folder(run_id, store)):
        text = _log_text(entry)
        sys.stdout.write(printable(text, multiline=True) if on_terminal else text)


_LOG_FORMAT = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")


def _log_text(entry: Mapping[str, Any]) -> str:
    if "log" in entry:
        return _LOG_FORMAT.format(logging.makeLogRecord(entry["log"])) + "\n"
    if warning := entry.get("warning"):
        category = warning["categories"][0][1]
        return f"{warning['filename']}:{warning['lineno']}: {category}: {warning['message']}\n"
    return str(entry["text"]) if "text" in entry else f"queuety-mp: {entry['notice']}\n"


@click.command()
@id_argument
@click.option(
    "-o", "--output", metavar="FILE", help="Where to write it; - is stdout.  [default: ID.html]"
)
@store_option
def report(run_id: str, output: str | None, store: str | None) -> None:
    """Write one offline page: a timeline by worker, durations, retries and failures.

    \b
    Example:
      queuety-mp report 7f3a9c -o run.html
    """
    from queuety_mp.display.report import report_html

    folder = find_folder(run_id, store)
    page, path = report_html(folder), output or f"{folder.id}.html"
    try:
        with click.open_file(path, "w", encoding="utf-8") as file:
            file.write(page)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DefinitionError(f"cannot write {path}: {error.strerror}") from None
    if path != "-":
        tell(f"wrote {path}")
