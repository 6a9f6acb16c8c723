"""The supervisor's connection to a cluster: an event loop in a thread, with two calls open to
each node, one to deliver orders and one to wait for news."""

import asyncio
import contextlib
import os
import pickle
import pkgutil
import platform
import threading
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from queuety_mp import __version__
from queuety_mp.pool.dask import node as remote
from queuety_mp.pool.dask.freight import take_load
from queuety_mp.wire.messages import Broken, Said

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 60
_MEMBERSHIP_POLL = 0.25
_REFUSALS_ALLOWED = 10
_SECONDS_TO_CLOSE = 3


class Node:
    def __init__(self, address: str, threads: int) -> None:
        self.address = address
        self.threads = threads
        self.agent = os.urandom(8).hex()
        self.orders: deque[Any] = deque()
        self.files: deque[Any] = deque()  # apart, so that a stop never waits behind one
        self.has_mail = asyncio.Event()


class Joined(NamedTuple):
    node: Node


class Left(NamedTuple):
    node: Node


class Heard(NamedTuple):
    node: Node
    messages: list[Any]


class Unfit(Exception):
    pass


class Cluster:
    """`report` is called from the thread, with Joined, Heard, Left, Said or Broken."""

    def __init__(self, address: str, report: Callable[[Any], None]) -> None:
        self._address = address
        self._report = report
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._serving: dict[str, tuple[Node, asyncio.Task[None]]] = {}
        self._refusals: Counter[str] = Counter()
        self._client: Any = None
        self._thread = threading.Thread(
            target=lambda: self._loop.run_until_complete(self._main()),
            name="queuety-dask",
            daemon=True,
        )
        self._thread.start()

    def notify(self, node: Node) -> None:
        self._loop.call_soon_threadsafe(node.has_mail.set)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(_SECONDS_TO_CLOSE)
        if not self._thread.is_alive():
            self._loop.close()

    async def _main(self) -> None:
        try:
            from distributed import Client

            self._client = Client(
                self._address, asynchronous=True, timeout=_CONNECT_SECONDS, set_as_default=False
            )
            await self._client
            await self._follow_membership()
        except ImportError:
            self._report(Broken('scheduler= needs the dask extra: pip install "queuety-mp[dask]"'))
        except Exception as error:
            why = str(error) or type(error).__name__
            self._report(Broken(f"the Dask scheduler at {self._address} cannot be reached: {why}"))
        await self._leave()

    async def _follow_membership(self) -> None:
        was_empty = False
        while not self._closing.is_set():
            if self._client.status != "running":
                raise ConnectionError("the connection was lost")
            threads = await asyncio.wait_for(self._client.nthreads(), _ANSWER_SECONDS)
            for address, (_, task) in list(self._serving.items()):
                if address not in threads or task.done():
                    task.cancel()
                    del self._serving[address]
            for address in threads.keys() - self._serving.keys():
                node = Node(address, threads[address])
                self._serving[address] = node, asyncio.create_task(self._serve(node))
            if not threads and not was_empty:
                self._report(
                    Said(None, {"notice": f"waiting for a worker to join {self._address}"})
                )
            was_empty = not threads
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _MEMBERSHIP_POLL)

    async def _serve(self, node: Node) -> None:
        try:
            await self._admit(node)
            self._refusals.pop(node.address, None)
            self._report(Joined(node))
            async with asyncio.TaskGroup() as both:
                both.create_task(self._deliver(node))
                both.create_task(self._collect(node))
        except Unfit as why:
            self._report(Broken(f"the Dask worker {node.address} {why}"))
        except Exception as error:
            # It is lost. If the scheduler still lists it, it will be asked to join afresh.
            self._refusals[node.address] += 1
            if self._refusals[node.address] >= _REFUSALS_ALLOWED:
                self._report(Broken(f"the Dask worker {node.address} cannot be used: {error!r}"))
        finally:
            self._report(Left(node))

    async def _admit(self, node: Node) -> None:
        theirs = await self._call(node, platform.python_version)
        if theirs.split(".")[:2] != list(platform.python_version_tuple()[:2]):
            raise Unfit(f"runs Python {theirs}, and this is {platform.python_version()}")
        try:
            version = await self._call(node, pkgutil.resolve_name, "queuety_mp:__version__")
        except ImportError as error:
            raise Unfit(f"cannot import queuety-mp ({error}): install it there") from None
        if version != __version__:
            raise Unfit(f"has queuety-mp {version}, and this is {__version__}")
        await self._call(node, remote.open_agent, node.agent)

    async def _deliver(self, node: Node) -> None:
        while True:
            await node.has_mail.wait()
            node.has_mail.clear()
            while load := take_load(node.orders) + take_load(node.files):
                await self._call(node, remote.deliver, node.agent, pickle.dumps(load, 5))

    async def _collect(self, node: Node) -> None:
        while True:
            if messages := pickle.loads(await self._call(node, remote.collect, node.agent)):
                self._report(Heard(node, messages))

    async def _call(self, node: Node, function: Callable[..., Any], *arguments: Any) -> Any:
        return (await self._client.run(function, *arguments, workers=[node.address]))[node.address]

    async def _leave(self) -> None:
        for _, task in self._serving.values():
            task.cancel()
        farewells = [
            self._call(node, remote.close_agent, node.agent) for node, _ in self._serving.values()
        ]
        with contextlib.suppress(Exception):
            await asyncio.wait_for(asyncio.gather(*farewells, return_exceptions=True), 1)
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self._client.close(), 1)
