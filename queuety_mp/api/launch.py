"""Starts a run, or under a key takes up the one that is there."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from queuety_mp.api import client, packing, parting
from queuety_mp.api.definition import Definition
from queuety_mp.api.handover import Claim, amend, check_placement, hand_over
from queuety_mp.api.origin import command, describe_origin, tell
from queuety_mp.api.run import Run
from queuety_mp.codec.blobs import Blobs
from queuety_mp.codec.codec import Codec
from queuety_mp.codec.definitions import Definitions
from queuety_mp.errors import DefinitionError, SerializationError, writing_to
from queuety_mp.records import Kind, Record
from queuety_mp.store.folder import Header, RunFolder
from queuety_mp.store.root import Store, erase, id_for, new_id
from queuety_mp.text import byte_size

LARGE_STORE = 5_000_000_000


class Job(NamedTuple):
    definition: Definition
    subject: object  # the workflow or the mapped function, as the user's variable holds it
    state: Mapping[str, Any] = {}
    items: Iterable[Any] | None = None  # for a map


# Set while the command line loads a file, which must start no run of its own.
intercept: Callable[[Job | None], None] | None = None
_calls = itertools.count(1)


def start(job: Job, options: Mapping[str, Any]) -> Run:
    if intercept:
        intercept(job)
    check_placement(options)
    if not options.get("inline"):
        client.supervisor()  # it boots while the input is packed
    parting.discard_abandoned()
    store = Store(options.get("store")).open(create=True)
    key, definitions = options.get("key"), Definitions(collecting=True)
    origin = describe_origin(job.subject, next(_calls))
    staged, held = store.stage()
    with Claim(held) as claim:
        try:
            header, code = _build(staged, job, options, definitions, origin)
            folder = store.publish(staged, id_for(key) if key else new_id())
        finally:
            erase(staged)
        if folder:
            run = hand_over(
                folder, claim, code["path"], options, definitions, job.definition.code()
            )
            mention_if_large(store, store.size_if_not_weighed_lately())
            return run
    from queuety_mp.api.keyed import take_up

    assert key
    return take_up(store.folder(id_for(key)), job.definition, header, code, definitions, options)


@contextlib.contextmanager
def refusing_what_cannot_travel() -> Iterator[None]:
    try:
        yield
    except SerializationError as error:
        raise DefinitionError(str(error)) from None


def _build(
    staged: RunFolder,
    job: Job,
    options: Mapping[str, Any],
    definitions: Definitions,
    origin: Mapping[str, Any],
) -> tuple[Header, dict[str, Any]]:
    codec = Codec(Blobs(staged.files_path), definitions)
    key, seed, keyed = options.get("key"), options.get("seed"), bool(options.get("key"))
    with refusing_what_cannot_travel():
        if job.items is None:
            given, digest = packing.pack_state(codec, job.state, keyed=keyed)
        else:
            limit = job.definition.plan().max_items
            given, digest = packing.pack_items(codec, job.items, limit, keyed=keyed)
        inline = options.get("inline", False)
        code = packing.pack_code(codec, job.definition, origin, keyed=keyed, inline=inline)
    header = Header(
        job.definition.name,
        time.time(),
        int.from_bytes(os.urandom(4)) if seed is None else seed,
        os.getcwd(),
        key,
        digest,
        temporary=job.items is not None and not keyed,
    )
    with writing_to(staged.store_path):
        staged.write_header(header)
        amend(staged, 0, [Record(Kind.CODE, code), given])
    return header, code


def mention_if_large(store: Store, size: int) -> None:
    if size >= LARGE_STORE:
        prune = command("prune", "--store", store.path)
        tell(f"the store holds {byte_size(size)} of runs. To remove the completed ones: {prune}")
