"""A report's drawings: attempts by worker over time, and the spread of their durations."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator

from queuety_mp.display.tally import BINS_A_DECADE, Attempt
from queuety_mp.display.views import escape
from queuety_mp.text import duration

FATES = ("succeeded", "superseded", "stopped", "retried", "failed")  # later ones are drawn on top
_WIDTH = 880
_LEFT = 80
_LANE = 20
_MOST_LANES = 32
_MOST_DRAWN_SINGLY = 1500
_GAP_SECONDS = 5.0
_GAP_WIDTH = 14
_MOST_GAPS = 12


class Timeline:
    """Show it every attempt once, then `draw` them. Long pauses, as before a resume, are cut."""

    def __init__(self) -> None:
        self._count = 0
        self._lanes = 0
        self._active: list[list[float]] = []

    def measure(self, attempt: Attempt) -> None:
        record = attempt.record
        self._count += 1
        self._lanes = min(_MOST_LANES, max(self._lanes, record.worker + 1))
        began, ended, active = record.began, max(record.began, record.ended), self._active
        while active and began - active[-1][1] < _GAP_SECONDS:
            earlier = active.pop()
            began, ended = min(began, earlier[0]), max(ended, earlier[1])
        active.append([began, ended])
        if len(active) > _MOST_GAPS + 1:
            at = min(range(1, len(active)), key=lambda i: active[i][0] - active[i - 1][1])
            active[at - 1][1] = active.pop(at)[1]

    def draw(self, attempts: Iterable[Attempt]) -> str:
        if not self._count:
            return "<p>No branch has ended yet.</p>"
        seconds = sum(ended - began for began, ended in self._active)
        self._scale = (_WIDTH - _GAP_WIDTH * (len(self._active) - 1)) / max(seconds, 1e-6)
        self._lefts = [0.0]
        for began, ended in self._active:
            self._lefts.append(self._lefts[-1] + (ended - began) * self._scale + _GAP_WIDTH)
        bars = (
            self._singly(attempts) if self._count <= _MOST_DRAWN_SINGLY else self._binned(attempts)
        )
        height = self._lanes * _LANE
        parts = [*self._lane_names(), *bars, *self._axis(height)]
        box = f"{-_LEFT} 0 {_LEFT + _WIDTH + 30} {height + 24}"
        return f'<svg viewBox="{box}" role="img">{"".join(parts)}</svg>'

    def _x(self, moment: float) -> float:
        stretch = max(0, bisect_right(self._active, moment, key=lambda span: span[0]) - 1)
        return self._lefts[stretch] + (moment - self._active[stretch][0]) * self._scale

    def _place(self, attempt: Attempt) -> tuple[int, float, float]:
        record = attempt.record
        left = self._x(record.began)
        return record.worker % _MOST_LANES, left, max(self._x(record.ended), left + 1)

    def _singly(self, attempts: Iterable[Attempt]) -> Iterator[str]:
        for attempt in sorted(attempts, key=lambda each: FATES.index(each.fate)):
            took = duration(attempt.seconds_each)
            tip = f"{attempt.step}: {attempt.subject} {attempt.fate}, {took}"
            yield _bar(attempt.fate, *self._place(attempt), f"<title>{escape(tip)}</title>")

    def _binned(self, attempts: Iterable[Attempt]) -> Iterator[str]:
        painted = {(f, lane): bytearray(_WIDTH + 2) for f in FATES for lane in range(self._lanes)}
        for attempt in attempts:
            lane, left, right = self._place(attempt)
            painted[attempt.fate, lane][int(left) : int(right)] = b"\1" * (int(right) - int(left))
        for (fate, lane), pixels in painted.items():
            yield from (_bar(fate, lane, *run.span(), "") for run in re.finditer(b"\1+", pixels))

    def _lane_names(self) -> Iterator[str]:
        for lane in range(self._lanes):
            yield f'<text x="-8" y="{lane * _LANE + 13}" text-anchor="end">worker {lane}</text>'

    def _axis(self, height: int) -> Iterator[str]:
        for left in self._lefts[1:-1]:
            x = left - _GAP_WIDTH / 2
            yield f'<line class="gap" x1="{x:.0f}" x2="{x:.0f}" y1="0" y2="{height}"/>'
        for x in range(0, _WIDTH + 1, _WIDTH // 5):
            stretch = max(0, min(bisect_left(self._lefts, x), len(self._active)) - 1)
            since = (
                self._active[stretch][0]
                - self._active[0][0]
                + (x - self._lefts[stretch]) / self._scale
            )
            shown = duration(since) if x else 0
            yield f'<text x="{x}" y="{height + 16}" text-anchor="middle">{shown}</text>'


def _bar(fate: str, lane: int, left: float, right: float, inner: str) -> str:
    width = right - left - (0.6 if right - left > 3 else 0)
    box = f'x="{left:.1f}" y="{lane * _LANE + 1}" width="{width:.1f}" height="{_LANE - 3}"'
    return f'<rect class="{fate}" {box}>{inner}</rect>'


def histogram(durations: Counter[int]) -> str:
    first = min(durations) // BINS_A_DECADE * BINS_A_DECADE
    last = (max(durations) // BINS_A_DECADE + 1) * BINS_A_DECADE
    width, tallest, parts = 400 / (last - first), max(durations.values()), []
    for step in range(first, last + 1):
        x, low = (step - first) * width, 10 ** (step / BINS_A_DECADE)
        if count := durations[step]:
            height = max(2, 100 * count / tallest)
            tip = f"{count:,} from {duration(low)} to {duration(low * 10 ** (1 / BINS_A_DECADE))}"
            parts.append(
                f'<rect class="spread" x="{x:.1f}" y="{115 - height:.1f}" width="{width - 1:.1f}" '
                f'height="{height:.1f}"><title>{tip}</title></rect>'
            )
            if count == tallest:
                parts.append(
                    f'<text x="{x + width / 2:.0f}" y="11" text-anchor="middle">{count:,}</text>'
                )
        if step % BINS_A_DECADE == 0:
            parts.append(f'<text x="{x:.0f}" y="131" text-anchor="middle">{duration(low)}</text>')
    axis = '<line class="axis" x1="0" x2="400" y1="115" y2="115"/>'
    return f'<svg viewBox="-25 0 450 137" role="img">{axis}{"".join(parts)}</svg>'
