"""How much to hand out at once, and how often."""

from queuety_mp.wire.messages import MAX_BATCH

_GROWTH = 16
_CATCH_UP = 0.002  # timers are coarser than fast rates, so a start may be made up this late


class BatchSizer:
    """Sizes batches by time, so that transport is cheap and no worker hoards work."""

    def __init__(self, target_seconds: float) -> None:
        self._target = target_seconds
        self._size = 1

    def size(self, ready: int, workers: int) -> int:
        return min(self._size, -(-ready // workers))

    def observe(self, branches: int, seconds: float) -> None:
        fitting = int(branches * self._target / max(seconds, 1e-9))
        self._size = max(1, min(fitting, max(self._size, branches * _GROWTH), MAX_BATCH))

    def reset(self) -> None:
        self._size = 1


class RateLimiter:
    """Spaces starts evenly. While a worker is still setting up, nothing else may start, or the
    starts that queued behind it would come in a burst."""

    def __init__(self, per_second: float) -> None:
        self._interval = 1 / per_second
        self._held_by: int | None = None
        self._next = 0.0

    @property
    def opens_at(self) -> float:
        return self._next if self._held_by is None else float("inf")

    def take(self, ticket: int, now: float, *, cold: bool) -> None:
        on_schedule = now - self._next <= _CATCH_UP
        self._next = (self._next if on_schedule else now) + self._interval
        if cold:
            self._held_by = ticket

    def began(self, ticket: int, now: float) -> None:
        if self._held_by == ticket:
            self._held_by = None
            self._next = now + self._interval
