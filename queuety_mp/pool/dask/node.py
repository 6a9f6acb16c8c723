"""What runs inside each Dask worker: a local pool, so that branches can still be killed.

The supervisor calls the four functions at the top through `Client.run`.
"""

import asyncio
import os
import pickle
import shutil
import sys
import tempfile
import threading
import time
from collections import deque
from typing import Any

from queuety_mp.pool.dask.freight import (
    Chunk,
    Orders,
    StartWorker,
    StopWorker,
    chunks,
    take_load,
    unload,
)
from queuety_mp.pool.local import LocalPool
from queuety_mp.wire.messages import (
    Broken,
    CloseRun,
    Ended,
    Environment,
    OpenRun,
    Outcome,
    Task,
    Wanted,
)
from queuety_mp.wire.reactor import Doorbell, Reactor

_LONG_POLL = 1.0
_ORPHANED_AFTER = 5.0

_agents: dict[str, "Agent"] = {}


async def open_agent(name: str, dask_worker: Any) -> None:
    _agents[name] = Agent(name, dask_worker.local_directory, dask_worker.state.nthreads)


async def deliver(name: str, load: bytes) -> None:
    _agents[name].inbox.extend(pickle.loads(load))
    _agents[name].doorbell.ring()


async def collect(name: str) -> bytes:
    return pickle.dumps(await _agents[name].next_load(), 5)


async def close_agent(name: str) -> None:
    if agent := _agents.get(name):
        agent.dismissed = True
        agent.doorbell.ring()


class Agent:
    """It kills its workers and goes when its supervisor stops asking for news."""

    def __init__(self, name: str, scratch: str, cpus: int) -> None:
        self.inbox: deque[Any] = deque()
        self.dismissed = False
        self._heard_at = time.monotonic()
        self._name = name
        self._outbox: deque[Any] = deque()
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()
        self._asked: set[Wanted] = set()
        self._runs: dict[int, int] = {}  # by ticket
        self._directory = tempfile.mkdtemp(prefix="queuety-", dir=scratch)
        self._modules = f"{self._directory}/modules"
        os.mkdir(self._modules)
        self._reactor = Reactor()
        self.doorbell = Doorbell(self._reactor)
        path = (self._modules, *map(os.path.abspath, sys.path))
        environment = Environment(os.getcwd(), path, tuple(os.environ.items()), cpus)
        self._pool = LocalPool(environment, self._reactor)
        threading.Thread(target=self._serve, name="queuety-agent", daemon=True).start()

    async def next_load(self) -> list[Any]:
        self._heard_at = time.monotonic()
        self._news.clear()
        if not self._outbox:
            timer = self._loop.call_later(_LONG_POLL, self._news.set)
            await self._news.wait()
            timer.cancel()
        return take_load(self._outbox)

    def _serve(self) -> None:
        try:
            while not self.dismissed and time.monotonic() < self._heard_at + _ORPHANED_AFTER:
                self._reactor.wait(min(_LONG_POLL, self._pool.due - time.monotonic()))
                try:
                    while self.inbox:
                        self._obey(self.inbox.popleft())
                except OSError as error:
                    self._pool.events.append(Broken(f"a node cannot keep the run's files: {error}"))
                self._pool.tick(time.monotonic())
                self._report()
        finally:
            del _agents[self._name]
            self._pool.close()
            self.doorbell.close()
            self._reactor.close()
            shutil.rmtree(self._directory, ignore_errors=True)

    def _obey(self, message: StartWorker | Orders | StopWorker | Chunk) -> None:
        if isinstance(message, StartWorker):
            self._pool.start(*message)
        elif isinstance(message, StopWorker):
            self._pool.stop(*message)
        elif isinstance(message, Chunk):
            unload(message, self._modules if message.run is None else self._files(message.run))
        else:
            self._pool.send(message.worker, *map(self._localized, message.orders))

    def _localized(self, order: Any) -> Any:
        if isinstance(order, OpenRun):
            os.makedirs(self._files(order.run), exist_ok=True)
            return order._replace(folder=f"{self._directory}/{order.run}", remote=True)
        if isinstance(order, Task):
            self._runs[order.ticket] = order.run
        elif isinstance(order, CloseRun):
            shutil.rmtree(f"{self._directory}/{order.run}", ignore_errors=True)
            self._asked = {wanted for wanted in self._asked if wanted.run != order.run}
        return order

    def _report(self) -> None:
        while self._pool.events:
            event = self._pool.events.popleft()
            if isinstance(event, Wanted):
                if event in self._asked:
                    continue
                self._asked.add(event)
            elif isinstance(event, Outcome):
                run, files = self._runs[event.ticket], event.record.note.get("files", ())
                self._outbox.extend(
                    chunks(run, name, f"{self._files(run)}/{name}") for name in files
                )
            elif isinstance(event, Ended):
                self._runs.pop(event.ticket, None)
            self._outbox.append(event)
        if self._outbox:
            self._loop.call_soon_threadsafe(self._news.set)

    def _files(self, run: int) -> str:
        return f"{self._directory}/{run}/files"
