"""Workers on this machine, all with one environment."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence

from queuety_mp.pool.base import NEVER
from queuety_mp.pool.birth import Exited, Spawn, Spawned
from queuety_mp.pool.process import WorkerProcess
from queuety_mp.pool.strays import kill_group
from queuety_mp.wire.channel import Channel
from queuety_mp.wire.launch import CPUS_VARIABLE, interpreter_command
from queuety_mp.wire.messages import Broken, Environment, Event, Gone, OpenRun, Order
from queuety_mp.wire.reactor import Reactor
from queuety_mp.worker.threads import single_threaded

_TEMPLATE_DEATHS_ALLOWED = 5


class LocalPool:
    batch_seconds = 0.02
    limit = None

    def __init__(self, environment: Environment, reactor: Reactor) -> None:
        self.events: deque[Event] = deque()
        self.size = environment.cpus
        self._environment = environment
        self._reactor = reactor
        self._workers: dict[int, WorkerProcess] = {}
        self._template: _Template | None = None
        self._fruitless_templates = 0
        start_method = dict(environment.variables).get("QUEUETY_MP_START_METHOD")
        self._may_fork = sys.platform == "linux" and start_method != "spawn"
        self._born = time.time_ns()
        self._imported: dict[str, int] = {}  # inodes by path

    @property
    def due(self) -> float:
        return 0 if self.events else min((p.due for p in self._workers.values()), default=NEVER)

    def start(self, worker: int, preload: Sequence[str]) -> None:
        try:
            self._template = self._template or self._start_template()
            process = WorkerProcess(worker, self._reactor, self.events, self._note_imports)
        except OSError as error:
            self.events.extend([Broken(f"a worker cannot be started: {error}"), Gone(worker)])
            return
        self._workers[worker] = process
        self._template.channel.send(Spawn(worker, preload, self._may_fork), fds=process.child_fds)
        process.send(self._environment._replace(variables=()))

    def send(self, worker: int, *orders: Order) -> None:
        if isinstance(orders[0], OpenRun):  # a worker tells of its imports only between tasks
            self._note_imports(orders[0].own_modules)
        if process := self._workers.get(worker):
            process.send(*orders)

    def stop(self, worker: int, grace: float) -> None:
        process = self._workers.get(worker)
        if process and process.pid:
            process.stop(grace)
        elif process:
            # The template may be minutes into an import. The worker will die at birth.
            process.stop(0)
            self._workers.pop(worker).exited(None)

    def tick(self, now: float) -> None:
        for process in self._workers.values():
            if process.due <= now:
                process.tick(now)

    def is_stale(self) -> bool:
        changed = [path for path, inode in self._imported.items() if self._changed(path, inode)]
        for path in changed:
            _drop_cached_bytecode(path)
        return bool(changed)

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
        self._close_template()

    def _start_template(self) -> "_Template":
        template = _Template(self._environment)
        self._reactor.watch_channel(template.channel, self._listen)
        template.channel.send(self._environment._replace(variables=()))
        return template

    def _listen(self) -> None:
        assert self._template
        for message in self._template.channel.receive():
            if isinstance(message, Spawned):
                self._fruitless_templates = 0
                if process := self._workers.get(message.worker):
                    process.born(message.pid)
                else:
                    kill_group(message.pid)
            elif not isinstance(message, Exited):
                self._note_imports(message.files)
            elif process := self._workers.pop(message.worker, None):
                process.exited(message.code)
        if self._template.channel.closed:
            self._lose_template()

    def _lose_template(self) -> None:
        """Its workers could no longer be buried, so they go too, and their branches run again."""
        if not all(process.pid for process in self._workers.values()):
            self._may_fork = False  # an import may be what killed it
            self._fruitless_templates += 1
        while self._workers:
            process = self._workers.popitem()[1]
            if process.pid:
                kill_group(process.pid)
            process.exited(-signal.SIGKILL if process.pid else None)
        self._close_template()
        if self._fruitless_templates >= _TEMPLATE_DEATHS_ALLOWED:
            self._fruitless_templates = 0
            reason = f"{sys.executable} cannot start workers with this environment"
            self.events.append(Broken(f"{reason}: try `python -c 'import queuety_mp.worker.main'`"))

    def _close_template(self) -> None:
        if self._template:
            self._reactor.forget(self._template.channel.socket.fileno())
            self._template.close()
            self._template = None

    def _note_imports(self, files: Sequence[str]) -> None:
        for path in files:
            with contextlib.suppress(OSError):
                self._imported.setdefault(path, os.stat(path).st_ino)

    def _changed(self, path: str, inode: int) -> bool:
        try:
            found = os.stat(path)
        except OSError:
            return True
        return found.st_ino != inode or found.st_ctime_ns >= self._born


class _Template:
    def __init__(self, environment: Environment) -> None:
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self.channel = Channel(ours)
        variables = single_threaded(dict(environment.variables))
        variables[CPUS_VARIABLE] = str(environment.cpus)
        fds = [theirs.fileno(), lifeline]
        try:
            self._process = subprocess.Popen(
                interpreter_command("queuety_mp.pool.template", fds),
                cwd=environment.cwd,
                env=variables,
                pass_fds=fds,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        except OSError:
            ours.close()
            os.close(self._lifeline)
            raise
        finally:
            theirs.close()
            os.close(lifeline)

    def close(self) -> None:
        self.channel.close()
        os.close(self._lifeline)
        try:
            self._process.terminate()
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _drop_cached_bytecode(path: str) -> None:
    """Python trusts a .pyc if an edit kept the size and came within the same second."""
    from importlib.util import cache_from_source

    with contextlib.suppress(OSError, ValueError):
        os.unlink(cache_from_source(path))
