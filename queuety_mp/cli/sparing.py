"""Keeps a script that is loaded for its code from emptying its output files.

It may open one for writing before its run, and loading stops there. So the old file is set aside,
and is replaced only if the script finishes the new one.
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
        self._aside: dict[str, str] = {}

    def set_aside(self, path: str) -> None:
        known = path in self._aside or path in self._aside.values()
        if not known and os.path.isfile(path) and os.access(path, os.W_OK):
            aside = f"{os.path.dirname(path)}/.queuety-kept-{os.urandom(4).hex()}"
            os.rename(path, aside)
            self._aside[path] = aside

    def settle(self) -> None:
        import psutil

        unfinished = {file.path for file in psutil.Process().open_files()}
        for path, aside in list(self._aside.items()):
            if self.even_finished or path in unfinished:
                os.rename(aside, path)
            elif os.path.exists(path):
                shutil.copyfile(path, aside)  # which has the file's mode, owner and links
                os.rename(aside, path)
            else:
                os.unlink(aside)
            del self._aside[path]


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
            _sparing.set_aside(os.path.realpath(os.fsdecode(file)))
