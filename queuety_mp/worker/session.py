"""What a worker holds for one run."""

import contextlib
from collections.abc import Awaitable, Iterator
from typing import Any

from queuety_mp.codec.items import ItemReader
from queuety_mp.codec.quick import Familiar
from queuety_mp.records import Items, Span
from queuety_mp.results.entries import RunCodec
from queuety_mp.wire.messages import OpenRun, OpenStage, Role, Task
from queuety_mp.worker.context import Current, branch_seed
from queuety_mp.worker.generators import Reseeding
from queuety_mp.worker.handlers import Handler
from queuety_mp.worker.state import SharedValues, StepState


class Session:
    """`code` is for handlers that run in the caller; otherwise it comes from the codec."""

    stage: OpenStage
    items: ItemReader
    familiar: Familiar

    def __init__(self, run: OpenRun, codec: RunCodec, code: Any = None) -> None:
        self.run = run
        self.codec = codec
        self.shared = SharedValues(codec)
        self.outputs_are_small = True  # a guess from the last one, to spare a failed try
        self.busy_seconds = 0.0
        self.has_setup = False
        self._code = code
        self._reseeding = Reseeding(codec.definitions)
        self._handlers: dict[tuple[str, Role, int], Handler] = {}

    def open_stage(self, stage: OpenStage) -> None:
        self.stage = stage
        self.familiar = Familiar(self.codec.definitions)
        self.shared.update(stage.changed)
        self.codec.blobs.segments = stage.segments
        self.busy_seconds = 0.0
        if stage.items:
            self.items = ItemReader(self.codec, Items(*stage.items))

    def load(self) -> None:
        if self._code is None:
            self._code = self.codec.load_code()

    def handler(self, task: Task) -> Handler:
        step, role = self.stage.step, self.stage.role
        position = task.spans[0].start if role is Role.STEP else 0
        if (step, role, position) not in self._handlers:
            given, retry_on = self._code[step]["reducer" if role is Role.REDUCE else "handlers"][
                position
            ]
            if role is Role.BRANCH and self.run.reseed:
                self._reseeding.cover(given)
            takes_state = role is not Role.BRANCH or self.stage.items_key is not None
            self._handlers[step, role, position] = Handler(
                given, retry_on, role, takes_state=takes_state
            )
        return self._handlers[step, role, position]

    def needs_setup(self, handler: Handler) -> bool:
        """Once for a step, unless a loop has changed something that `setup` read."""
        if not callable(handler.setup):
            return False
        read, values = handler.setup_read, self.shared.values
        return read is None or any(values[key] != value for key, value in read.items())

    @contextlib.contextmanager
    def setting_up(self, handler: Handler) -> Iterator[Awaitable[object] | object]:
        """Calls `setup`, and yields what it returned in case that must be awaited."""
        self.has_setup = True
        state = self.own_state()
        assert handler.setup
        yield handler.setup(state)
        handler.setup_read = state.read

    def own_state(self) -> StepState:
        return StepState(self.codec, self.shared.values)

    def current(self, task: Task, span: Span, index: int) -> Current:
        seed = branch_seed(self.run.seed, self.stage.step, index)
        return Current(self.run.id, self.stage.step, index, span.attempt, task.slot, seed)
