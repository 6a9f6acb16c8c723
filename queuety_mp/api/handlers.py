"""Looks a handler over when it is given, so that a mistake fails before any work starts."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from queuety_mp.api.options import StepOptions, checked
from queuety_mp.core.plan import Policy
from queuety_mp.errors import DefinitionError
from queuety_mp.text import clip
from queuety_mp.wire.messages import Role
from queuety_mp.worker.handlers import METHODS, is_class_handler

_PARAMETERS = {
    Role.STEP: ("state",),
    Role.BRANCH: ("state", "item", "index"),
    Role.REDUCE: ("state", "aggregate"),
}


class HandlerSpec(NamedTuple):
    given: Any
    name: str | None  # None for a lambda
    policy: Policy
    retry_on: Any
    is_async: bool


def examine(
    given: Any,
    role: Role,
    defaults: Mapping[str, Any],
    own: Mapping[str, Any],
    *,
    mapped: bool = False,
) -> HandlerSpec:
    """`own` options beat the handler's `config()`, which beats `defaults`."""
    name = name_of(given)
    who = f"handler {name or '<lambda>'}"
    method = METHODS[role] if hasattr(given, METHODS[role]) else None
    is_class = is_class_handler(given, role)
    if method is None and not (
        callable(given) and (is_class or mapped or not isinstance(given, type))
    ):
        raise DefinitionError(_not_a_handler(given, role))
    if is_class:
        _require_signature(
            given, (), f"{who} is a class, so it is made with no arguments", "pass an instance"
        )
    parameters = ("item",) if mapped and not method else _PARAMETERS[role]
    call = _method(given, method or "__call__") if method or is_class else given
    _require_signature(call, parameters, f"{who} is called with ({', '.join(parameters)})")
    if inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call):
        raise DefinitionError(f"{who} yields, but a handler returns its result: return a list")
    if (is_class or not isinstance(given, type)) and callable(getattr(given, "setup", None)):
        _require_signature(
            _method(given, "setup"), ("state",), f"setup of {who} is called with (state)"
        )
    options = {**defaults, **_config(given, is_class, who), **own}
    policy = Policy(**{key: options[key] for key in Policy._fields if key in options})
    is_async = inspect.iscoroutinefunction(call) or inspect.iscoroutinefunction(type(call).__call__)
    if is_async and policy.max_memory:
        raise DefinitionError(f"{who} is async, so it shares its worker and cannot have max_memory")
    return HandlerSpec(given, name, policy, options.get("retry_on"), is_async)


def name_of(given: Any) -> str | None:
    if isinstance(given, functools.partial):
        return name_of(given.func)
    name = getattr(given, "__name__", None)
    name = name if isinstance(name, str) else type(given).__name__
    return None if name == "<lambda>" else name


def bound_arguments(given: Any) -> Any:
    """What a handler was made with, which is input rather than code."""
    if isinstance(given, functools.partial):
        return given.args, given.keywords, bound_arguments(given.func)
    if inspect.ismethod(given) or inspect.isbuiltin(given):
        return bound_arguments(given.__self__)
    plain = inspect.isroutine(given) or inspect.ismodule(given) or isinstance(given, type)
    return None if plain or hasattr(given, "__wrapped__") else given


def _method(given: Any, name: str) -> Any:
    found = getattr(given, name)
    unbound = isinstance(given, type) and inspect.isfunction(inspect.getattr_static(given, name))
    return functools.partial(found, None) if unbound else found


def _config(given: Any, is_class: bool, who: str) -> dict[str, Any]:
    config = getattr(given, "config", None)
    if not (inspect.ismethod(config) or inspect.isfunction(config)):
        return {}  # an attribute of that name is the handler's own business
    if isinstance(given, type) and isinstance(_method(given, "config"), functools.partial):
        if not is_class:
            return {}
        config = given().config
    _require_signature(config, (), f"config of {who} is called with no arguments")
    options = config()
    if not isinstance(options, Mapping):
        raise DefinitionError(f"config() of {who} must return a dict of options, not {options!r}")
    return checked(options, StepOptions, f"config() of {who}")


def _require_signature(call: Any, parameters: tuple[str, ...], rule: str, advice: str = "") -> None:
    try:
        # A wrapper may add or drop arguments, so what it wraps proves nothing.
        signature = inspect.signature(call, follow_wrapped=False)
    except (ValueError, TypeError):
        return  # some built-ins have none
    try:
        signature.bind(*parameters)
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise DefinitionError(f"{rule}, but takes ({takes}): {advice or error}") from None


def _not_a_handler(given: Any, role: Role) -> str:
    shown = clip(repr(given), 80)
    if inspect.iscoroutine(given):
        given.close()  # or it would warn that it was never awaited
    elif isinstance(given, type) or any(hasattr(given, name) for name in METHODS.values()):
        return f"{shown} has no {METHODS[role]}({', '.join(_PARAMETERS[role])}) method"
    return f"{shown} is not a handler. Did you call the function? Pass f itself, not f()."
