"""One self-contained page about a run. It has no script, and fetches nothing."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

from queuety_mp.core.history import History
from queuety_mp.display.tally import StepTally, attempts
from queuety_mp.display.timeline import FATES, Timeline, histogram
from queuety_mp.display.views import BAD, GOOD, escape, failures_by_step, table_html
from queuety_mp.results.causes import subject_of
from queuety_mp.results.reader import read_history
from queuety_mp.store.folder import RunFolder
from queuety_mp.text import clip, counted, duration

_MOST_SHOWN = 20
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = f"""
:root {{ color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }}
body {{ max-width: 1000px; margin: 2em auto; padding: 0 1em }}
h1 {{ margin-bottom: 0; overflow-wrap: anywhere }} h2 {{ margin-top: 1.6em }}
table {{ border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }}
th, td {{ padding: .25em 1em .25em 0; border-bottom: 1px solid #8883 }}
td, summary {{ overflow-wrap: break-word }}
pre {{ background: #8882; padding: .8em; overflow-x: auto; font-size: 13px }}
svg {{ width: 100%; font-size: 12px }} text {{ fill: currentColor; opacity: .75 }}
line {{ stroke: #888 }} .gap {{ stroke-dasharray: 3 }} .note {{ opacity: .7 }}
.pair {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(340px, 1fr)); gap: 2em }}
.succeeded, .completed {{ color: {GOOD} }} .failed {{ color: {BAD} }} .retried {{ color: #e09f1f }}
.superseded {{ color: #8a8fa3 }} .stopped {{ color: #9467bd }} .spread {{ color: #4c84c4 }}
rect {{ fill: currentColor }} details {{ margin: .6em 0 }} summary {{ cursor: pointer }}
"""


def report_html(folder: RunFolder) -> str:
    history, timeline = read_history(folder), Timeline()
    tallies: dict[str, StepTally] = defaultdict(StepTally)
    for attempt in attempts(folder, history.offset):
        tallies[attempt.step].add(attempt)
        timeline.measure(attempt)
    legend = " ".join(f'<span class="{fate}">■</span> {fate} &nbsp;' for fate in FATES)
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{escape(folder.header.name)}: run {folder.id}</title><style>{_STYLE}</style>",
        _heading(folder),
        _steps(history, tallies),
        *_failures(folder),
        "<h2>Timeline</h2>",
        timeline.draw(attempts(folder, history.offset)),
        f'<p>{legend} <span class="note">A dashed line marks a pause that is left out.</span></p>',
        *_durations(tallies),
        *_retries(tallies),
    ]
    return "\n".join(parts) + "\n"


def _heading(folder: RunFolder) -> str:
    header, summary = folder.header, folder.summary()
    started = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(header.created))
    reason = f" ({escape(summary.reason)})" if summary.reason else ""
    return (
        f"<h1>{escape(header.name)}</h1><p>Run <code>{folder.id}</code>: "
        f'<b class="{summary.status}">{summary.status}</b>{reason}. Started {started}, '
        f"last active after {duration(max(0, summary.updated - header.created))}.</p>"
    )


def _steps(history: History, tallies: Mapping[str, StepTally]) -> str:
    rows = []
    for step in history.progress():
        tally = tallies.get(step["name"]) or StepTally()
        counts = [
            step["total"],
            step["done"],
            step["failed"],
            step["superseded"],
            tally.fates["retried"],
        ]
        rows.append(
            (
                escape(step["name"]),
                step["kind"],
                *(f"{n:,}" for n in counts),
                duration(tally.seconds),
            )
        )
    heading = (
        "Step",
        "Kind",
        "Branches",
        "Done",
        "Failed",
        "Superseded",
        "Retries",
        "Time in handlers",
    )
    return table_html(rows, heading)


def _failures(folder: RunFolder) -> Iterator[str]:
    groups = failures_by_step(folder)
    if groups:
        yield "<h2>Failures</h2>"
    for position, (step, group) in enumerate(groups[:_MOST_SHOWN]):
        more = group.size - len(group.examples)
        subjects = ", ".join(map(subject_of, group.examples)) + (
            f" and {more:,} more" if more else ""
        )
        traceback = clip(group.examples[0].note.get("traceback", ""), 5000)
        yield (
            f"<details{' open' if position == 0 else ''}>"
            f"<summary><b>{counted(group.size, 'failure')}</b>"
            f" in {escape(step)}: {escape(group.cause)}</summary><p>{escape(subjects)}</p>"
            + (f"<pre>{escape(traceback, multiline=True)}</pre>" if traceback else "")
            + "</details>"
        )
    if len(groups) > _MOST_SHOWN:
        yield f"<p>And {counted(len(groups) - _MOST_SHOWN, 'other cause')}.</p>"


def _durations(tallies: Mapping[str, StepTally]) -> Iterator[str]:
    several = [(name, tally) for name, tally in tallies.items() if tally.fates.total() > 1]
    if several:
        yield "<h2>Durations</h2>"
        yield '<p class="note">Quick items run in batches, and share their batch\'s mean.</p>'
    for name, tally in several[:_MOST_SHOWN]:
        rows = ((escape(subject), duration(each), fate) for each, subject, fate in tally.slowest)
        slowest = table_html(rows, ("Slowest", "Time", "Outcome"))
        yield f"<h3>{escape(name)}</h3>"
        yield f'<div class="pair">{histogram(tally.durations)}{slowest}</div>'


def _retries(tallies: Mapping[str, StepTally]) -> Iterator[str]:
    rows = [
        (escape(name), escape(cause), f"{count:,}")
        for name, tally in tallies.items()
        for cause, count in tally.retry_causes.most_common(_MOST_SHOWN)
    ]
    if rows:
        yield "<h2>Retries</h2>" + table_html(rows, ("Step", "After", "Attempts"))
