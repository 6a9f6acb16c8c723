"""Live progress, drawn by the waiting caller from the run's summary."""

import os
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from queuety_mp.display import cursor
from queuety_mp.display.surroundings import in_notebook, on_terminal
from queuety_mp.records import Status
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.summary import Summary
from queuety_mp.text import clip, duration, printable

_QUIET_SECONDS = 0.5
_RATE_WINDOW = 15.0
_MOST_ROWS = 12


class Row(NamedTuple):
    name: str
    fraction: float
    counts: str
    pace: str
    failing: bool


class Screen(Protocol):
    interval: float

    def draw(self, rows: Sequence[Row]) -> None: ...
    def hide(self) -> None: ...
    def close(self, rows: Sequence[Row]) -> None: ...


def step_row(step: Mapping[str, Any], pace: str = "") -> Row:
    others = ("running", "retrying", "failed", "superseded")
    counts = [f"{step['done']:,}/{step['total']:,} done"]
    counts += [f"{step[name]:,} {name}" for name in others if step[name]]
    ended = step["done"] + step["failed"] + step["superseded"]
    fraction = ended / step["total"] if step["total"] else 0
    return Row(
        clip(printable(step["name"]), 40), fraction, ", ".join(counts), pace, step["failed"] > 0
    )


class Progress:
    """`wanted` of None shows it where someone can see it, and not for a very short run."""

    def __init__(self, folder: RunFolder, wanted: bool | None) -> None:
        self._folder = folder
        self._wanted = (in_notebook() or on_terminal()) if wanted is None else wanted
        self._screen: Screen | None = None
        self._due = time.monotonic() + _QUIET_SECONDS
        self._samples: deque[tuple[float, int]] = deque()
        self._sampled_step = ""
        self._shares_a_terminal = self._wanted and on_terminal()
        if self._shares_a_terminal:
            cursor.watch(self.hide)

    def update(self) -> None:
        if self._wanted and time.monotonic() >= self._due:
            summary = self._folder.summary()
            if summary.status == Status.RUNNING:
                self._screen = self._screen or _open_screen()
                self._screen.draw(self._rows(summary))
            self._due = time.monotonic() + (
                self._screen.interval if self._screen else _QUIET_SECONDS
            )

    def hide(self) -> None:
        """Make way for other output, until the next update."""
        if self._screen:
            self._screen.hide()

    def close(self) -> None:
        if self._shares_a_terminal:
            cursor.stop_watching(self.hide)
        if self._screen:
            self._screen.close(self._rows(self._folder.summary()))
            self._screen = None

    def _rows(self, summary: Summary) -> list[Row]:
        rows = [step_row(step) for step in summary.steps[-_MOST_ROWS:]]
        if rows and summary.status == Status.RUNNING:
            rows[-1] = rows[-1]._replace(pace=self._pace(summary.steps[-1], summary.updated))
        return rows

    def _pace(self, step: Mapping[str, Any], at: float) -> str:
        """From what this wait has seen, so a resumed run's saved count does not inflate it."""
        ended, samples = step["done"] + step["failed"], self._samples
        if step["name"] != self._sampled_step or (samples and ended < samples[-1][1]):
            self._sampled_step = step["name"]
            samples.clear()
        if not samples or ended != samples[-1][1]:
            samples.append((at, ended))
        while len(samples) > 8 and at - samples[0][0] > _RATE_WINDOW:
            samples.popleft()
        since, then = samples[0]
        if ended == then or at <= since:
            return ""
        rate = (ended - then) / (at - since)
        speed = (
            f"{rate:,.0f}/s"
            if rate >= 10
            else f"{rate:.1f}/s"
            if rate >= 1
            else f"{duration(1 / rate)} each"
        )
        return f"{speed}, {duration(max(1, round((step['total'] - ended) / rate)))} left"


def _open_screen() -> Screen:
    # Each is imported only now: rich alone takes longer to load than a short run does to finish.
    if in_notebook():
        from queuety_mp.display.notebook import NotebookScreen

        return NotebookScreen()
    if on_terminal() and os.environ.get("TERM") != "dumb":
        from queuety_mp.display.terminal import TerminalScreen

        return TerminalScreen()
    from queuety_mp.display.plain import PlainScreen

    return PlainScreen()
