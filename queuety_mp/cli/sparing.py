"""Keeps a script that is loaded for its code from emptying its output files.

It may open one for writing before its run, and loading stops there. So a copy of the old file is
kept, and put back unless the script finishes the new one.
"""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from typing import Any

_sparing: "_Sparing | None" = None


class _Sparing:
    def __init__(self, even_finished: bool) -> None:
        self.even_finished = even_finished
        self._copies: dict[str, str] = {}

    def keep(self, given: str) -> None:
        path = os.path.realpath(given)
        if given.startswith(("/dev/", "/proc/")) or not os.path.isfile(path):
            return
        if path not in self._copies and os.access(path, os.W_OK):
            self._copies[path] = shutil.copy2(path, f"{path}.kept-{os.urandom(4).hex()}")

    def settle(self) -> None:
        import psutil

        held = psutil.Process().open_files()
        unfinished = {file.path for file in held if getattr(file, "mode", "w") != "r"}
        while self._copies:
            path, copy = self._copies.popitem()
            if self.even_finished or path in unfinished:
                os.replace(copy, path)
            else:
                os.unlink(copy)


@contextlib.contextmanager
def sparing_files(*, even_finished: bool) -> Iterator[None]:
    global _sparing
    sparing = _sparing = _Sparing(even_finished)
    sys.addaudithook(_before_opening)
    try:
        yield
    except BaseException:
        sparing.even_finished = True  # the error closed them
        raise
    finally:
        _sparing = None
        sparing.settle()


def settle_files() -> None:
    """Call this before stopping the script, which closes its files without finishing them."""
    if _sparing:
        _sparing.settle()


def _before_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if _sparing and event == "open":
        file, mode, _ = arguments
        if mode and "w" in mode and not isinstance(file, int):
            _sparing.keep(os.fsdecode(file))
