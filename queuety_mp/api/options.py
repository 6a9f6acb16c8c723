"""The options of steps, workflows and runs: their types, and the checks on their values."""

import math
import numbers
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from queuety_mp.errors import DefinitionError
from queuety_mp.store.root import StorePath
from queuety_mp.text import clip, suggestion

Duration = float | timedelta
RetryOn = type[BaseException] | Sequence[type[BaseException]] | Callable[[Exception], bool]


class StepOptions(TypedDict, total=False):
    max_attempts: int
    backoff: Literal["exponential", "linear", "fixed"] | Sequence[Duration]
    backoff_base: Duration
    backoff_max: Duration
    jitter: float
    retry_on: RetryOn
    timeout: Duration | None
    max_memory: int | str | None
    concurrency: int | None
    rate_limit: float | None
    grace: Duration


class WorkflowOptions(StepOptions, total=False):
    deadline: Duration | None
    max_items: int
    max_transitions: int


class PlacementOptions(TypedDict, total=False):
    workers: int | None
    store: StorePath
    detach: bool
    scheduler: Any  # an address, or a distributed.Client


class DispatchOptions(PlacementOptions, total=False):
    key: str | None
    seed: int | None


class RunOptions(DispatchOptions, total=False):
    progress: bool | None
    inline: bool


class MapOptions(WorkflowOptions, RunOptions, total=False):
    keep_going: bool


def names_in(options: type) -> Collection[str]:
    return options.__optional_keys__  # type: ignore[attr-defined,no-any-return]


def checked(given: Mapping[str, Any], allowed: type, where: str) -> dict[str, Any]:
    """The options in their stored form, with durations as seconds and sizes as bytes."""
    options = {}
    for name, value in given.items():
        if name not in names_in(allowed):
            hint = _ELSEWHERE.get(name) or suggestion(name, names_in(allowed))
            raise DefinitionError(f"{where}: unknown option {name!r}. {hint}")
        try:
            options[name] = _CHECKS[name](value)
        except (TypeError, ValueError, OverflowError) as error:
            shown = clip(repr(value), 80)
            raise DefinitionError(f"{where}: {name} must be {error}, not {shown}") from None
    return options


def whole_number(value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise ValueError("a whole number from 1")
    return operator.index(value)


def _number(value: Any, wanted: str = "a number from 0", *, zero: bool = True) -> float:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        raise ValueError(wanted)
    return float(value)


def _seconds(value: Any, *, zero: bool = True) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return _number(seconds, f"seconds or a timedelta, {'from' if zero else 'above'} 0", zero=zero)


def _backoff(value: Any) -> str | tuple[float, ...]:
    if isinstance(value, str) and value in ("exponential", "linear", "fixed"):
        return str(value)
    if isinstance(value, str) or not isinstance(value, Sequence) or not value:
        raise ValueError('"exponential", "linear", "fixed" or a list of delays')
    return tuple(map(_seconds, value))


def _retry_on(value: Any) -> Any:
    if callable(value) and not isinstance(value, type):
        return value
    kinds = tuple(value) if isinstance(value, list | tuple | set) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise ValueError("exception types, or a function of the exception")
    return kinds


def _bytes(value: Any) -> int:
    wanted = 'bytes, or a size such as "2GB"'
    if not isinstance(value, str):
        return math.ceil(_number(value, wanted, zero=False))
    if not (size := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMGT])(I)?)?B?\s*", value.upper())):
        raise ValueError(wanted)
    return _bytes(float(size[1]) * (1024 if size[3] else 1000) ** " KMGT".index(size[2] or " "))


def _instance_of(kind: Any, wanted: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind) or value == "":
            raise ValueError(wanted)
        return value

    return check


def _seed(value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise ValueError("a whole number")
    return operator.index(value)


def _path(value: Any) -> Any:
    return value if hasattr(value, "__fspath__") else _instance_of(str, "a path")(value)


def _address(value: Any) -> str:
    address = getattr(getattr(value, "scheduler", None), "address", value)
    return str(_instance_of(str, "an address or a distributed.Client")(address))


def _or_none(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else check(value)


flag = _instance_of(bool, "True or False")
_limit_in_seconds = _or_none(lambda value: _seconds(value, zero=False))
_CHECKS: dict[str, Callable[[Any], Any]] = {
    "max_attempts": whole_number,
    "backoff": _backoff,
    "backoff_base": _seconds,
    "backoff_max": _seconds,
    "jitter": _number,
    "retry_on": _retry_on,
    "timeout": _limit_in_seconds,
    "max_memory": _or_none(_bytes),
    "concurrency": _or_none(whole_number),
    "rate_limit": _or_none(lambda value: _number(value, "a number above 0", zero=False)),
    "grace": _seconds,
    "deadline": _limit_in_seconds,
    "max_items": whole_number,
    "max_transitions": whole_number,
    "workers": _or_none(whole_number),
    "store": _or_none(_path),
    "detach": flag,
    "scheduler": _or_none(_address),
    "key": _or_none(_instance_of(str, "a string that is not empty")),
    "seed": _or_none(_seed),
    "progress": _or_none(flag),
    "inline": flag,
    "keep_going": flag,
}
_ELSEWHERE = {
    "n_jobs": "Did you mean 'workers'?",
    "max_workers": "Did you mean 'workers'?",
    "retries": "Did you mean 'max_attempts', which counts the first try too?",
    "chunksize": "Batches size themselves.",
    "workers": "It belongs to run() or dispatch(); a step takes 'concurrency'.",
    "deadline": "It belongs to workflow(); a step takes 'timeout'.",
    "inline": "It belongs to run().",
    "progress": "It belongs to run().",
}
