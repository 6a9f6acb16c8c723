"""Turns a value of the state into the items of a for-each."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

from queuety_mp.codec.items import spool
from queuety_mp.errors import DefinitionError
from queuety_mp.records import Kind, Record
from queuety_mp.text import suggestion
from queuety_mp.worker.session import Session


def expand(session: Session) -> Record:
    key, state = session.stage.items_key or "", session.own_state()
    if key not in state:
        hint = suggestion(key, state) if state else "The state is empty."
        raise DefinitionError(f"the state has no key {key!r} to take items from. {hint}")
    source = state[key]
    _check_items(source, f"state[{key!r}]")
    items, files = spool(session.codec, source, session.run.max_items)
    return Record(Kind.ITEMS, {"items": items, "files": files})


def _check_items(source: Any, name: str) -> None:
    """Refuse what would iterate as something other than the user meant."""
    if isinstance(source, str | bytes | bytearray):
        advice = "Pass a list of them, or list(text) for its characters."
    elif hasattr(source, "columns") and hasattr(source, "shape"):
        advice = 'Pass frame.to_dict("records") for its rows, or list(frame[column]).'
    elif isinstance(source, Mapping):
        advice = "Pass list(mapping), list(mapping.values()) or list(mapping.items())."
    elif isinstance(source, Sequence | Set) or getattr(source, "shape", None):
        return
    else:
        advice = "Pass a list, tuple, range, set or array."
    kind = type(source).__name__
    raise DefinitionError(f"{name} is a {kind}, which cannot serve as items. {advice}")
