"""A run's log: records appended one after another, each with a checksum."""

import struct
from collections.abc import Iterator
from typing import BinaryIO
from zlib import crc32

from queuety_mp.records import Record, from_json, to_json

_CHECKSUM = struct.Struct("<I")
# kind, start, size, attempt, worker, began, ended, then the lengths of the note and the payload
_FIELDS = struct.Struct("<BQIIIddII")
_HEADER_SIZE = _CHECKSUM.size + _FIELDS.size
_SURELY_PRESENT = 1 << 22


def encode_record(record: Record) -> bytes:
    note = to_json(record.note) if record.note else b""
    head = _FIELDS.pack(record.kind, *record[2:-1], len(note), len(record.payload)) + note
    return _CHECKSUM.pack(crc32(record.payload, crc32(head))) + head + record.payload


def read_records(file: BinaryIO, start: int, stop: int | None) -> Iterator[tuple[Record, int]]:
    """Yield each whole record with the offset of its end, up to the first that is not whole."""
    offset = file.seek(start)
    while stop is None or offset < stop:
        header = file.read(_HEADER_SIZE)
        if len(header) < _HEADER_SIZE:
            return
        kind, *fields, note_size, payload_size = _FIELDS.unpack_from(header, _CHECKSUM.size)
        body_size = note_size + payload_size
        if body_size > _SURELY_PRESENT and not _holds(file, body_size):
            return
        body = file.read(body_size)
        if crc32(body, crc32(header[_CHECKSUM.size :])) != _CHECKSUM.unpack_from(header)[0]:
            return
        offset += _HEADER_SIZE + body_size
        note = from_json(body[:note_size]) if note_size else {}
        yield Record._make((kind, note, *fields, body[note_size:])), offset


def _holds(file: BinaryIO, size: int) -> bool:
    """A torn header can claim gigabytes, which must not be allocated."""
    here = file.tell()
    return file.seek(0, 2) - file.seek(here) >= size
