"""Messages and files on their way between the supervisor and a node, in either direction."""

import contextlib
import os
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from queuety_mp.wire.messages import Order

_CHUNK = 1 << 23


class StartWorker(NamedTuple):
    worker: int
    preload: Sequence[str]


class Orders(NamedTuple):
    worker: int
    orders: Sequence[Order]


class StopWorker(NamedTuple):
    worker: int
    grace: float


class Chunk(NamedTuple):
    run: int | None  # None for one of the user's modules
    name: str
    data: bytes
    last: bool


def chunks(
    run: int | None, name: str, path: str, start: int = 0, stop: int | None = None
) -> Iterator[Chunk]:
    """A file that cannot be read arrives short, which its reader reports as damage."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(start)
        while data := file.read(_CHUNK if stop is None else min(_CHUNK, stop - file.tell())):
            yield Chunk(run, name, data, last=False)
    yield Chunk(run, name, b"", last=True)


def unload(chunk: Chunk, directory: str) -> None:
    """The file takes its name only once it is whole."""
    path = f"{directory}/{chunk.name}"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(f"{path}.part", "ab") as file:
        file.write(chunk.data)
    if chunk.last:
        os.rename(f"{path}.part", path)


def take_load(queue: deque[Any]) -> list[Any]:
    """The next messages, in order and of bounded size. A file waits as an iterator of chunks."""
    load: list[Any] = []
    size = 0
    while queue and size < _CHUNK:
        if not isinstance(queue[0], Iterator):
            load.append(queue.popleft())
        elif chunk := next(queue[0], None):
            load.append(chunk)
            size += len(chunk.data)
        else:
            queue.popleft()
    return load
