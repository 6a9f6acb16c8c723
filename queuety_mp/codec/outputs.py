"""For-each outputs as fragments of one pickle, so that thousands decode in a single call.

A fragment is a quick pickle without its STOP, or a whole Value named by a persistent id. Quick
pickles may refer to classes in a prelude, which leaves nothing on the stack.
"""

import io
import pickle
import struct
from typing import Any

from queuety_mp.codec import rebuild
from queuety_mp.codec.codec import Codec
from queuety_mp.codec.collector import collector_paused
from queuety_mp.records import Form, Value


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
    token = rebuild.scope.set(codec)
    try:
        with collector_paused():
            outputs: list[Any] = unpickler.load()
    finally:
        rebuild.scope.reset(token)
    del outputs[count:]
    return outputs
