"""From what a user passed as a handler to something that can be called."""

from collections.abc import Callable
from typing import Any

from queuety_mp.errors import SerializationError, StateError
from queuety_mp.wire.messages import Role

METHODS = {Role.STEP: "handle", Role.BRANCH: "handle_item", Role.REDUCE: "reduce"}


def is_class_handler(handler: object, role: Role) -> bool:
    """Any other class, such as `int` in a map, is just a callable."""
    if not isinstance(handler, type):
        return False
    return hasattr(handler, METHODS[role]) or any("__call__" in vars(c) for c in handler.__mro__)


class Handler:
    """One step's handler in one worker."""

    def __init__(self, given: Any, retry_on: Any, role: Role, *, takes_state: bool) -> None:
        target = given() if is_class_handler(given, role) else given
        method = getattr(target, METHODS[role], None)
        self.call: Callable[..., Any] = method or target
        self.takes_state = takes_state or method is not None
        self.setup = None if isinstance(target, type) else getattr(target, "setup", None)
        self.setup_read: dict[str, Any] | None = (
            None  # the Values that `setup` saw, once it has run
        )
        self._retry_on = retry_on

    def may_retry(self, error: BaseException) -> bool:
        retry_on = self._retry_on
        if isinstance(error, SerializationError | StateError):
            return False
        if retry_on is None:
            return True
        if isinstance(retry_on, tuple):
            return isinstance(error, retry_on)
        try:
            return bool(retry_on(error))
        except Exception as broken:
            error.add_note(f"It was not retried, because retry_on raised {broken!r}.")
            return False
