"""A workflow as the user gave it, and the plan and the code that come of it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from queuety_mp.api.handlers import HandlerSpec
from queuety_mp.codec.definitions import Definitions
from queuety_mp.codec.fingerprint import quick_digest
from queuety_mp.core.plan import HandlerPlan, Plan, StepKind, StepPlan

_LIMITS = ("deadline", "max_items", "max_transitions")


class StepSpec(NamedTuple):
    kind: StepKind
    name: str | None
    handlers: tuple[HandlerSpec, ...]
    reducer: HandlerSpec | None = None
    fanout: Mapping[str, Any] = {}  # the rest of a for-each's StepPlan

    @property
    def wished_name(self) -> str | None:
        return self.name or (None if self.kind == StepKind.PARALLEL else self.handlers[0].name)


class Definition(NamedTuple):
    name: str
    options: Mapping[str, Any]
    steps: tuple[StepSpec, ...] = ()

    @property
    def is_map(self) -> bool:
        return any(step.fanout and "items_key" not in step.fanout for step in self.steps)

    def step_names(self) -> list[str]:
        taken = [step.name for step in self.steps if step.name]
        return [
            step.name or _claim(step.wished_name or f"step_{position}", taken)
            for position, step in enumerate(self.steps, 1)
        ]

    def plan(self) -> Plan:
        wishes = Counter(step.wished_name for step in self.steps)
        steps = []
        for name, step in zip(self.step_names(), self.steps, strict=True):
            by_place = not step.name and (not step.wished_name or wishes[step.wished_name] > 1)
            steps.append(_step_plan(name, step, by_place and len(self.steps) > 1))
        return Plan(tuple(steps), **{k: v for k, v in self.options.items() if k in _LIMITS})

    def code(self) -> dict[str, dict[str, list[tuple[Any, Any]]]]:
        """What workers load: each step's handlers, each with its `retry_on`."""
        return {
            name: {
                "handlers": [(spec.given, spec.retry_on) for spec in step.handlers],
                "reducer": [(spec.given, spec.retry_on) for spec in filter(None, [step.reducer])],
            }
            for name, step in zip(self.step_names(), self.steps, strict=True)
        }

    def handlers(self) -> Iterator[tuple[str, HandlerSpec]]:
        """Every handler, under a name that is unique in the workflow and fit for a message."""
        for name, step in zip(self.step_names(), self.steps, strict=True):
            for label, spec in zip(_labels(step.handlers), step.handlers, strict=True):
                yield f"step {name!r}: {label}", spec
            if step.reducer:
                yield f"step {name!r}: reducer {step.reducer.name or 'lambda'}", step.reducer


def _claim(wish: str, taken: list[str]) -> str:
    name, number = wish, 1
    while name in taken:
        number += 1
        name = f"{wish}_{number}"
    taken.append(name)
    return name


def _labels(handlers: Sequence[HandlerSpec]) -> list[str]:
    taken: list[str] = []
    return [_claim(spec.name or "lambda", taken) for spec in handlers]


def _step_plan(name: str, step: StepSpec, by_place: bool) -> StepPlan:
    names = Counter(spec.name for spec in step.handlers)
    handlers = tuple(
        HandlerPlan(
            label, spec.policy, spec.is_async, _identity(spec) if names[spec.name] > 1 else ""
        )
        for label, spec in zip(_labels(step.handlers), step.handlers, strict=True)
    )
    identity = ""
    if by_place:
        is_group = step.kind == StepKind.PARALLEL
        identity = (
            ",".join(sorted(h.name for h in handlers)) if is_group else _identity(step.handlers[0])
        )
    plan = StepPlan(name, step.kind, handlers, identity, **step.fanout)
    if spec := step.reducer:
        plan = plan._replace(
            reducer=HandlerPlan(spec.name or "reducer", spec.policy, spec.is_async)
        )
    if step.kind == StepKind.FOR_EACH:
        plan = plan._replace(result_key=plan.result_key or f"{name}_results")
    return plan


def _identity(spec: HandlerSpec) -> str:
    return quick_digest(spec.given, Definitions()) or "large"
