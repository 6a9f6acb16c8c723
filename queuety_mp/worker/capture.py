"""Sends a handler's log records and warnings to the run. Prints go through the pool's pipes."""

import logging
import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from queuety_mp.text import clip
from queuety_mp.wire.messages import Said
from queuety_mp.worker.link import Link

_TEXT_LIMIT = 100_000


class Capture(logging.Handler):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link
        self._run = 0
        self._levels: Mapping[str, int] = {}
        sys.stdout = sys.__stdout__ = _line_buffered(1)  # type: ignore[misc]
        sys.stderr = sys.__stderr__ = _line_buffered(2)  # type: ignore[misc]
        logging.root.addHandler(self)
        warnings.showwarning = self._show_warning
        self._as_set_up = self._settings()

    @property
    def was_disturbed(self) -> bool:
        """Whether a handler has redirected or silenced what another run's handlers would say."""
        try:
            return self._settings() != self._as_set_up
        except OSError:  # it closed a descriptor
            return True

    def _settings(self) -> tuple[object, ...]:
        # Libraries add filters on import, but for their own modules, messages or categories.
        sweeping = [
            (action, category)
            for action, message, category, module, _ in warnings.filters
            if not (message or module) and category.__module__ == "builtins" and action != "default"
        ]
        streams = [(s, getattr(s, "closed", True)) for s in (sys.stdout, sys.stderr)]
        logs = (list(logging.root.handlers), logging.root.manager.disable)
        return sweeping, streams, logs, os.fstat(1).st_ino, os.fstat(2).st_ino

    def switch_to(self, run: int, levels: Mapping[str, int]) -> None:
        self._run = run
        if levels != self._levels:
            for name in {*self._levels, *levels}:
                logging.getLogger(name).setLevel(levels.get(name, logging.NOTSET))
            self._levels = levels
        # Touching the filters makes Python forget which warnings an earlier run has shown.
        warnings.simplefilter("default", append=True)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)
        except Exception:
            self.handleError(record)
            return
        fields = {name: _portable(value) for name, value in vars(record).items()}
        fields.update(msg=_portable(record.message), args=None, exc_info=None)
        self._say({"log": fields, "logger": _first_logger_not_yet_served(record.name)}, text)

    def _show_warning(
        self,
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        *_: object,
        **__: object,
    ) -> None:
        warning = {
            "message": _portable(str(message)),
            "categories": [(kind.__module__, kind.__qualname__) for kind in category.__mro__],
            "filename": filename,
            "lineno": lineno,
        }
        self._say({"warning": warning}, f"{category.__name__}: {message}")

    def _say(self, entry: dict[str, Any], as_text: str) -> None:
        if os.getpid() == self._link.pid:
            self._link.send(Said(self._run, entry))
        else:  # a forked child must keep off the worker's channel
            print(as_text, file=sys.stderr)


def _line_buffered(fd: int) -> Any:
    return open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)


def _portable(value: object) -> object:
    if value is None or type(value) in (int, float, bool):
        return value
    try:
        return clip(str(value), _TEXT_LIMIT)
    except Exception:
        return f"<a {type(value).__name__}>"


def _first_logger_not_yet_served(name: str) -> str:
    """Handlers that a module adds on import exist on both sides, and must not fire on both."""
    logger = logging.getLogger(name)
    while logger.parent:
        if any(not isinstance(each, logging.NullHandler) for each in logger.handlers):
            name = logger.parent.name
        logger = logger.parent
    return name
