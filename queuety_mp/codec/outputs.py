"""For-each outputs as fragments of one pickle, so that thousands decode in a single call.

A fragment is a protocol 3 pickle without its STOP. That protocol numbers its memo entries
explicitly, so fragments that were pickled apart can follow one another. It is used only for
built-in values; any other output is a whole Value, named by a persistent id.
"""

import io
import pickle
import struct
from typing import Any

from queuety_mp.codec.codec import Codec
from queuety_mp.records import Form, Value

_BUILT_INS = (set, frozenset, complex, bytearray, range)


class NotPlain(Exception):
    pass


class PlainPickler(pickle.Pickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, 3, fix_imports=False)

    def reducer_override(self, obj: object) -> Any:
        if type(obj) in _BUILT_INS or (type(obj) is type and obj in _BUILT_INS):
            return NotImplemented
        raise NotPlain


def fragment(value: Value) -> bytes:
    if value.file:
        return pickle.dumps((value.file, value.size), 3)[:-1] + pickle.BINPERSID
    return pickle.BINBYTES + struct.pack("<I", len(value.data)) + value.data + pickle.BINPERSID


class _Unpickler(pickle.Unpickler):
    codec: Codec

    def persistent_load(self, stored: Any) -> Any:
        if isinstance(stored, bytes):
            return self.codec.decode(Value(Form.OBJECT, stored))
        return self.codec.decode(Value(Form.OBJECT, b"", *stored))


def decode_outputs(codec: Codec, payload: bytes, count: int) -> list[Any]:
    """`count` may be fewer than the payload holds, when a quorum was met part of the way in."""
    whole = pickle.MARK + payload + pickle.LIST + pickle.STOP
    unpickler = _Unpickler(io.BufferedReader(io.BytesIO(whole), len(whole)))
    unpickler.codec = codec
    outputs: list[Any] = unpickler.load()
    del outputs[count:]
    return outputs
