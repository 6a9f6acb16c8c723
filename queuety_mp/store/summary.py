"""A run's status and counts, so that looking at it needs no pass over its log.

The file is rewritten in place, which works on a full disk. It is only a cache of the log.
"""

import functools
import json
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from queuety_mp.records import Status

_BLOCK = 4096
_READS = 5


class Summary(NamedTuple):
    status: str = Status.INTERRUPTED
    reason: str = ""  # while it is running, only if it is being interrupted
    steps: Sequence[Mapping[str, Any]] = ()
    updated: float = 0.0
    owner: int = 0
    boot: str = ""
    written: int = 0  # bytes of the log handed to the kernel during that boot
    synced: int = 0  # bytes known to be on the disk, with the files that they name

    @property
    def certain(self) -> int:
        """How much of the log must be whole. A power cut may have taken the rest."""
        return self.written if self.boot and self.boot == boot_id() else self.synced


@functools.cache
def boot_id() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        return ""


def write_summary(fd: int, summary: Summary) -> None:
    body = json.dumps(summary._asdict()).encode()
    line = b"%08x %s\n" % (crc32(body), body)
    os.pwrite(fd, line + b" " * (-len(line) % _BLOCK), 0)


def read_summary(path: str) -> Summary:
    for _ in range(_READS):
        try:
            with open(path, "rb") as file:
                line = file.readline().rstrip()
        except FileNotFoundError:
            break
        checksum, body = line[:8], line[9:]
        if checksum == b"%08x" % crc32(body):
            return Summary(**json.loads(body))
        time.sleep(0.002)  # it was caught in the middle of a write
    return Summary()
