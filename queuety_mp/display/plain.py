"""Progress for a pipe or a log file: whole lines, now and then, and no control codes."""

import sys
from collections.abc import Sequence

from queuety_mp.display.progress import Row


def row_text(row: Row) -> str:
    return f"{row.name}: {row.counts}" + (f" ({row.pace})" if row.pace else "")


class PlainScreen:
    interval = 2.0

    def __init__(self) -> None:
        self._shown: dict[str, str] = {}

    def draw(self, rows: Sequence[Row]) -> None:
        for row in rows:
            if self._shown.get(row.name) != row.counts:
                self._shown[row.name] = row.counts
                print(row_text(row), file=sys.stderr, flush=True)

    def hide(self) -> None:
        pass

    def close(self, rows: Sequence[Row]) -> None:
        self.draw(rows)
