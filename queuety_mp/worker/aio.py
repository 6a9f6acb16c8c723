"""Async branches, many at once on one event loop."""

import asyncio
import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable, Coroutine, Iterator
from types import FrameType
from typing import Any

from queuety_mp.codec.modules import place
from queuety_mp.wire.messages import Cause, Ended, Fault, Lingering, Outcome
from queuety_mp.worker import context
from queuety_mp.worker.call import Call
from queuety_mp.worker.link import Link, Stopped
from queuety_mp.worker.offshoots import Offshoots, note_offshoots, of_branch


@functools.cache
def event_loop() -> asyncio.AbstractEventLoop:
    """One for the life of the process, because what `setup` opens is tied to it."""
    return asyncio.new_event_loop()


def run_to_end(coroutine: Coroutine[Any, Any, Any]) -> Any:
    if asyncio._get_running_loop() is None:
        return _drive(coroutine)
    # Inline in a notebook, this thread is already running a loop.
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_drive, coroutine).result()


def _drive(coroutine: Coroutine[Any, Any, Any]) -> Any:
    task = event_loop().create_task(coroutine)
    try:
        return event_loop().run_until_complete(task)
    finally:
        if task.cancel():
            event_loop().run_until_complete(asyncio.wait([task]))


async def attempt(
    call: Call,
    load: Callable[[], None],
    setup_lock: asyncio.Lock,
    offshoots: Offshoots | None = None,
) -> Outcome:
    session = call.session
    context.in_task.set(call.current)
    try:
        load()
        handler = session.handler(call.task)
        async with setup_lock:
            if session.needs_setup(handler):
                with session.setting_up(handler) as pending:
                    if inspect.isawaitable(pending):
                        await pending
        of_branch.set(offshoots)  # only now: what `setup` starts is for every branch
        call.begin(handler)
        output = handler.call(*call.arguments())
        return call.returned(await output if inspect.isawaitable(output) else output)
    except BaseException as error:
        return call.raised(error)


class _Cancelled(Stopped, asyncio.CancelledError):
    """For a branch that is stopped between two awaits, where the loop cannot cancel it."""


class AsyncBranches:
    """`finish` reports a task's end. `on_message` is called when the pool has more to say."""

    def __init__(
        self, link: Link, finish: Callable[..., None], fd: int, on_message: Callable[[], None]
    ) -> None:
        self._link = link
        self._finish = finish
        self._loop = event_loop()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._timed_out: dict[int, Fault] = {}
        self._setup_lock = asyncio.Lock()
        self._fd, self._on_message = fd, on_message
        note_offshoots(self._loop)

    def __bool__(self) -> bool:
        return bool(self._tasks)

    def start(self, call: Call, load: Callable[[], None]) -> None:
        ticket = call.task.ticket

        def unless_it_ran(task: "asyncio.Task[None]") -> None:
            if self._link.stopping:
                self._forget(ticket)
            elif ticket in self._tasks:  # a neighbour cancelled it before its first step
                self.start(call, load)

        self._tasks[ticket] = self._loop.create_task(self._branch(call, load))
        self._tasks[ticket].add_done_callback(unless_it_ran)

    def run(self) -> None:
        """Until no branch is left."""
        self._loop.add_reader(self._fd, self._on_message)
        try:
            while self._tasks:
                # The loop lets these out from any task; the branch that awaits it gets them too.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    self._loop.run_forever()
        finally:
            self._loop.remove_reader(self._fd)

    def time_out(self, ticket: int) -> None:
        if task := self._tasks.get(ticket):
            self._timed_out[ticket] = _where_stuck(task)
            task.cancel()

    def stop(self) -> None:
        """Called by the signal handler: cancel every branch, and break into one that blocks."""
        self._link.stopping = True
        running = asyncio.current_task(self._loop)
        self._loop.call_soon_threadsafe(self._cancel_all_but, running)
        if running in self._tasks.values():
            self._link.stop(_Cancelled)

    def _cancel_all_but(self, broken_into: "asyncio.Task[Any] | None") -> None:
        for ticket, task in list(self._tasks.items()):
            self._link.send(Ended(ticket, self._timed_out.get(ticket) or _where_stuck(task)))
            if task is not broken_into:  # a second cancellation would cut its clean-up short
                task.cancel()

    async def _branch(self, call: Call, load: Callable[[], None]) -> None:
        ticket = call.task.ticket
        offshoots = Offshoots()
        try:
            outcome = await attempt(call, load, self._setup_lock, offshoots)
            if fault := self._timed_out.get(ticket):
                offshoots.kill_commands()
                if running := [each for each in list(offshoots.calls) if not each.cancel()]:
                    self._link.send(Lingering(ticket, fault))
                    await asyncio.wait(map(asyncio.wrap_future, running))
                self._finish(Ended(ticket, fault))
            else:
                self._finish(outcome, Ended(ticket))
        except Stopped:
            pass
        finally:
            offshoots.let_go()
            self._forget(ticket)

    def _forget(self, ticket: int) -> None:
        self._tasks.pop(ticket, None)
        self._timed_out.pop(ticket, None)
        if not self._tasks:
            self._loop.stop()


def _where_stuck(task: "asyncio.Task[None]") -> Fault:
    frames = [(frame, frame.f_lineno) for frame in _awaiting(task.get_coro())][2:]
    stack = "".join(traceback.StackSummary.extract(iter(frames)).format())
    where = place([(frame.f_code.co_filename, line) for frame, line in frames])
    return Fault(Cause.TIMEOUT, stack=stack, where=where)


def _awaiting(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
