"""A workflow's shape and options, without its code."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

RACE_WIDTH = 32


class ForEachMode(StrEnum):
    """When a for-each completes."""

    ALL = "all"
    FIRST_SUCCESS = "first_success"
    QUORUM = "quorum"
    ALL_SETTLED = "all_settled"


class StepKind(StrEnum):
    THEN = "then"
    PARALLEL = "parallel"
    FOR_EACH = "for_each"


class Policy(NamedTuple):
    max_attempts: int = 1
    backoff: str | Sequence[float] = "exponential"
    backoff_base: float = 1.0
    backoff_max: float = 300.0
    jitter: float = 0.1
    timeout: float | None = None
    max_memory: int | None = None
    concurrency: int | None = None
    rate_limit: float | None = None
    grace: float = 1.0

    def delay(self, retry: int, chance: float) -> float:
        """The wait before the `retry`th retry; `chance` is uniform in [0, 1)."""
        if not isinstance(self.backoff, str):
            wait = self.backoff[min(retry, len(self.backoff)) - 1]
        elif self.backoff == "exponential":
            wait = self.backoff_base * 2 ** min(retry - 1, 64)
        else:
            wait = self.backoff_base * (retry if self.backoff == "linear" else 1)
        return min(wait, self.backoff_max) * (1 + self.jitter * chance)


class HandlerPlan(NamedTuple):
    name: str  # unique in its step
    policy: Policy = Policy()
    is_async: bool = False
    identity: str = ""  # a digest of the code, where the name alone does not say which it is


class StepPlan(NamedTuple):
    name: str
    kind: str
    handlers: tuple[HandlerPlan, ...]
    identity: str = ""
    items_key: str | None = None  # None in a map, whose items come with the run
    result_key: str = ""
    mode: str = ForEachMode.ALL
    quorum: int | None = None
    keep_going: bool = False
    lazy: bool = False
    reducer: HandlerPlan | None = None

    @property
    def is_race(self) -> bool:
        return self.mode in (ForEachMode.FIRST_SUCCESS, ForEachMode.QUORUM)


class Plan(NamedTuple):
    steps: tuple[StepPlan, ...]
    deadline: float | None = None
    max_items: int = 100_000_000
    max_transitions: int = 100_000

    @property
    def names(self) -> list[str]:
        return [step.name for step in self.steps]

    def step(self, name: str) -> StepPlan:
        return next(step for step in self.steps if step.name == name)

    def after(self, name: str) -> str | None:
        following = self.names[self.names.index(name) + 1 :]
        return following[0] if following else None


def plan_to_json(part: Any) -> Any:
    """Store fields by name, so that a later release can add one with a default."""
    if hasattr(part, "_asdict"):
        return {name: plan_to_json(field) for name, field in part._asdict().items()}
    return [plan_to_json(each) for each in part] if isinstance(part, tuple) else part


def plan_from_json(stored: Mapping[str, Any]) -> Plan:
    def handler(fields: Mapping[str, Any]) -> HandlerPlan:
        return HandlerPlan(**fields)._replace(policy=Policy(**fields["policy"]))

    def step(fields: Mapping[str, Any]) -> StepPlan:
        return StepPlan(**fields)._replace(
            handlers=tuple(map(handler, fields["handlers"])),
            reducer=fields["reducer"] and handler(fields["reducer"]),
        )

    return Plan(**stored)._replace(steps=tuple(map(step, stored["steps"])))
