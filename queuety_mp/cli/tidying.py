"""The commands that stop and remove runs."""

import re
import sys
import time

import click

from queuety_mp.api.origin import tell
from queuety_mp.api.run import get_run
from queuety_mp.cli.common import (
    UNREADABLE,
    describe_all,
    existing_store,
    id_argument,
    show_runs,
    store_option,
)
from queuety_mp.errors import DefinitionError, writing_to
from queuety_mp.records import Status
from queuety_mp.text import byte_size, counted

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PRUNABLE = [*(str(status) for status in Status if status != Status.RUNNING), UNREADABLE]


@click.command()
@id_argument
@store_option
def cancel(run_id: str, store: str | None) -> None:
    """Stop a run, keeping what it has finished.

    \b
    Example:
      queuety-mp cancel 7f3a9c
    """
    run = get_run(run_id, store=store)
    run.cancel()
    status = run.status
    tell(run._explain() if status == Status.CANCELLED else f"run {run.id} had already {status}")


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--older-than", metavar="AGE", help="Last active this long ago: 30m, 12h, 7d, 2w.")
@click.option(
    "--status",
    "statuses",
    type=click.Choice(_PRUNABLE),
    multiple=True,
    help="May be repeated.  [default: completed, or any if IDs are given]",
)
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@store_option
def prune(
    ids: tuple[str, ...],
    older_than: str | None,
    statuses: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    store: str | None,
) -> None:
    """Remove stored runs. A live one is never removed.

    \b
    Example:
      queuety-mp prune --older-than 7d --status completed --status failed
    """
    before = time.time() - _age(older_than) if older_than is not None else float("inf")
    found = existing_store(store)
    named = {found.find(prefix).id for prefix in ids}
    wanted = statuses or (_PRUNABLE if ids else [Status.COMPLETED])
    listed = time.time()  # a run may be retried while the question waits
    doomed = [
        run
        for run in describe_all(found)
        if run["status"] in wanted and run["updated"] <= before and (not ids or run["id"] in named)
    ]
    if not doomed:
        tell(
            "no run is to be removed"
            + (
                ": a live one must be cancelled first"
                if ids and not statuses and not older_than
                else ""
            )
        )
        return
    show_runs(doomed)
    amount = f"{counted(len(doomed), 'run')} ({byte_size(sum(run['bytes'] for run in doomed))})"
    if dry_run:
        tell(f"would remove {amount}")
    elif yes or _confirmed(f"Remove {amount}?"):
        with writing_to(found.path):
            removed = sum(found.delete(found.folder(run["id"]), listed) for run in doomed)
        spared = f"; {len(doomed) - removed} in use, or used since, kept" * (removed < len(doomed))
        tell(f"removed {counted(removed, 'run')}{spared}")


def _confirmed(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        click.echo(err=True)
        raise DefinitionError("nothing was removed, because nobody answered: pass --yes") from None


def _age(text: str) -> float:
    if not (age := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhdw])", text.strip())):
        raise DefinitionError(f"--older-than takes an age such as 30m, 12h or 7d, not {text!r}")
    return float(age[1]) * _SECONDS[age[2]]
