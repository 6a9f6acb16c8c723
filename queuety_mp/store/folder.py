"""One run's directory, as any process may read it."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from queuety_mp.errors import RunNotFound, StoreError, writing_to
from queuety_mp.records import Record, Status
from queuety_mp.store import lock
from queuety_mp.store.log import read_records
from queuety_mp.store.summary import Summary, read_summary

FORMAT = 1


class Header(NamedTuple):
    """What is fixed when a run is made."""

    name: str
    created: float
    seed: int
    cwd: str
    key: str | None = None
    input_digests: Mapping[str, str] = {}
    temporary: bool = False  # its caller deletes it if it ends well
    format: int = FORMAT


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.id = os.path.basename(path)
        self.store_path = os.path.dirname(os.path.dirname(path))
        self.header_path = f"{path}/run.json"
        self.log_path = f"{path}/log"
        self.summary_path = f"{path}/summary"
        self.output_path = f"{path}/output"
        self.files_path = f"{path}/files"
        self.lock_path = f"{path}/lock"
        self.cancel_path = f"{path}/cancel"

    @functools.cached_property
    def header(self) -> Header:
        try:
            with open(self.header_path, "rb") as file:
                fields = json.load(file)
            if fields["format"] > FORMAT:
                raise StoreError(
                    f"run {self.id} is stored in format {fields['format']}, and this queuety-mp "
                    f"reads up to {FORMAT}. Upgrade queuety-mp to open it."
                )
            return Header(**fields)
        except (OSError, ValueError, KeyError, TypeError):
            raise self.damaged("run.json cannot be read") from None

    def require_readable(self) -> Header:
        """Raises for a run that is of a newer format, or has lost its header."""
        return self.header

    def write_header(self, header: Header) -> None:
        with open(self.header_path, "w") as file:
            json.dump(header._asdict(), file)

    def damaged(self, how: str) -> Exception:
        if not os.path.isdir(self.path):
            return RunNotFound(f"run {self.id} has been removed from {self.store_path}")
        return StoreError(f"run {self.id} is damaged: {how}, in {self.path}. Other runs are safe.")

    @property
    def is_live(self) -> bool:
        return lock.is_held(self.lock_path)

    def acquire(self) -> int | None:
        """A descriptor that holds the run's lock, or None if it is live."""
        with writing_to(self.store_path):
            try:
                return lock.acquire(self.lock_path)
            except FileNotFoundError:
                raise self.damaged("its directory is missing") from None

    @contextlib.contextmanager
    def being_read(self) -> Iterator[None]:
        """Keeps the run from being removed, though it may have ended."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(FileNotFoundError):  # reading will say that it is gone
                stack.enter_context(lock.shared(self.header_path))
            yield

    @property
    def has_readers(self) -> bool:
        return lock.is_held(self.header_path, even_shared=True)

    def summary(self) -> Summary:
        """The stored summary, with the status corrected for an owner that died."""
        summary = read_summary(self.summary_path)
        if summary.status == Status.RUNNING:
            if self.is_live:
                return summary
            summary = read_summary(self.summary_path)  # it may have ended in between
        if summary.status == Status.RUNNING or self._lost_its_end(summary):
            steps = [{**step, "running": 0} for step in summary.steps]
            return summary._replace(status=Status.INTERRUPTED, steps=steps)
        return summary

    def records(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[Record, int]]:
        """Each record with the offset of its end. What a crash tore off the end is left out."""
        self.require_readable()
        certain = read_summary(self.summary_path).certain if stop is None else stop
        reached = start
        with contextlib.suppress(FileNotFoundError), open(self.log_path, "rb") as file:
            for record, offset in read_records(file, start, stop):
                if offset > certain and self._has_short_file(record):
                    break
                reached = offset
                yield record, offset
        if reached < max(certain, 1):
            raise self.damaged(f"its log is cut short or corrupt at byte {reached:,}")

    def size(self) -> int:
        total = 0
        for directory in (self.path, self.files_path):
            with contextlib.suppress(FileNotFoundError), os.scandir(directory) as entries:
                total += sum(entry.stat().st_size for entry in entries if entry.is_file())
        return total

    def _lost_its_end(self, summary: Summary) -> bool:
        if summary.certain >= summary.written:
            return False
        offsets = (offset for _, offset in self.records(summary.certain))
        return max(offsets, default=0) < summary.written

    def _has_short_file(self, record: Record) -> bool:
        for name, size in record.note.get("files", {}).items():
            # One that is missing was replaced by a later step.
            with contextlib.suppress(FileNotFoundError):
                if os.stat(f"{self.files_path}/{name}").st_size < size:
                    return True
        return False
