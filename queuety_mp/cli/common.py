"""What the commands share."""

import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

import click

from queuety_mp.api.origin import tell
from queuety_mp.display.progress import step_row
from queuety_mp.errors import RunNotFound, StoreError
from queuety_mp.records import Status
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.root import Store
from queuety_mp.text import byte_size, clip, duration, printable

EXIT_STATUS = {Status.COMPLETED: 0, Status.FAILED: 1, Status.CANCELLED: 1, Status.INTERRUPTED: 130}
UNREADABLE = "unreadable"

store_option = click.option(
    "--store", metavar="DIR", help="Where runs are kept.  [default: $QUEUETY_MP_STORE or .queuety]"
)
id_argument = click.argument("run_id", metavar="ID")


def describe(folder: RunFolder) -> dict[str, Any]:
    header, summary = folder.header, folder.summary()
    return {
        "id": folder.id,
        "name": header.name,
        "status": str(summary.status),
        "key": header.key,
        "created": header.created,
        "updated": summary.updated or header.created,
        "bytes": folder.size(),
        "reason": summary.reason,
        "steps": list(summary.steps),
    }


def describe_all(store: Store) -> list[dict[str, Any]]:
    """Newest first. A run that cannot be read comes last, with why as its reason."""
    folders, unreadable = store.open().folders()
    runs = []
    for folder in folders:
        try:
            runs.append(describe(folder))
        except StoreError as error:
            unreadable[folder.id] = error
        except RunNotFound:
            continue
    blank = {"name": "", "status": UNREADABLE, "key": None, "created": 0, "updated": 0, "steps": ()}
    return runs + [
        {"id": run_id, **blank, "bytes": store.folder(run_id).size(), "reason": str(error)}
        for run_id, error in unreadable.items()
    ]


def existing_store(path: str | None) -> Store:
    store = Store(path)
    if not store.exists:
        if path:
            raise RunNotFound(f"there is no store at {store.path}")
        tell(f"there is no store at {store.path}: nothing has run here yet")
    return store


def show_runs(runs: Iterable[dict[str, Any]], *, err: bool = False) -> None:
    rows = [("ID", "NAME", "STATUS", "STARTED", "SIZE", "PROGRESS")]
    for run in runs:
        name = run["name"] + (f" [{run['key']}]" if run["key"] else "")
        age = (
            f"{duration(max(1, round(time.time() - run['created'])))} ago" if run["created"] else ""
        )
        rows.append(
            (
                run["id"],
                clip(printable(name), 40),
                run["status"],
                age,
                byte_size(run["bytes"]),
                _progress(run),
            )
        )
    stream, lines = sys.stderr if err else sys.stdout, columns(rows).split("\n")
    if stream.isatty():
        width = shutil.get_terminal_size().columns
        lines = [line if len(line) <= width else f"{line[: width - 3]}..." for line in lines]
    click.echo("\n".join(lines), err=err)


def _progress(run: dict[str, Any]) -> str:
    steps = run["steps"]
    if not steps:
        return ""
    widest = max(steps, key=lambda step: step["total"])
    row = step_row(widest if run["status"] == Status.COMPLETED else steps[-1])
    return f"{row.name}: {row.counts}"


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
