"""Where pickles go: small ones inline, large ones in a file of the run.

A file is the pickle, its out-of-band buffers, their offsets and lengths, and their count.
"""

import contextlib
import mmap
import os
import pickle
import struct
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from queuety_mp.errors import StoreError, writing_to
from queuety_mp.records import Value

INLINE_LIMIT = 1 << 16
# A mapping holds a descriptor for as long as its value lives, so only huge values get one unasked.
_ALWAYS_MAP = 1 << 25
_ALIGNMENT = 64
_PLACE = struct.Struct("<QQ")
_COUNT = struct.Struct("<Q")


class Blobs:
    """A run's files. `fetch` brings one from another machine if it is not here."""

    def __init__(self, directory: str, fetch: Callable[[str], None] | None = None) -> None:
        self.directory = directory
        self.segments: Mapping[str, str] = {}
        self._fetch = fetch

    def path(self, name: str) -> str:
        path = f"{self.directory}/{name}"
        if self._fetch and not os.path.exists(path):
            self._fetch(name)
        return path

    def load(self, value: Value, *, mapped: bool) -> Any:
        """Buffers come writable and private: copied, or mapped copy-on-write."""
        if not value.file:
            return pickle.loads(value.data)
        with self._open(value) as file:
            places = _buffer_places(file, value.size)
            buffers: list[memoryview | bytearray]
            if places and (mapped or value.size >= _ALWAYS_MAP):
                memory = memoryview(mmap.mmap(file.fileno(), value.size, access=mmap.ACCESS_COPY))
                buffers = [memory[offset : offset + length] for offset, length in places]
            else:
                buffers = [_read(file, offset, length) for offset, length in places]
            file.seek(0)
            return pickle.load(file, buffers=buffers)

    def _open(self, value: Value) -> BinaryIO:
        segment = self.segments.get(value.file)
        path = segment if segment and os.path.exists(segment) else self.path(value.file)
        if not os.path.exists(path) or os.path.getsize(path) != value.size:
            run_id = os.path.basename(os.path.dirname(self.directory))
            raise StoreError(f"run {run_id} is damaged: {path} is missing or cut short")
        return open(path, "rb")


class Spill:
    """What a pickler writes to. Use it in a `with`, so that a failure leaves no file."""

    def __init__(self, blobs: Blobs, inline_limit: int = INLINE_LIMIT) -> None:
        self._blobs = blobs
        self._room = inline_limit
        self._parts: list[bytes] = []
        self._buffers: list[memoryview] = []
        self._file: BinaryIO | None = None
        self._name = ""

    def __enter__(self) -> "Spill":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._file:
            if failure:
                os.unlink(self._file.name)
            with contextlib.suppress(OSError):  # `finish` has flushed, or nothing is wanted
                self._file.close()

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        chunk = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self._room -= len(chunk)
        if self._room >= 0:
            self._parts.append(bytes(chunk))
        else:
            with writing_to(self._blobs.directory):
                self._opened().write(chunk)

    def keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if len(raw) < INLINE_LIMIT:
            return True
        self._buffers.append(raw)
        return False

    def finish(self, form: int) -> Value:
        if not (self._file or self._buffers):
            return Value(form, b"".join(self._parts))
        with writing_to(self._blobs.directory):
            size = self._write_buffers()
        return Value(form, b"", self._name, size)

    def _write_buffers(self) -> int:
        file, table = self._opened(), []
        for raw in self._buffers:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            table.append(_PLACE.pack(file.tell(), len(raw)))
            file.write(raw)
        file.write(b"".join(table) + _COUNT.pack(len(table)))
        file.flush()
        return file.tell()

    def _opened(self) -> BinaryIO:
        if self._file is None:
            self._name = os.urandom(8).hex()
            self._file = open(f"{self._blobs.directory}/{self._name}", "xb")  # noqa: SIM115
            self._file.writelines(self._parts)
        return self._file


class Digest:
    """Stands in for a Spill, to hash a pickle without holding it."""

    def __init__(self) -> None:
        from hashlib import sha256

        self.size = 0
        self._hash = sha256()

    def __eq__(self, other: Any) -> bool:
        return bool(self.size == other.size and self._hash.digest() == other._hash.digest())

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        chunk = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self.size += len(chunk)
        self._hash.update(chunk)

    def keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        return True


def _buffer_places(file: BinaryIO, size: int) -> list[tuple[int, int]]:
    (count,) = _COUNT.unpack(os.pread(file.fileno(), _COUNT.size, size - _COUNT.size))
    length = count * _PLACE.size
    return list(_PLACE.iter_unpack(os.pread(file.fileno(), length, size - _COUNT.size - length)))


def _read(file: Any, offset: int, length: int) -> bytearray:
    buffer = bytearray(length)
    file.seek(offset)
    file.readinto(buffer)
    return buffer
