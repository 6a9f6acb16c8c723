"""`resume_workflow` and `retry_workflow`."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

from queuety_mp.api import launch
from queuety_mp.api.builder import Workflow, definition_of
from queuety_mp.api.definition import Definition
from queuety_mp.api.mapping import map_definition
from queuety_mp.api.options import PlacementOptions, checked
from queuety_mp.api.origin import describe_origin, next_step, tell
from queuety_mp.api.reading import Reader
from queuety_mp.api.run import Run, find_folder
from queuety_mp.api.takeover import Takeover, claim_run
from queuety_mp.errors import DefinitionError, RunConflict
from queuety_mp.records import Status, Value
from queuety_mp.results.reader import read_history
from queuety_mp.store.folder import RunFolder

TodaysCode = Workflow | Callable[[Any], Any] | None


def resume_workflow(
    id: str, workflow: TodaysCode = None, **options: Unpack[PlacementOptions]
) -> Run:
    """Continue an interrupted run. Used attempts and pending backoff carry over.

    `workflow` supplies today's code in place of the stored code; for a map, it is the function.
    """
    checked_options = checked(options, PlacementOptions, "resume_workflow()")
    return Continuation(id, workflow, checked_options, retry=False).start()


def retry_workflow(
    id: str,
    workflow: TodaysCode = None,
    from_step: str | None = None,
    *,
    stored_code: bool = False,
    **options: Unpack[PlacementOptions],
) -> Run:
    """Continue a failed or cancelled run with fresh attempts, for its failed and missing branches.

    `from_step` redoes that step and all after it. If the run's script or cells have been edited,
    say which code to run: today's with `workflow`, or the old with `stored_code=True`.
    """
    checked_options = checked(options, PlacementOptions, "retry_workflow()")
    return Continuation(
        id, workflow, checked_options, retry=True, from_step=from_step, stored_code=stored_code
    ).start()


class Continuation:
    def __init__(
        self,
        run_id: str,
        code: TodaysCode,
        options: Mapping[str, Any],
        *,
        retry: bool,
        from_step: str | None = None,
        stored_code: bool = False,
    ) -> None:
        if launch.intercept:
            launch.intercept(None)
        if code is not None and stored_code:
            raise DefinitionError("give either today's workflow or stored_code, not both")
        self._folder = find_folder(run_id, options.get("store"))
        self._code = code
        self._options = options
        self._retry = retry
        self._from_step = from_step
        self._stored_code = stored_code

    def start(self) -> Run:
        folder = self._folder
        claim = claim_run(folder)
        if claim is None:
            raise self._owned()
        with claim:
            if self._nothing_to_resume():
                return Run(folder)
            origin = None if self._code is None else describe_origin(self._code, call=0)
            return self._takeover().proceed(claim, self._options, origin)

    def preview(self) -> list[str]:
        if self._folder.is_live:
            raise self._owned()
        done = [f"run {self._folder.id} has completed: nothing would run"]
        return done if self._nothing_to_resume() else self._takeover().preview()

    def _owned(self) -> RunConflict:
        owner = self._folder.summary().owner
        return RunConflict(f"run {self._folder.id} is running: process {owner} has it")

    def _nothing_to_resume(self) -> bool:
        if self._retry or self._folder.summary().status != Status.COMPLETED:
            return False
        read_history(self._folder)  # a damaged run must not pass for a finished one
        return True

    def _takeover(self) -> Takeover:
        folder, status = self._folder, self._folder.summary().status
        if not self._retry and status in (Status.FAILED, Status.CANCELLED):
            was = "has failed" if status == Status.FAILED else "was cancelled"
            raise RunConflict(
                f"run {folder.id} {was}, so it needs a retry: {next_step('retry', folder)}"
            )
        today = None if self._code is None else _definition(self._code, folder)
        takeover = Takeover(folder, today, retry=self._retry, from_step=self._from_step)
        if status == Status.COMPLETED and self._from_step is None:
            redo = next_step("retry", folder, from_step=takeover.history.plan.names[-1])
            raise RunConflict(f"run {folder.id} has completed. To redo it from a step: {redo}")
        for notice in [] if today else takeover.vet_stored_code(insisted=self._stored_code):
            tell(notice)
        return takeover


def _definition(code: Workflow | Callable[[Any], Any], folder: RunFolder) -> Definition:
    if isinstance(code, Workflow):
        return definition_of(code)
    reader = Reader(folder, None)
    plan, stored = reader.history().plan, reader.history().code[-1]
    step = plan.steps[0]
    if step.kind != "for_each" or step.items_key is not None or not callable(code):
        raise DefinitionError(f"run {folder.id} needs a Workflow as workflow=, not {code!r}")
    options = {
        **step.handlers[0].policy._asdict(),
        "deadline": plan.deadline,
        "keep_going": step.keep_going,
        "retry_on": stored["retry_on"] and reader.codec.decode(Value(*stored["retry_on"])),
    }
    return map_definition(code, step.mode, options, step.name)
