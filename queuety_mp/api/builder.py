"""The workflow builder."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack

from queuety_mp.api import launch, sigterm
from queuety_mp.api.definition import Definition, StepSpec
from queuety_mp.api.handlers import HandlerSpec, examine
from queuety_mp.api.options import (
    DispatchOptions,
    RunOptions,
    StepOptions,
    WorkflowOptions,
    checked,
    whole_number,
)
from queuety_mp.api.protocols import ForEachLike, ReducerLike, StepLike
from queuety_mp.api.run import Run
from queuety_mp.core.plan import ForEachMode, StepKind
from queuety_mp.errors import DefinitionError
from queuety_mp.text import clip, suggestion
from queuety_mp.wire.messages import Role

ModeName = Literal["all", "first_success", "quorum", "all_settled"]


def workflow(name: str, **options: Unpack[WorkflowOptions]) -> "Workflow":
    """Begin a workflow. Step options given here are the defaults of all its steps."""
    _require_text(name, "a workflow's name")
    return Workflow(Definition(name, checked(options, WorkflowOptions, f"workflow {name!r}")))


class Workflow:
    """A sequence of steps. It is immutable: each method that adds a step returns a new one."""

    __slots__ = ("_definition",)

    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    @property
    def name(self) -> str:
        return self._definition.name

    def then(
        self, handler: StepLike, name: str | None = None, **options: Unpack[StepOptions]
    ) -> "Workflow":
        """Run `handler(state)`, and merge the dict that it returns into the state."""
        own = checked(options, StepOptions, "then()")
        return self._with(StepSpec(StepKind.THEN, name, (self._examine(handler, Role.STEP, own),)))

    def parallel(
        self, handlers: Iterable[StepLike], name: str | None = None, **options: Unpack[StepOptions]
    ) -> "Workflow":
        """Run all `handlers` at once, each on the state as the step found it."""
        own = checked(options, StepOptions, "parallel()")
        if isinstance(handlers, str | Mapping) or not isinstance(handlers, Iterable):
            raise DefinitionError("parallel() takes a list of handlers: parallel([first, second])")
        specs = tuple(self._examine(handler, Role.STEP, own) for handler in handlers)
        if not specs:
            raise DefinitionError("parallel() needs at least one handler")
        return self._with(StepSpec(StepKind.PARALLEL, name, specs))

    def for_each(
        self,
        items_key: str,
        handler: ForEachLike,
        result_key: str | None = None,
        *,
        mode: ForEachMode | ModeName = "all",
        quorum: int | None = None,
        reducer: ReducerLike | None = None,
        name: str | None = None,
        keep_going: bool = False,
        lazy: bool = False,
        **options: Unpack[StepOptions],
    ) -> "Workflow":
        """Run `handler(state, item, index)` for each item of `state[items_key]`.

        The aggregate of their outcomes goes under `result_key`, and to `reducer(state, aggregate)`.
        """
        own = checked(options, StepOptions, "for_each()")
        _require_text(items_key, "items_key, the state's key for the items,")
        if result_key is not None:
            _require_text(result_key, "result_key")
        fanout = {
            "items_key": items_key,
            "result_key": result_key or "",
            "keep_going": bool(keep_going),
            "lazy": bool(lazy),
            **_completion(mode, quorum),
        }
        spec = self._examine(handler, Role.BRANCH, own)
        reducing = None if reducer is None else self._examine(reducer, Role.REDUCE, {})
        return self._with(StepSpec(StepKind.FOR_EACH, name, (spec,), reducing, fanout))

    def dispatch(
        self, state: Mapping[str, Any] | None = None, **options: Unpack[DispatchOptions]
    ) -> Run:
        """Start a run, and return its handle at once."""
        return self._start(state, checked(options, DispatchOptions, "dispatch()"))

    def run(
        self, state: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> dict[str, Any]:
        """Start a run, wait for it, and return its final state."""
        with sigterm.deferred():
            return self._start(state, checked(options, RunOptions, "run()")).result()

    def __repr__(self) -> str:
        from queuety_mp.display.views import workflow_text

        return workflow_text(self.name, self._definition.plan())

    def _repr_html_(self) -> str:
        from queuety_mp.display.views import workflow_html

        return workflow_html(self.name, self._definition.plan())

    def _start(self, state: Mapping[str, Any] | None, options: dict[str, Any]) -> Run:
        state = {} if state is None else state
        if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
            raise DefinitionError(
                f"the state is a dict with string keys, not {clip(repr(state), 80)}"
            )
        if "_next_step" in state:
            raise DefinitionError("_next_step is for a step to return; it is not part of the state")
        return launch.start(launch.Job(self._definition, self, state=state), options)

    def _examine(self, handler: object, role: Role, own: Mapping[str, Any]) -> HandlerSpec:
        return examine(handler, role, self._definition.options, own)

    def _with(self, step: StepSpec) -> "Workflow":
        steps = self._definition.steps
        if step.name is not None:
            _require_text(step.name, "a step's name")
            if any(other.name == step.name for other in steps):
                raise DefinitionError(f"workflow {self.name!r} already has a step {step.name!r}")
        return Workflow(self._definition._replace(steps=(*steps, step)))


def definition_of(flow: Workflow) -> Definition:
    return flow._definition


def _require_text(value: object, what: str) -> None:
    if not isinstance(value, str) or not value:
        raise DefinitionError(f"{what} must be a string, not {clip(repr(value), 80)}")


def _completion(mode: Any, quorum: Any) -> dict[str, Any]:
    if mode not in list(ForEachMode):
        raise DefinitionError(f"unknown mode {mode!r}. {suggestion(mode, map(str, ForEachMode))}")
    if mode == ForEachMode.QUORUM and quorum is None:
        raise DefinitionError('mode="quorum" needs quorum=, the number of successes to wait for')
    if quorum is not None:
        if mode != ForEachMode.QUORUM:
            raise DefinitionError(f'quorum= needs mode="quorum", but the mode is "{mode}"')
        try:
            quorum = whole_number(quorum)
        except ValueError as error:
            raise DefinitionError(f"quorum must be {error}, not {quorum!r}") from None
    return {"mode": str(mode), "quorum": quorum}
