"""Keeps a script that is loaded for its code from emptying its output files.

It may open one for writing before its run, and loading stops there. So an existing file is only
replaced when the script has finished writing it.
"""

import builtins
import contextlib
import functools
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

_real_open = open
_unfinished: dict[io.FileIO, Any] = {}  # the path that each stand-in is for


@contextlib.contextmanager
def sparing_files(*, even_finished: bool) -> Iterator[None]:
    def spare(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        overwrites = "w" in mode and not isinstance(file, int) and os.path.isfile(file)
        if not overwrites or options.get("opener"):
            return _real_open(file, mode, *arguments, **options)
        options["opener"] = _stand_in
        stream: Any = _real_open(file, mode, *arguments, **options)
        raw = getattr(getattr(stream, "buffer", stream), "raw", stream)
        if not even_finished:
            _unfinished[raw] = os.path.abspath(file)
            raw.close = functools.partial(_finish, raw)
        return stream

    builtins.open = io.open = spare
    try:
        yield
    finally:
        builtins.open = io.open = _real_open
        drop_unfinished()


def drop_unfinished() -> None:
    """Stopping the script closes its files, but that is not finishing them."""
    _unfinished.clear()


def _stand_in(*_: object) -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _finish(raw: io.FileIO) -> None:
    if path := _unfinished.pop(raw, None):
        with _real_open(raw.fileno(), "rb", closefd=False) as new, _real_open(path, "wb") as old:
            new.seek(0)
            shutil.copyfileobj(new, old)
    io.FileIO.close(raw)
