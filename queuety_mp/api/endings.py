"""The errors for runs that did not complete: what happened, what is safe, and what to do next."""

from queuety_mp.api.origin import next_step
from queuety_mp.api.reading import Reader
from queuety_mp.codec.failures import revive
from queuety_mp.core.history import History, Visit
from queuety_mp.core.rule import rule_for
from queuety_mp.errors import RunEnded, WorkflowCancelled, WorkflowFailed, WorkflowInterrupted
from queuety_mp.records import Record, Status
from queuety_mp.results.causes import group_failures
from queuety_mp.results.reader import failure_records
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.summary import Summary
from queuety_mp.text import counted

_CAUSES_SHOWN = 5


def explain(folder: RunFolder, history: History, summary: Summary, trouble: str = "") -> str:
    """Unpickles nothing."""
    visit, reason = history.visit, trouble or summary.reason
    if summary.status != Status.FAILED:
        where = f" in step {visit.step.name!r}" if visit else ""
        verb = "retry" if summary.status == Status.CANCELLED else "resume"
        why = f": {reason.rstrip('.')}" if reason else ""
        saved = _saved(visit) or "Finished steps are saved"
        return (
            f"run {folder.id} was {summary.status}{where}{why}. {saved}.\n"
            f"To go on: {next_step(verb, folder)}"
        )
    assert visit
    groups = group_failures(failure_records(folder, history, visit))
    facts = "; ".join(filter(None, [reason.rstrip(".") or _shortfall(visit), _saved(visit)]))
    lines = [f"step {visit.step.name!r} failed{': ' if facts else ''}{facts}."]
    lines += [f"  {group.line()}" for group in groups[:_CAUSES_SHOWN]]
    if len(groups) > _CAUSES_SHOWN:
        lines.append(f"  and {counted(len(groups) - _CAUSES_SHOWN, 'other cause')}")
    lines.append(f"Fix it, then: {next_step('retry', folder, history.code[-1]['origin'])}")
    if folder.header.key:
        lines.append("Or fix it and run it again: its key continues it.")
    return "\n".join(lines)


def error_for(reader: Reader, summary: Summary, trouble: str) -> RunEnded:
    folder, history = reader.folder, reader.history()
    visit, message = history.visit, explain(folder, history, summary, trouble)
    step = visit.step.name if visit else None
    if summary.status == Status.CANCELLED:
        return WorkflowCancelled(message, folder.id, step)
    if summary.status != Status.FAILED or visit is None:
        return WorkflowInterrupted(message, folder.id, step)
    error = WorkflowFailed(message, folder.id, step)
    records = sorted(failure_records(folder, history, visit), key=_most_telling_first)
    error.failures = list(reader.failures(visit, records))
    if records:
        error.__cause__ = revive(reader.codec, records[0].note)
    return error


def _most_telling_first(record: Record) -> tuple[bool, int]:
    """What ended the step comes before branch failures that it had put up with."""
    return "handler" not in record.note, record.start


def _shortfall(visit: Visit) -> str:
    if visit.settled_at:
        return "its reducer failed"
    if visit.step.kind == "then" or (visit.fans_out and (visit.faults or not visit.items)):
        return ""
    noun = "branch" if visit.fans_out else "handler"
    failed = f"{visit.failed:,} of {counted(visit.total, noun)} failed"
    if not visit.step.is_race:
        return failed
    needed = counted(rule_for(visit.step, visit.total).needed, "success")
    return f"it needs {needed}, but " + (
        failed if visit.failed else f"has {counted(visit.total, 'item')}"
    )


def _saved(visit: Visit | None) -> str:
    if visit is None or not visit.succeeded:
        return ""
    return f"{counted(visit.succeeded, 'result')} {'is' if visit.succeeded == 1 else 'are'} saved"
