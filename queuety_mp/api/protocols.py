"""The shapes of class handlers. Each may also have `config()` and `setup(state)`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, runtime_checkable

_Updates = Mapping[str, Any] | None


@runtime_checkable
class Step(Protocol):
    def handle(self, state: Any, /) -> _Updates | Awaitable[_Updates]: ...


@runtime_checkable
class ForEachHandler(Protocol):
    def handle_item(self, state: Any, item: Any, index: int, /) -> Any: ...


@runtime_checkable
class ForEachReducer(Protocol):
    def reduce(self, state: Any, aggregate: Any, /) -> _Updates | Awaitable[_Updates]: ...


StepLike = Callable[[Any], _Updates | Awaitable[_Updates]] | Step | type[Step]
ForEachLike = Callable[[Any, Any, int], Any] | ForEachHandler | type[ForEachHandler]
ReducerLike = (
    Callable[[Any, Any], _Updates | Awaitable[_Updates]] | ForEachReducer | type[ForEachReducer]
)
