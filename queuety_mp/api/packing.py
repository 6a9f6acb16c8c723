"""Turns a workflow and its input into the records that a run begins with."""

import os
import sys
import types
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from queuety_mp.api.definition import Definition
from queuety_mp.api.handlers import bound_arguments
from queuety_mp.api.origin import is_interactive
from queuety_mp.codec.codec import Codec
from queuety_mp.codec.culprit import closed_over
from queuety_mp.codec.definitions import MISSING, Definitions, look_up
from queuety_mp.codec.fingerprint import Fingerprinter, file_digest, fingerprinted, quick_digest
from queuety_mp.codec.items import spool
from queuety_mp.codec.modules import survey
from queuety_mp.codec.pickler import NAMED_KINDS
from queuety_mp.codec.rebuild import PYTHON
from queuety_mp.core.plan import plan_to_json
from queuety_mp.errors import DefinitionError, SerializationError
from queuety_mp.records import Kind, Record, Value, files_of

Digests = dict[str, str]


def current_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]


def pack_state(codec: Codec, state: Mapping[str, Any], *, keyed: bool) -> tuple[Record, Digests]:
    """Also returns the input's digests, if the run has a key."""
    values = {key: codec.encode(value, f"state[{key!r}]") for key, value in state.items()}
    note = {"values": list(values.items()), "items": None, "files": files_of(values.values())}
    digests = {
        f"state[{str.__str__(k)!r}]": Fingerprinter().hex(v) for k, v in state.items() if keyed
    }
    return Record(Kind.INPUT, note), digests


def pack_items(
    codec: Codec, source: Iterable[Any], limit: int, *, keyed: bool
) -> tuple[Record, Digests]:
    digest = sha256()
    if keyed and isinstance(source, set | frozenset):
        digest.update(Fingerprinter().digest(source))
    elif keyed:
        source = fingerprinted(source, digest)
    items, files = spool(codec, source, limit)
    note = {"values": [], "items": items, "files": files}
    digests = {"the number of items": str(items.total), "the items": digest.hexdigest()}
    return Record(Kind.INPUT, note), digests if keyed else {}


def adopt_todays(definitions: Definitions, keys: Iterable[str]) -> None:
    """Stored results may name classes that today's handlers no longer mention."""
    found = {key: look_up(sys.modules["__main__"], key) for key in keys}
    definitions.adopt(
        {
            key: obj
            for key, obj in found.items()
            if obj is not MISSING and hasattr(obj, "__qualname__") and definitions.by_value(obj)
        }
    )


def pack_code(
    codec: Codec, definition: Definition, origin: Mapping[str, Any], *, keyed: bool, inline: bool
) -> dict[str, Any]:
    if not definition.steps:
        raise DefinitionError(f"workflow {definition.name!r} has no steps")
    definitions = codec.definitions
    definitions.collecting = True
    in_input = set(definitions.by_key)
    roots = {name: spec.given for name, spec in definition.handlers()}
    roots.update({f"{name}: retry_on": spec.retry_on for name, spec in definition.handlers()})
    bundle: Value | None = None
    stored_files, shipped_globals = set(filter(None, [origin["script"]])), {}
    retry_on: Value | None = None
    try:
        if definition.is_map:  # for when only its function is replaced
            retry_on = codec.encode(definition.steps[0].handlers[0].retry_on, "retry_on")
        bundle, pickler = codec.encode_code(definition.code(), roots)
        stored_files |= pickler.source_files
        shipped_globals = pickler.globals
    except SerializationError:
        if not inline:  # inline, a mock is as good a handler as any
            raise
    libraries, own_files = survey(definitions.modules)
    note = {
        "plan": plan_to_json(definition.plan()),
        "bundle": bundle,
        "retry_on": retry_on,
        "files": files_of(filter(None, [bundle, retry_on])),
        "python": PYTHON,
        "path": current_path(),
        "libraries": libraries,
        "keys": list(definitions.by_key),
        "origin": origin,
        "scripts": _digests(stored_files),
        "modules": _digests(own_files),
        "captured": captured_digests(definition, shipped_globals),
    }
    if is_interactive():
        named = {**shipped_globals, **definitions.by_key}
        note["names"] = {name: quick_digest(obj, definitions) for name, obj in named.items()}
    if keyed:
        note.update(_keyed_digests(definition, definitions, in_input))
    return note


def captured_digests(definition: Definition, shipped_globals: Mapping[str, Any]) -> dict[str, Any]:
    """The data that the code takes along, by name. One that is too large to check gets None."""
    values = {name: v for name, v in shipped_globals.items() if not name.startswith("__")}
    for label, spec in definition.handlers():
        if (arguments := bound_arguments(spec.given)) is not None:
            values[f"the arguments of {label}"] = arguments
        elif isinstance(spec.given, types.FunctionType):
            values.update(closed_over(spec.given))
    return {
        name: quick_digest(value, None)
        for name, value in values.items()
        if not isinstance(value, (*NAMED_KINDS, types.ModuleType))
    }


def _digests(paths: Iterable[str]) -> dict[str, str]:
    return {os.path.abspath(path): digest for path in paths if (digest := file_digest(path))}


def _keyed_digests(
    definition: Definition, definitions: Definitions, in_input: set[str]
) -> dict[str, Any]:
    code = Fingerprinter(definitions)
    # Retry options and limits cannot change what a completed run's result is.
    shape = [
        (s.name, str(s.kind), s.items_key, s.result_key, str(s.mode), s.quorum, s.lazy)
        for s in definition.plan().steps
    ]
    handlers = {name: spec.given for name, spec in definition.handlers()}
    fingerprints = {"the workflow": code.hex((shape, handlers))}
    # Each apart, so that where a cycle is cut does not depend on which came first.
    for key, obj in definitions.by_key.items():
        if isinstance(obj, type) or key in in_input:
            fingerprints[key] = Fingerprinter(definitions).hex(obj)
    arguments = {name: Fingerprinter().hex(bound_arguments(it)) for name, it in handlers.items()}
    return {"fingerprints": fingerprints, "arguments": arguments}
