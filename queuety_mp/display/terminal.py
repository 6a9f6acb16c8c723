"""Progress on a terminal."""

import sys
from collections.abc import Sequence

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from queuety_mp.display import cursor
from queuety_mp.display.progress import Row


class _CursorKeeper(Console):
    def show_cursor(self, show: bool = True) -> bool:
        """Never hide it: after a kill -9, nothing could bring it back."""
        return False


class TerminalScreen:
    interval = 0.1

    def __init__(self) -> None:
        self._console = _CursorKeeper(file=cursor.unwatched(sys.stderr), highlight=False)
        self._live: Live | None = None

    def draw(self, rows: Sequence[Row]) -> None:
        if cursor.mid_line:
            return
        if self._live is None:
            # A Live that is started again erases the lines above it, so each showing has its own.
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(self._table(rows), refresh=True)

    def hide(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def close(self, rows: Sequence[Row]) -> None:
        self.hide()
        if not cursor.mid_line:
            self._console.print(self._table(rows))

    def _table(self, rows: Sequence[Row]) -> Table:
        words = max((len(r.name) for r in rows), default=0) + max(
            (len(r.counts) + len(r.pace) for r in rows), default=0
        )
        width = max(4, min(24, (self._console.width - words - 4) // 4 * 4))
        table = Table.grid(padding=(0, 1))
        for _ in range(3):
            table.add_column(no_wrap=True)
        for row in rows:
            colour = "red" if row.failing else "green"
            bar = ProgressBar(1, row.fraction, width, complete_style=colour, finished_style=colour)
            table.add_row(
                Text(row.name, "bold"), bar, Text.assemble(row.counts, "  ", (row.pace, "dim"))
            )
        return table
