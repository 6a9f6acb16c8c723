"""The process that workers are forked from. It is their parent, so it also buries them.

It imports libraries but never the user's modules, whose connections and random generators would
otherwise be shared by every fork.
"""

import contextlib
import gc
import importlib
import os
import select
import signal
import socket
import sys
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from queuety_mp.pool import strays
from queuety_mp.pool.birth import Exited, Spawn, Spawned
from queuety_mp.wire.channel import Channel
from queuety_mp.wire.launch import interpreter_command
from queuety_mp.wire.lifeline import signal_group_when_broken
from queuety_mp.wire.messages import Environment, Imported
from queuety_mp.worker import imports
from queuety_mp.worker import main as worker

_HARMLESS_THREADS = {"jemalloc_bg_thd"}  # it has fork handlers of its own


def main(channel_fd: int, lifeline_fd: int) -> NoReturn:
    os.set_inheritable(channel_fd, False)
    template = Template(Channel(socket.socket(fileno=channel_fd)), lifeline_fd)
    try:
        template.serve()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        template.shut_down()


class _WorkerFds(NamedTuple):
    channel: int
    journal: int
    lifeline: int
    stdout: int
    stderr: int


class Template:
    def __init__(self, channel: Channel, lifeline: int) -> None:
        self._channel = channel
        self._lifeline = lifeline
        self._workers: dict[int, int] = {}  # names by pid
        self._may_fork = True
        self._wakeup = os.pipe()
        os.set_blocking(self._wakeup[1], False)
        signal.set_wakeup_fd(self._wakeup[1], warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: self.shut_down())
        signal_group_when_broken(lifeline, signal.SIGTERM)
        strays.adopt_orphans()
        gc.freeze()

    def serve(self) -> None:
        poller = select.poll()
        for fd in (self._channel.socket.fileno(), self._wakeup[0]):
            poller.register(fd, select.POLLIN)
        while not self._channel.closed:
            for fd, _ in poller.poll():
                if fd == self._wakeup[0]:
                    os.read(fd, 4096)
                    self._bury()
                    continue
                for message in self._channel.receive():
                    if isinstance(message, Environment):
                        sys.path[:] = message.path
                    else:
                        self._spawn(message)

    def shut_down(self) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for pid in self._workers:
            strays.kill_group(pid)
        strays.kill_all_but(())
        os._exit(0)

    def _spawn(self, order: Spawn) -> None:
        fds = _WorkerFds(*(self._channel.fds.popleft() for _ in _WorkerFds._fields))
        if order.may_fork and self._may_fork:
            self._preload(order.preload)
        pid = self._fork(fds) if order.may_fork and self._may_fork else _start_interpreter(fds)
        self._workers[pid] = order.worker
        for fd in fds:
            os.close(fd)
        self._channel.send(Spawned(order.worker, pid), Imported(imports.new_files()))

    def _preload(self, modules: Sequence[str]) -> None:
        missing = [name for name in modules if name not in sys.modules]
        if not missing:
            return
        descriptors = os.listdir("/proc/self/fd")
        for name in missing:
            with contextlib.suppress(BaseException):  # the worker will meet it again, and report it
                importlib.import_module(name)
        # Threads do not survive a fork, and descriptors would be shared by every worker.
        self._may_fork = _thread_count() == 1 and os.listdir("/proc/self/fd") == descriptors
        gc.freeze()  # or each worker's collector would copy every page by touching it

    def _fork(self, fds: _WorkerFds) -> int:
        # A stop that comes early must not find this process's own handler in the child.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        if pid := os.fork():
            with contextlib.suppress(OSError):
                os.setpgid(pid, pid)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            return pid
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            self._channel.close()
            os.dup2(fds.stdout, 1)
            os.dup2(fds.stderr, 2)
            for fd in (*self._wakeup, self._lifeline, fds.stdout, fds.stderr):
                os.close(fd)
            worker.main(fds.channel, fds.journal, fds.lifeline)
        finally:
            os._exit(1)

    def _bury(self) -> None:
        dead = []
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = reaped
                if pid in self._workers:
                    strays.kill_group(pid)
                    dead.append(Exited(self._workers.pop(pid), os.waitstatus_to_exitcode(status)))
        if dead:
            strays.kill_all_but(self._workers)
            self._channel.send(*dead)


def _start_interpreter(fds: _WorkerFds) -> int:
    kept = (fds.channel, fds.journal, fds.lifeline)
    for fd in kept:
        os.set_inheritable(fd, True)
    command = interpreter_command(worker.__name__, kept)
    redirects = [(os.POSIX_SPAWN_DUP2, fds.stdout, 1), (os.POSIX_SPAWN_DUP2, fds.stderr, 2)]
    return os.posix_spawn(command[0], command, os.environ, file_actions=redirects, setpgroup=0)


def _thread_count() -> int:
    names = []
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/comm") as file:
            names.append(file.read().strip())
    return sum(name not in _HARMLESS_THREADS for name in names)
