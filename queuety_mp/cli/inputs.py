"""A run's first state, from `--input`, `--set` and `--items`."""

import json
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from queuety_mp.errors import DefinitionError


def build_state(
    path: str | None, settings: Sequence[str], item_files: Sequence[str]
) -> dict[str, Any]:
    state = _parse(_read(path), path) if path else {}
    if not isinstance(state, dict):
        raise DefinitionError(f"{path} must hold a JSON object. For a list, use --items key={path}")
    for key, text in (_split(setting, "--set key=value") for setting in settings):
        state[key] = _setting(key, text)
    for key, file in (_split(each, "--items key=FILE") for each in item_files):
        state[key] = _items(file)
    return state


def _split(argument: str, form: str) -> tuple[str, str]:
    key, equals, value = argument.partition("=")
    if not (key and equals):
        raise DefinitionError(f"{argument!r} does not fit {form}")
    return key, value


def _setting(key: str, text: str) -> Any:
    """JSON if it is JSON, and otherwise text, unless it was plainly meant as JSON."""
    if text.startswith(("[", "{")):
        return _parse(text, f"--set {key}")
    try:
        return json.loads(text, parse_constant=_not_json)
    except ValueError:
        return text


def _not_json(word: str) -> NoReturn:
    raise ValueError(word)


def _items(path: str) -> list[Any]:
    text = _read(path)
    if path.lower().endswith(".json"):
        if not isinstance(items := _parse(text, path), list):
            raise DefinitionError(f"{path} must hold a JSON array of items")
        return items
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if path.lower().endswith((".jsonl", ".ndjson")):
        return [_parse(line, path, number) for number, line in lines]
    return [line.strip() for _, line in lines]


def _read(path: str) -> str:
    try:
        with click.open_file(path, encoding="utf-8-sig") as file:
            text: str = file.read()
    except OSError as error:
        raise DefinitionError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise DefinitionError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def _parse(text: str, source: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise DefinitionError(f"{source} is not valid JSON at {place}: {error.msg}") from None
