"""Gives a run that this process has locked and prepared to whatever will drive it."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from queuety_mp.api import ownership
from queuety_mp.api.origin import tell
from queuety_mp.api.parting import remember
from queuety_mp.api.run import Run
from queuety_mp.codec.definitions import Definitions
from queuety_mp.errors import DefinitionError
from queuety_mp.records import Record, Status
from queuety_mp.store import lock
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.writer import RunWriter


class Claim:
    """A run's lock, which is let go unless it is handed over."""

    def __init__(self, held: int) -> None:
        self._held: int | None = held

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        if self._held is not None:
            lock.release(self.give_up())

    def give_up(self) -> int:
        held, self._held = self._held, None
        assert held is not None
        return held


def check_placement(options: Mapping[str, Any]) -> None:
    for other in ("detach", "scheduler"):
        if options.get("inline") and options.get(other):
            raise DefinitionError(
                f"inline=True runs in this process, so it cannot go with {other}="
            )


def amend(folder: RunFolder, offset: int, records: list[Record]) -> None:
    """Append to a claimed run's log, and mark the run as running."""
    with contextlib.closing(RunWriter(folder, offset)) as writer:
        # First, so that no kill leaves an ended status on a log that has gone on.
        writer.summarize(status=Status.RUNNING, reason="")
        for record in records:
            writer.append(record)
        writer.flush()
        writer.summarize()
    with contextlib.suppress(FileNotFoundError):
        os.unlink(folder.cancel_path)


def hand_over(
    folder: RunFolder,
    claim: Claim,
    path: list[str],
    options: Mapping[str, Any],
    definitions: Definitions | None,
    live_code: object = None,
) -> Run:
    cwd = folder.header.cwd
    if not os.path.isdir(cwd):
        tell(f"run {folder.id} began in {cwd}, which is gone; it goes on in {os.getcwd()}")
        cwd = os.getcwd()
    run = Run(folder, definitions, options.get("progress"))
    order = ownership.order_for(folder, cwd, path, options)
    driver: ownership.Driver
    if options.get("inline"):
        driver = ownership.Inline(order, claim.give_up(), run._reader.codec, live_code)
    else:
        driver = ownership.Supervised(order, claim.give_up())
    run._driver = driver
    if not order.detach:
        remember(run)
    return run
