"""Progress in a notebook: plain HTML, replaced in place, so it is saved with the file."""

from collections.abc import Sequence
from typing import Any

from IPython.display import display

from queuety_mp.display.plain import row_text
from queuety_mp.display.progress import Row
from queuety_mp.display.views import rows_html


class NotebookScreen:
    interval = 0.25

    def __init__(self) -> None:
        self._handle: Any = None

    def draw(self, rows: Sequence[Row]) -> None:
        forms = {"text/html": rows_html(rows), "text/plain": "\n".join(map(row_text, rows))}
        if self._handle is None:
            self._handle = display(forms, raw=True, display_id=True)
        else:
            self._handle.update(forms, raw=True)

    def hide(self) -> None:
        pass

    def close(self, rows: Sequence[Row]) -> None:
        self.draw(rows)
