"""What the supervisor asks of any pool."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol

from queuety_mp.wire.messages import Event, Order

NEVER = float("inf")


class Pool(Protocol):
    """Workers are named by the supervisor. Every task ends in an `Ended` event, and every worker
    in a `Gone`, which comes only once its processes are dead."""

    events: deque[Event]
    batch_seconds: float  # long enough to make this pool's transport cheap

    @property
    def size(self) -> int:
        """How many workers its CPUs can keep busy."""

    @property
    def limit(self) -> int | None:
        """How many workers it can have at most."""

    @property
    def due(self) -> float:
        """The `time.monotonic()` at which it next needs a `tick`."""

    def start(self, worker: int, preload: Sequence[str]) -> None: ...

    def send(self, worker: int, *orders: Order) -> None: ...

    def stop(self, worker: int, grace: float) -> None:
        """End a worker and whatever it is running."""

    def tick(self, now: float) -> None: ...

    def is_stale(self) -> bool:
        """Whether its workers hold code that has since changed on disk."""

    def close(self) -> None: ...
