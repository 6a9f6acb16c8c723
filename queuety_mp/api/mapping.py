"""The one-line forms, each a workflow of one for-each step."""

import contextlib
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from typing import Any, TypeVar, Unpack, overload

from queuety_mp.api import launch, ownership, parting, sigterm
from queuety_mp.api.definition import Definition, StepSpec
from queuety_mp.api.handlers import examine
from queuety_mp.api.options import MapOptions, checked
from queuety_mp.api.run import Run
from queuety_mp.api.waiting import stop
from queuety_mp.core.plan import ForEachMode, StepKind
from queuety_mp.errors import DefinitionError, WorkflowFailed
from queuety_mp.records import Status
from queuety_mp.results.index import in_order
from queuety_mp.store.root import Store
from queuety_mp.wire.messages import Role

T = TypeVar("T")
R = TypeVar("R")
_Async = Callable[[T], Coroutine[Any, Any, R]]


@overload
def map(fn: _Async[T, R], items: Iterable[T], **options: Unpack[MapOptions]) -> list[R]: ...
@overload
def map(fn: Callable[[T], R], items: Iterable[T], **options: Unpack[MapOptions]) -> list[R]: ...
def map(fn: Callable[[T], Any], items: Iterable[T], **options: Unpack[MapOptions]) -> list[Any]:
    """`[fn(item) for item in items]`, in parallel and with checkpoints."""
    outputs: list[Any] = []
    with _to_its_end(fn, items, ForEachMode.ALL, options, "map()") as run:
        for chunk in _chunks(run, items):
            outputs += chunk
        _raise_handlers_error(run)
    return outputs


@overload
def imap(
    fn: _Async[T, R], items: Iterable[T], **options: Unpack[MapOptions]
) -> Generator[R, None, None]: ...
@overload
def imap(
    fn: Callable[[T], R], items: Iterable[T], **options: Unpack[MapOptions]
) -> Generator[R, None, None]: ...
def imap(
    fn: Callable[[T], Any], items: Iterable[T], **options: Unpack[MapOptions]
) -> Generator[Any, None, None]:
    """Like `map`, but yields outputs in order as they are ready. Leaving early stops the work."""
    outputs = _streamed(_start(fn, items, ForEachMode.ALL, options, "imap()"), items)
    next(outputs)  # a generator that never began could not stop its run
    return outputs


@overload
def first(fn: _Async[T, R], items: Iterable[T], **options: Unpack[MapOptions]) -> R: ...
@overload
def first(fn: Callable[[T], R], items: Iterable[T], **options: Unpack[MapOptions]) -> R: ...
def first(fn: Callable[[T], Any], items: Iterable[T], **options: Unpack[MapOptions]) -> Any:
    """The output of the first call that succeeds. The others are stopped."""
    with _to_its_end(fn, items, ForEachMode.FIRST_SUCCESS, options, "first()") as run:
        run.wait()
        _raise_handlers_error(run)
        (entry,) = run.results()
    return entry["output"]


def map_definition(
    fn: Callable[[Any], Any], mode: str, options: Mapping[str, Any], name: str | None = None
) -> Definition:
    spec = examine(fn, Role.BRANCH, {}, options, mapped=True)
    fanout = {"mode": mode, "keep_going": options.get("keep_going", False)}
    step = StepSpec(StepKind.FOR_EACH, name, (spec,), fanout=fanout)
    return Definition(name or spec.name or "map", options, (step,))


def _start(
    fn: Callable[[Any], Any], items: Iterable[Any], mode: str, given: Mapping[str, Any], where: str
) -> Run:
    options = checked(given, MapOptions, where)
    definition = map_definition(fn, mode, options)
    if not (hasattr(items, "__iter__") or hasattr(items, "__getitem__")):
        raise DefinitionError(f"{where} needs an iterable of items, not a {type(items).__name__}")
    return launch.start(launch.Job(definition, fn, items=items), options)


@contextlib.contextmanager
def _to_its_end(*arguments: Any) -> Iterator[Run]:
    with sigterm.deferred():
        run = _start(*arguments)
        with run._folder.being_read():
            yield run
    _discard(run)


def _streamed(run: Run, items: Iterable[Any]) -> Generator[Any, None, None]:
    try:
        with run._folder.being_read(), contextlib.closing(_chunks(run, items)) as chunks:
            yield None
            for chunk in chunks:
                yield from chunk
            _raise_handlers_error(run)
        _discard(run)
    except GeneratorExit:
        driver = ownership.owned.get(run._folder.path)
        if driver and driver is run._driver:
            stop(driver)
        parting.seen(run._folder)
        if run._folder.header.temporary:
            parting.abandon(run._folder)
        raise


def _chunks(run: Run, items: Iterable[Any]) -> Generator[list[Any], None, None]:
    if not isinstance(items, set | frozenset) or run._folder.header.temporary:
        yield from _in_order(run)
    elif run.wait() == Status.COMPLETED:
        # A set iterates differently in each process, and a keyed run may be from another.
        outputs = {entry["item"]: entry["output"] for entry in run.results()}
        yield [outputs[item] for item in items]


def _in_order(run: Run) -> Iterator[list[Any]]:
    reader = run._reader
    with run._watch() as watch:
        if visit := reader.reach(None, watch.pause):
            outcomes = reader.outcomes(visit)
            for record in in_order(reader.follow(visit.first, watch.pause), run._folder.records):
                yield outcomes.outputs(record)
                watch.refresh()
        watch.until_ended(None)


def _raise_handlers_error(run: Run) -> None:
    try:
        run._raise_unless_completed()
        return
    except WorkflowFailed as failed:
        error = failed.__cause__ or failed
        if error is not failed:
            error.add_note(f"In run {run.id}, {failed}")
    raise error


def _discard(run: Run) -> None:
    if run._folder.header.temporary:
        Store(run._folder.store_path).delete(run._folder)
