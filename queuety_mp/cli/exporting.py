"""Values as JSON and CSV."""

import csv
import dataclasses
import enum
import itertools
import json
import math
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from queuety_mp.results.entries import Entry, LazyResults
from queuety_mp.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_json(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError):  # a key that is a tuple, a NaN or a cycle
        return _ENCODER.encode(_mended(value, ()))


def _simpler(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, set | frozenset | range):
        return list(value)
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("model_dump", "to_dict", "tolist", "isoformat"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    return repr(value) if isinstance(value, bytes | LazyResults) else str(value)


def _mended(value: Any, within: tuple[int, ...]) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if id(value) in within:
        return "..."
    within = (*within, id(value))
    if isinstance(value, dict):
        return {str(key): _mended(each, within) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_mended(each, within) for each in value]
    return _mended(_simpler(value), within)


_ENCODER = json.JSONEncoder(default=_simpler, allow_nan=False)


def write_json_lines(entries: Iterable[Entry]) -> None:
    sys.stdout.writelines(f"{as_json(entry)}\n" for entry in entries)


def write_csv(entries: Iterator[Entry]) -> None:
    """If the first output is a dict, its keys get columns; `output` holds whatever has none."""
    first = next(entries, None)
    spread = list(_fields(first["output"]) or ()) if first else []
    writer = csv.writer(sys.stdout)
    writer.writerow(
        map(_cell, ["index", "item", *(f"output.{key}" for key in spread), "output", "attempts"])
    )
    for entry in itertools.chain([first] if first else [], entries):
        output = entry["output"]
        fields = _fields(output) if spread else None
        if fields is not None:
            output = {key: value for key, value in fields.items() if key not in spread} or None
        cells = [(fields or {}).get(key) for key in spread]
        writer.writerow(
            map(_cell, [entry["index"], entry["item"], *cells, output, entry["attempts"]])
        )


def _fields(output: Any) -> Mapping[Any, Any] | None:
    if dataclasses.is_dataclass(output) or hasattr(output, "model_dump"):
        output = _simpler(output)
    return output if isinstance(output, Mapping) else None


def _cell(value: Any) -> Any:
    if value is None or type(value) in (int, float, bool):
        return value
    if not isinstance(value, str):
        plain = json.loads(text := as_json(value))
        if not isinstance(plain, list | dict):
            return _cell(plain)
        value = text
    if value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS):
        value = f"'{value}"  # a spreadsheet then shows it, and does not run it
    return printable(value) if sys.stdout.isatty() else value
