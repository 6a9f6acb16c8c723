"""Exceptions to notes and back. The traceback always travels as text."""

import contextlib
import traceback
from collections.abc import Mapping
from typing import Any

from queuety_mp import errors
from queuety_mp.codec import rebuild
from queuety_mp.codec.codec import Codec
from queuety_mp.codec.modules import THIS_PACKAGE, place
from queuety_mp.records import Value, files_of
from queuety_mp.text import clip

_MESSAGE_LIMIT = 10_000
_TRACEBACK_LIMIT = 30_000
_RAISED_BY_SUPERVISOR = {
    "WorkerCrashed": errors.WorkerCrashed,
    "BranchTimeout": errors.BranchTimeout,
    "MemoryError": MemoryError,
    "StateError": errors.StateError,
}


def brief(error: BaseException) -> dict[str, Any]:
    """Enough for an attempt that will be made again."""
    try:
        message = str(error)
    except Exception:
        message = "(its __str__ failed)"
    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    return {
        "type": type(error).__name__,
        "message": clip(message, _MESSAGE_LIMIT),
        "where": place([frame for frame in frames if not frame[0].startswith(THIS_PACKAGE)]),
    }


def describe(codec: Codec, error: BaseException) -> dict[str, Any]:
    note = brief(error)
    note["traceback"] = format_traceback(error)
    if value := _encode(codec, error):
        note.update(exception=tuple(value), files=files_of([value]))
    return note


def format_traceback(error: BaseException) -> str:
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename.startswith(THIS_PACKAGE):
        entry = entry.tb_next
    return clip("".join(traceback.format_exception(type(error), error, entry)), _TRACEBACK_LIMIT)


def _encode(codec: Codec, error: BaseException) -> Value | None:
    with contextlib.suppress(Exception):
        return codec.encode(error, "error", check=True)
    # Keep the type, which is what `except` needs, and all the attributes that can travel.
    with contextlib.suppress(Exception):
        arguments = tuple(each if _travels(codec, each) else repr(each) for each in error.args)
        kind = type(error)
        stand_in = _Stripped(
            kind, arguments, {k: v for k, v in vars(error).items() if _travels(codec, v)}
        )
        return codec.encode(stand_in, "error", check=True)
    return None


class _Stripped:
    def __init__(self, kind: type, arguments: tuple[Any, ...], attributes: dict[str, Any]) -> None:
        self._reduction = (
            rebuild.exception,
            (kind, rebuild.built_in_base(kind), arguments),
            attributes,
            None,
            None,
            rebuild.fill_exception,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


def _travels(codec: Codec, obj: object) -> bool:
    try:
        codec.encode(obj, "", check=True)
    except Exception:
        return False
    return True


def revive(codec: Codec, note: Mapping[str, Any]) -> BaseException:
    """The handler's own exception, caused by its traceback in the worker."""
    error: BaseException = errors.RemoteError(f"{note['type']}: {note['message']}")
    if "exception" in note:
        with contextlib.suppress(Exception):
            decoded = codec.decode(Value(*note["exception"]))
            # A handler's sys.exit() or KeyboardInterrupt must not end the caller.
            error = decoded if isinstance(decoded, Exception) else error
    elif note["type"] in _RAISED_BY_SUPERVISOR:
        error = _RAISED_BY_SUPERVISOR[note["type"]](note["message"])
    if text := note.get("traceback"):
        error.__cause__ = errors.RemoteError(f"in the worker:\n{text.rstrip()}")
    return error
