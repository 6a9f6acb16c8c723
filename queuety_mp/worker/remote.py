"""A run's files as a worker on another machine gets them: by asking, once for each node."""

import os
import time
from collections.abc import Iterator, Sequence

from queuety_mp.codec.blobs import Blobs
from queuety_mp.records import Record, Value
from queuety_mp.results.entries import RunCodec
from queuety_mp.store.log import read_records
from queuety_mp.wire.messages import OpenRun, Wanted
from queuety_mp.worker.link import Link

LOG_SLICE = "log."  # followed by "<start>.<stop>"
_POLL_SECONDS = 0.002


def remote_codec(run: OpenRun, code: Sequence[Value], link: Link) -> RunCodec:
    directory = f"{run.folder}/files"
    slices: list[tuple[int, int]] = []

    def fetch(name: str) -> None:
        # The channel may be busy with other branches' orders, so the file's arrival is the reply.
        link.send(Wanted(run.run, name))
        while not os.path.exists(f"{directory}/{name}"):
            time.sleep(_POLL_SECONDS)

    def read_log(start: int, stop: int) -> Iterator[tuple[Record, int]]:
        first, last = next(((a, b) for a, b in slices if a <= start and stop <= b), (start, stop))
        if (first, last) not in slices:
            slices.append((first, last))
        with open(blobs.path(f"{LOG_SLICE}{first}.{last}"), "rb") as file:
            for record, offset in read_records(file, start - first, stop - first):
                yield record, offset + first

    blobs = Blobs(directory, fetch)
    return RunCodec(read_log, blobs, stored_code=code)
