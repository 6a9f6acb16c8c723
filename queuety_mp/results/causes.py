"""Failures grouped by cause: the same exception type from the same line."""

from collections.abc import Iterable
from typing import NamedTuple

from queuety_mp.records import Record
from queuety_mp.text import clip, counted, printable

_EXAMPLES = 10


class FailureGroup(NamedTuple):
    size: int
    examples: list[Record]  # the lowest indexes

    @property
    def cause(self) -> str:
        note = self.examples[0].note
        message = message_of(self.examples[0])
        where = f" at {printable(note['where'])}" if note.get("where") else ""
        return f"{printable(note['type'])}{': ' if message else ''}{message}{where}"

    def line(self) -> str:
        first = self.examples[0]
        attempts = f", {counted(first.attempt, 'attempt')}" if first.attempt > 1 else ""
        more = f" (and {self.size - 1:,} more like it)" if self.size > 1 else ""
        return f"{subject_of(first)}{attempts}: {self.cause}{more}"


def message_of(record: Record) -> str:
    return clip(printable(record.note.get("summary") or record.note["message"]), 300)


def subject_of(record: Record) -> str:
    note = record.note
    if "handler" in note:
        name = printable(note["handler"])
        return (
            "its items"
            if name == "<items>"
            else f"setting up {name}"
            if note.get("fatal")
            else name
        )
    return f"item {record.start}" + (f" ({printable(note['label'])})" if note.get("label") else "")


def group_failures(records: Iterable[Record]) -> list[FailureGroup]:
    """The commonest first."""
    groups: dict[tuple[str, str, str], FailureGroup] = {}
    for record in records:
        note = record.note
        cause = (note["type"], note.get("where", ""), note.get("handler", ""))
        size, examples = groups.get(cause) or (0, [])
        if len(examples) < _EXAMPLES or record.start < examples[-1].start:
            examples = sorted([*examples, record], key=lambda each: each.start)[:_EXAMPLES]
        groups[cause] = FailureGroup(size + max(record.size, 1), examples)
    return sorted(groups.values(), key=lambda group: (-group.size, group.examples[0].start))
