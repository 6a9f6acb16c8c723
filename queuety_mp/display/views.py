"""Workflows and runs as text and as notebook HTML. Nothing here unpickles."""

import html
from collections.abc import Iterable, Sequence

from queuety_mp.core.plan import Plan, Policy, StepKind, StepPlan
from queuety_mp.display.plain import row_text
from queuety_mp.display.progress import Row, step_row
from queuety_mp.errors import QueuetyError
from queuety_mp.results.causes import FailureGroup, group_failures
from queuety_mp.results.reader import failure_records, read_history
from queuety_mp.store.folder import RunFolder
from queuety_mp.text import printable

GOOD, BAD = "#2e9e5b", "#d64545"
_CAUSES_SHOWN = 5


def escape(text: str, *, multiline: bool = False) -> str:
    return html.escape(printable(text, multiline=multiline))


def table_html(rows: Iterable[Sequence[str]], heading: Sequence[str] = ()) -> str:
    """Cells are HTML already. Notebooks would set `$...$` in them as mathematics, unless told."""

    def line(cells: Sequence[str], tag: str) -> str:
        return (
            "<tr>" + "".join(f'<{tag} style="text-align:left">{c}</{tag}>' for c in cells) + "</tr>"
        )

    head = line(heading, "th") if heading else ""
    body = "".join(line(row, "td") for row in rows)
    return f'<table class="tex2jax_ignore mathjax_ignore">{head}{body}</table>'


def rows_html(rows: Sequence[Row]) -> str:
    return table_html((f"<b>{escape(r.name)}</b>", _bar(r), r.counts, r.pace) for r in rows)


def _bar(row: Row) -> str:
    colour = BAD if row.failing else GOOD
    return (
        '<div style="width:160px;height:10px;border-radius:5px;background:#8884;overflow:hidden">'
        f'<div style="width:{row.fraction:.1%};height:10px;background:{colour}">'
        "</div></div>"
    )


def workflow_text(name: str, plan: Plan) -> str:
    steps = " -> ".join(f"{step.kind} {step.name!r}" for step in plan.steps)
    return f"<Workflow {name!r}: {steps or 'no steps'}>"


def workflow_html(name: str, plan: Plan) -> str:
    rows = (
        (f"<b>{escape(step.name)}</b>", step.kind, escape(_does(step)), escape(_options(step)))
        for step in plan.steps
    )
    return f"<p>Workflow <b>{escape(name)}</b></p>" + table_html(
        rows, ("step", "kind", "runs", "options")
    )


def _does(step: StepPlan) -> str:
    handlers = ", ".join(handler.name for handler in step.handlers)
    if step.kind != StepKind.FOR_EACH:
        return handlers
    mode = f"quorum of {step.quorum}" if step.quorum else step.mode
    reducer = f", then {step.reducer.name}" if step.reducer else ""
    return f"{handlers} over {step.items_key!r} into {step.result_key!r} ({mode}){reducer}"


def _options(step: StepPlan) -> str:
    chosen = {
        f"{name}={value!r}": None
        for handler in step.handlers
        for name, value in handler.policy._asdict().items()
        if value != Policy._field_defaults[name]
    }
    return ", ".join([*chosen, *(name for name in ("keep_going", "lazy") if getattr(step, name))])


def run_text(folder: RunFolder) -> str:
    try:
        name, summary = folder.header.name, folder.summary()
    except QueuetyError as error:
        return f"<Run {folder.id}: {error}>"
    latest = f", {row_text(step_row(summary.steps[-1]))}" if summary.steps else ""
    return f"<Run {folder.id} {name!r} {summary.status}{latest}>"


def run_html(folder: RunFolder) -> str:
    summary = folder.summary()
    title = (
        f"<p>Run <code>{folder.id}</code> of <b>{escape(folder.header.name)}</b>: {summary.status}"
    )
    title += f" ({escape(summary.reason)})</p>" if summary.reason else "</p>"
    failing = summary.status == "failed" or any(step["failed"] for step in summary.steps)
    causes = failures_by_step(folder)[:_CAUSES_SHOWN] if failing else []
    failures = table_html(
        (f"<b>{escape(step)}</b>", escape(group.line())) for step, group in causes
    )
    return (
        title + rows_html([step_row(step) for step in summary.steps]) + (failures if causes else "")
    )


def failures_by_step(folder: RunFolder) -> list[tuple[str, FailureGroup]]:
    """The latest step's first."""
    history = read_history(folder)
    return [
        (name, group)
        for name, visit in reversed(history.visits.items())
        for group in group_failures(failure_records(folder, history, visit))
    ]
