"""Shows what handlers printed, logged and warned, as if they had done it in this process."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from queuety_mp.api.origin import tell
from queuety_mp.codec.definitions import look_up
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.output import read_output

_BYTES_AT_A_TIME = 1 << 20  # so that a flood leaves time for progress and timeouts


class Relay:
    def __init__(self, folder: RunFolder) -> None:
        self.muted = False
        self._folder = folder
        self._offset = self._size()
        self._notices: set[str] = set()
        self._warned: dict[str, dict[Any, Any]] = {}

    @property
    def has_news(self) -> bool:
        return not self.muted and self._size() > self._offset

    def show(self, *, all_of_it: bool) -> None:
        enough = self._offset + _BYTES_AT_A_TIME
        for entry, offset in read_output(self._folder, self._offset):
            self._offset = offset
            self._show(entry)
            if self._offset > enough and not all_of_it:
                break
        for stream in (sys.stdout, sys.stderr):
            stream.flush()

    def _size(self) -> int:
        with contextlib.suppress(OSError):
            return os.stat(self._folder.output_path).st_size
        return 0

    def _show(self, entry: Mapping[str, Any]) -> None:
        if "stream" in entry:
            stream = getattr(sys, entry["stream"])
            encoding = getattr(stream, "encoding", None) or "utf-8"
            stream.write(entry["text"].encode(encoding, "backslashreplace").decode(encoding))
        elif "log" in entry:
            record = logging.makeLogRecord(entry["log"])
            logger = logging.getLogger(entry["logger"])
            unserved = entry["logger"] == record.name or logger.hasHandlers()
            if unserved and logger.manager.disable < record.levelno:
                logger.handle(record)
        elif "warning" in entry:
            self._warn(**entry["warning"])
        elif entry["notice"] not in self._notices:
            self._notices.add(entry["notice"])
            tell(entry["notice"])

    def _warn(self, message: str, categories: list[list[str]], filename: str, lineno: int) -> None:
        known = (look_up(sys.modules.get(module), name) for module, name in categories)
        category = next(kind for kind in known if isinstance(kind, type))
        try:
            registry = self._warned.setdefault(filename, {})
            warnings.warn_explicit(message, category, filename, lineno, "__main__", registry)
        except Exception:
            # An "error" filter cannot fail a branch that has already gone on.
            warnings.showwarning(message, category, filename, lineno)
