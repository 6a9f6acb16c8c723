"""A stored run, read from outside its supervisor."""

from collections.abc import Iterator

from queuety_mp.core.history import History, Visit
from queuety_mp.records import Record
from queuety_mp.results.index import is_branch_failure
from queuety_mp.store.folder import RunFolder


def catch_up(history: History, folder: RunFolder) -> History:
    for record, offset in folder.records(history.offset):
        history.apply(record, offset)
    return history


def read_history(folder: RunFolder) -> History:
    return catch_up(History(), folder)


def failure_records(folder: RunFolder, history: History, visit: Visit) -> Iterator[Record]:
    """A step's final failures. Nothing is unpickled."""
    if visit.items and visit.failed:
        records = folder.records(visit.failures_from, visit.settled_at or history.offset)
        yield from (record for record, _ in records if is_branch_failure(record))
    yield from visit.faults.values()
