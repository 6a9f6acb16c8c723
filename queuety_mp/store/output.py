"""What a run's handlers printed, logged and warned, as JSON lines.

The waiting caller reads this file as it grows, so a flood costs neither side any memory.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from queuety_mp.store.folder import RunFolder
from queuety_mp.text import byte_size

LIMIT = 256_000_000


class OutputWriter:
    def __init__(self, folder: RunFolder) -> None:
        self._path = folder.output_path
        self._file: BinaryIO | None = None

    def write(self, entry: Mapping[str, Any]) -> None:
        # On a full disk the log reports the trouble; losing a print must not end the run.
        with contextlib.suppress(OSError):
            if self._file is None:
                self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115
                self._file.write(b"\n")  # ends a line that a kill cut short
            if self._file.tell() < LIMIT:
                self._file.write(_line(entry))
                if self._file.tell() >= LIMIT:
                    notice = f"output past {byte_size(LIMIT)} is neither shown nor kept"
                    self._file.write(_line({"notice": notice}))

    def close(self) -> None:
        if self._file:
            self._file.close()


def read_output(folder: RunFolder, start: int = 0) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield each whole entry from `start`, with the offset of its end."""
    with contextlib.suppress(FileNotFoundError), open(folder.output_path, "rb") as file:
        offset = file.seek(start)
        for line in file:
            if not line.endswith(b"\n"):
                return
            offset += len(line)
            try:
                entry = json.loads(line)
            except ValueError:
                continue
            yield entry, offset


def _line(entry: Mapping[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"
