"""A worker process: takes orders from its pool until the channel closes."""

import atexit
import contextlib
import faulthandler
import gc
import importlib
import linecache
import os
import signal
import socket
import sys
from collections import deque
from typing import TYPE_CHECKING, Any, NoReturn

from queuety_mp.codec.blobs import Blobs
from queuety_mp.records import Value
from queuety_mp.results.entries import RunCodec
from queuety_mp.store.folder import RunFolder
from queuety_mp.wire.channel import Channel
from queuety_mp.wire.journal import Journal
from queuety_mp.wire.launch import WORKER_VARIABLE
from queuety_mp.wire.lifeline import kill_group_on_exit, signal_group_when_broken
from queuety_mp.wire.messages import (
    Cancel,
    CloseRun,
    Ended,
    Environment,
    Imported,
    OpenRun,
    OpenStage,
    Task,
)
from queuety_mp.worker import imports
from queuety_mp.worker.call import Call
from queuety_mp.worker.capture import Capture
from queuety_mp.worker.generators import reseed_modules
from queuety_mp.worker.heaps import guard_heaps
from queuety_mp.worker.link import Link, Stopped, flush_streams
from queuety_mp.worker.remote import remote_codec
from queuety_mp.worker.runner import run_task
from queuety_mp.worker.session import Session
from queuety_mp.worker.threads import CpuShare

if TYPE_CHECKING:
    from queuety_mp.worker.aio import AsyncBranches


def main(channel_fd: int, journal_fd: int, lifeline_fd: int) -> NoReturn:
    status, worker = 0, None
    try:
        signal_group_when_broken(lifeline_fd, signal.SIGKILL)
        kill_group_on_exit()
        os.set_inheritable(channel_fd, False)
        os.set_inheritable(journal_fd, False)
        worker = Worker(Channel(socket.socket(fileno=channel_fd)), journal_fd)
        worker.serve()
        if not worker.was_stopped:
            atexit._run_exitfuncs()
    except Stopped:
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    finally:
        flush_streams()
        if worker and worker.was_stopped:  # the signal may be the handler's own, or a stranger's
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        os._exit(status)


class Worker:
    def __init__(self, channel: Channel, journal_fd: int) -> None:
        self._channel = channel
        self._link = Link(channel.send, Journal(journal_fd))
        self._capture = Capture(self._link)
        self._cpus = CpuShare()
        self._sessions: dict[int, Session] = {}
        self._surroundings: dict[int, tuple[dict[str, str], list[str]]] = {}
        self._active: Session | None = None
        self._async: AsyncBranches | None = None
        self._orders: deque[Any] = deque()
        self._cwd = os.getcwd()
        self._path = list(sys.path)
        os.environ[WORKER_VARIABLE] = str(os.getpid())
        self._variables = dict(os.environ)
        signal.signal(signal.SIGTERM, self._on_stop)
        faulthandler.enable(journal_fd, all_threads=False)
        faulthandler.register(signal.SIGTERM, journal_fd, all_threads=False, chain=True)
        os.register_at_fork(after_in_child=_behave_as_an_ordinary_child)

    @property
    def was_stopped(self) -> bool:
        return self._link.stopping

    def serve(self) -> None:
        while not (self._channel.closed or self._link.stopping):
            self._take_orders()
            if self._async:
                self._async.run()

    def _take_orders(self) -> None:
        self._orders.extend(self._channel.receive())
        if self._channel.closed and self._async:
            os._exit(0)
        while self._orders and not self._link.stopping:
            match order := self._orders.popleft():
                case Task():
                    self._start(order)
                case OpenStage():
                    self._sessions[order.run].open_stage(order)
                case OpenRun():
                    self._open(order)
                case CloseRun():
                    self._close(order.run)
                case Cancel() if self._async:
                    self._async.time_out(order.ticket)
                case Environment():
                    self._path = list(order.path)

    def _start(self, task: Task) -> None:
        session = self._sessions[task.run]

        def load() -> None:
            if session is not self._active or task.cold:
                self._activate(session)

        if not task.is_async:
            self._finish(*run_task(self._link, session, task, load), Ended(task.ticket))
            return
        if self._async is None:
            from queuety_mp.worker.aio import AsyncBranches

            fd = self._channel.socket.fileno()
            self._async = AsyncBranches(self._link, self._finish, fd, self._take_orders)
        self._async.start(Call(self._link, session, task), load)

    def _finish(self, *messages: Any) -> None:
        """The last message is the task's `Ended`."""
        flush_streams()
        if self._capture.was_disturbed:
            messages = (*messages[:-1], messages[-1]._replace(spoilt=True))
        if files := imports.new_files():
            messages = (Imported(files), *messages)
        self._link.send(*messages)

    def _open(self, run: OpenRun) -> None:
        importlib.invalidate_caches()
        reseed_modules()  # a fork copies their state, and an earlier run may have seeded them
        if run.shares_state:
            guard_heaps()
        code = [Value(*value) for value in run.code]
        if run.remote:
            codec = remote_codec(run, code, self._link)
        else:
            folder = RunFolder(run.folder)
            codec = RunCodec(folder.records, Blobs(folder.files_path), stored_code=code)
        self._sessions[run.run] = Session(run, codec)

    def _activate(self, session: Session) -> None:
        os.chdir(self._cwd)
        switching = session is not self._active
        if switching:
            self._swap_surroundings(session)
        self._cpus.divide_among(session.stage.processes)
        if switching:
            self._load(session)

    def _load(self, session: Session) -> None:
        self._capture.switch_to(session.run.run, session.run.log_levels)
        if not session.run.remote:
            os.environ["QUEUETY_MP_STORE"] = RunFolder(session.run.folder).store_path
        session.load()
        # With the script's stand-in in place, a handler can pickle its helpers by name.
        sys.modules.update(session.codec.modules)
        for filename, lines in session.codec.sources.items():
            linecache.cache[filename] = (0, None, lines, filename)
        if sys.version_info >= (3, 14) and sys.platform == "linux":
            _let_own_pools_fork()
        self._active = session

    def _swap_surroundings(self, session: Session) -> None:
        """What one run's handlers do to the environment and the path lasts, for that run alone."""
        variables = dict(os.environ)
        if self._active:
            self._surroundings[self._active.run.run] = variables, list(sys.path)
        self._active = None
        wanted, sys.path[:] = self._surroundings.get(session.run.run, (self._variables, self._path))
        for name in variables.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted.items() - variables.items())

    def _close(self, run: int) -> None:
        session = self._sessions.pop(run)
        self._surroundings.pop(run, None)
        for name, module in session.codec.modules.items():
            if sys.modules.get(name) is module:
                sys.modules[name] = type(module)(name)
        if session is self._active:
            self._active = None
        # Models, mapped files and buffered writes may hang on a cycle through the script's globals.
        worth_collecting = session.has_setup or any(Value(*code).file for code in session.run.code)
        del session
        if worth_collecting:
            gc.collect()

    def _on_stop(self, *_: object) -> None:
        if self._link.stopping:
            return
        if self._async:
            self._async.stop()
        else:
            self._link.stop()


def _behave_as_an_ordinary_child() -> None:
    faulthandler.unregister(signal.SIGTERM)
    faulthandler.disable()
    with contextlib.suppress(ValueError):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _let_own_pools_fork() -> None:
    """A child that is started afresh could not find the script's functions."""
    import multiprocessing

    with contextlib.suppress(RuntimeError):
        multiprocessing.set_start_method("fork")
