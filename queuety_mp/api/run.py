"""The handle of a run, which any process may hold."""

import contextlib
import os
import time
from collections.abc import Generator, Iterator
from typing import Any

from queuety_mp.api import ownership, parting
from queuety_mp.api.endings import error_for, explain
from queuety_mp.api.reading import Reader
from queuety_mp.api.relay import Relay
from queuety_mp.api.waiting import Watch
from queuety_mp.codec.definitions import Definitions
from queuety_mp.errors import DefinitionError, WaitTimeout, writing_to
from queuety_mp.records import Kind, Status
from queuety_mp.results.entries import Entry
from queuety_mp.results.index import is_branch_failure
from queuety_mp.store import lock
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.root import Store, StorePath
from queuety_mp.store.summary import Summary
from queuety_mp.store.writer import RunWriter

_AWAIT_POLL = 0.01


class Run:
    def __init__(
        self,
        folder: RunFolder,
        definitions: Definitions | None = None,
        progress: bool | None = None,
    ) -> None:
        self._folder = folder
        self._reader = Reader(folder, definitions)
        self._relay = Relay(folder)
        self._progress = progress
        self._driver: ownership.Driver | None = None

    @property
    def id(self) -> str:
        return self._folder.id

    @property
    def name(self) -> str:
        """The workflow's name."""
        return self._folder.header.name

    @property
    def status(self) -> Status:
        return Status(self._summary().status)

    def wait(self, timeout: float | None = None) -> Status:
        """Wait until the run ends or `timeout` seconds pass, and return its status."""
        with self._watch() as watch:
            watch.until_ended(timeout)
        return self.status

    def result(self, timeout: float | None = None) -> dict[str, Any]:
        """Wait for the final state. Raises if the run failed, was cancelled or was interrupted."""
        if self.wait(timeout) == Status.RUNNING and timeout is not None:
            raise WaitTimeout(f"run {self.id} is still running after {timeout} s")
        self._raise_unless_completed()
        return self._reader.state()

    def __await__(self) -> Generator[Any, None, dict[str, Any]]:
        import asyncio

        with self._watch() as watch:
            while not watch.pause(0):
                yield from asyncio.sleep(_AWAIT_POLL).__await__()
        return self.result()

    def state(self) -> dict[str, Any]:
        """The last checkpointed state, whatever the status."""
        return self._reader.state()

    def results(self, step: str | None = None) -> Iterator[Entry]:
        """A for-each's successes: as they finish while it runs, and otherwise by index."""
        self._reader.check_step(step, fanout=True)
        return self._entries(step, failures=False)

    def failures(self, step: str | None = None) -> Iterator[Entry]:
        """A for-each's final failures, then those of the step that ended the run."""
        self._reader.check_step(step, fanout=False)
        return self._failures(step)

    def cancel(self) -> None:
        """Stop the run and wait until it has stopped. One that has failed or completed stays so."""
        folder = self._folder
        while (status := self.status) in (Status.RUNNING, Status.INTERRUPTED):
            with writing_to(folder.store_path):
                if status == Status.INTERRUPTED and (held := folder.acquire()):
                    try:
                        self._mark_cancelled()
                    finally:
                        lock.release(held)
                else:
                    open(folder.cancel_path, "w").close()
                    time.sleep(_AWAIT_POLL)
        if driver := ownership.owned.get(folder.path):
            driver.wait(1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other._folder.path == self._folder.path

    def __hash__(self) -> int:
        return hash(self._folder.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (RunFolder(self._folder.path),)

    def __repr__(self) -> str:
        from queuety_mp.display.views import run_text

        return run_text(self._folder)

    def _repr_html_(self) -> str:
        from queuety_mp.display.views import run_html

        return run_html(self._folder)

    def _watch(self) -> Watch:
        return Watch(self._folder, self._relay, self._progress, self._explain)

    def _stay_quiet(self) -> None:
        """Show neither progress nor handlers' output, because stdout is for data."""
        self._progress = False
        self._relay.muted = True

    def _summary(self) -> Summary:
        self._folder.require_readable()
        summary = self._folder.summary()
        if summary.status != Status.RUNNING:
            parting.seen(self._folder)
        if not (summary.updated or os.path.isdir(self._folder.path)):
            raise self._folder.damaged("its directory is missing")
        return summary

    def _trouble(self) -> str:
        return self._driver.trouble if self._driver else ""

    def _explain(self) -> str:
        summary = self._summary()
        if summary.status == Status.COMPLETED:
            return f"run {self.id} has completed"
        return explain(self._folder, self._reader.history(), summary, self._trouble())

    def _raise_unless_completed(self) -> None:
        while (summary := self._summary()).status == Status.RUNNING:
            self.wait()  # another process has taken it up again
        if summary.status != Status.COMPLETED:
            raise error_for(self._reader, summary, self._trouble())

    def _mark_cancelled(self) -> None:
        history = self._reader.history()
        with contextlib.closing(RunWriter(self._folder, history.offset)) as writer:
            status = Status.COMPLETED if history.completed else Status.CANCELLED
            writer.summarize(status=status, reason="", steps=history.progress())

    def _entries(self, step: str | None, *, failures: bool) -> Iterator[Entry]:
        reader = self._reader
        with self._watch() as watch:
            visit = reader.reach(step, watch.pause)
            if visit is None:
                return
            outcomes = reader.outcomes(visit)
            if visit.settled_at or not self._folder.is_live:
                reader.history()
                index = reader.outcomes(visit).scan()
                records = iter(index.failures if failures else index.successes)
            else:
                start = visit.failures_from if failures else visit.first
                records = (record for record, _, _ in reader.follow(start, watch.pause))
            for record in records:
                if failures and is_branch_failure(record):
                    yield outcomes.failure(record)
                elif not failures and record.kind == Kind.OUTPUTS:
                    yield from outcomes.results(record)
                watch.refresh()

    def _failures(self, step: str | None) -> Iterator[Entry]:
        yield from self._entries(step, failures=True)
        if self.status != Status.RUNNING:
            visit = self._reader.history().visit
            if visit and step in (None, visit.step.name):
                yield from self._reader.failures(visit, visit.faults.values())


def find_folder(run_id: str, store: StorePath) -> RunFolder:
    if not isinstance(run_id, str):
        raise DefinitionError(f"a run's id is a string, such as run.id, not {run_id!r}")
    folder = Store(store).open().find(run_id)
    folder.require_readable()
    return folder


def get_run(id: str, *, store: StorePath = None) -> Run:
    """The stored run with that id, or with an id that begins so."""
    return Run(find_folder(id, store))


def list_runs(*, store: StorePath = None) -> list[Run]:
    """Every stored run, newest first. One that cannot be read is named in a warning."""
    import warnings

    parting.discard_abandoned()
    folders, unreadable = Store(store).open().folders()
    for error in unreadable.values():
        warnings.warn(str(error), stacklevel=2)
    return [Run(folder) for folder in folders]
