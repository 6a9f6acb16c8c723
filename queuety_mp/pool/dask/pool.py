"""A cluster's nodes, behind the interface of a pool."""

import glob
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from queuety_mp.pool.base import NEVER
from queuety_mp.pool.dask.cluster import Cluster, Heard, Joined, Left, Node
from queuety_mp.pool.dask.freight import Chunk, Orders, StartWorker, StopWorker, chunks, unload
from queuety_mp.store.folder import RunFolder
from queuety_mp.wire.messages import Broken, CloseRun, Event, Gone, OpenRun, Order, Wanted
from queuety_mp.wire.reactor import Doorbell, Reactor
from queuety_mp.worker.remote import LOG_SLICE


class DaskPool:
    """One worker for each of a node's threads. `path` is the caller's `sys.path`."""

    batch_seconds = 0.4

    def __init__(self, address: str, path: Sequence[str], reactor: Reactor) -> None:
        self.events: deque[Event] = deque()
        self._path = path
        self._nodes: dict[Node, dict[str, str]] = {}  # with the modules sent to each, by name
        self._homes: dict[int, Node] = {}
        self._leaving: set[int] = set()
        self._folders: dict[int, RunFolder] = {}
        self._born = time.time_ns()
        self._inbox: deque[Any] = deque()
        self._doorbell = Doorbell(reactor)
        self._cluster = Cluster(address, self._post)

    @property
    def size(self) -> int:
        return sum(node.threads for node in self._nodes)

    @property
    def limit(self) -> int | None:
        return None if self._nodes else 0

    @property
    def due(self) -> float:
        return 0 if self.events else NEVER

    def start(self, worker: int, preload: Sequence[str]) -> None:
        staying = [node for name, node in self._homes.items() if name not in self._leaving]
        self._homes[worker] = min(self._nodes, key=lambda node: staying.count(node) / node.threads)
        self._mail(worker, StartWorker(worker, preload))

    def send(self, worker: int, *orders: Order) -> None:
        for order in orders:
            if isinstance(order, OpenRun):
                self._folders[order.run] = RunFolder(order.folder)
                self._send_modules(worker, order.own_modules)
            elif isinstance(order, CloseRun):
                self._folders.pop(order.run, None)
        self._mail(worker, Orders(worker, orders))

    def stop(self, worker: int, grace: float) -> None:
        self._leaving.add(worker)
        self._mail(worker, StopWorker(worker, grace))

    def tick(self, now: float) -> None:
        while self._inbox:
            match news := self._inbox.popleft():
                case Joined():
                    self._nodes[news.node] = {}
                case Left():
                    self._nodes.pop(news.node, None)
                    for worker in [name for name, node in self._homes.items() if node is news.node]:
                        self._hear(news.node, Gone(worker))
                case Heard():
                    for message in news.messages:
                        if news.node in self._nodes:
                            self._hear(news.node, message)
                case _:
                    self.events.append(news)

    def is_stale(self) -> bool:
        sent = {path for paths in self._nodes.values() for path in paths.values()}
        return any(not os.path.exists(p) or os.stat(p).st_ctime_ns >= self._born for p in sent)

    def close(self) -> None:
        self._cluster.close()
        self._doorbell.close()

    def _post(self, news: object) -> None:
        self._inbox.append(news)
        self._doorbell.ring()

    def _mail(self, worker: int, message: object) -> None:
        if node := self._homes.get(worker):
            node.orders.append(message)
            self._cluster.notify(node)

    def _hear(self, node: Node, message: Any) -> None:
        if isinstance(message, Chunk | Wanted):
            if folder := self._folders.get(message.run or 0):
                self._move_file(node, folder, message)
            return
        if isinstance(message, Gone):
            del self._homes[message.worker]
            self._leaving.discard(message.worker)
        self.events.append(message)

    def _move_file(self, node: Node, folder: RunFolder, message: Chunk | Wanted) -> None:
        name = os.path.basename(message.name)
        if isinstance(message, Wanted):
            if name.startswith(LOG_SLICE):
                span = map(int, name.removeprefix(LOG_SLICE).split("."))
                node.files.append(chunks(message.run, name, folder.log_path, *span))
            else:
                node.files.append(chunks(message.run, name, f"{folder.files_path}/{name}"))
            self._cluster.notify(node)
            return
        try:
            unload(message._replace(name=name), folder.files_path)
        except OSError as error:
            # The outcome that names this file is right behind it, and must not be stored.
            self._nodes.pop(node, None)
            self._inbox.appendleft(Left(node))
            self.events.append(
                Broken(f"cannot write to the store {folder.store_path}: {error.strerror}")
            )

    def _send_modules(self, worker: int, files: Sequence[str]) -> None:
        sent = self._nodes[self._homes[worker]]
        for path, name in _importable_as(files, self._path):
            if name not in sent:
                sent[name] = path
                self._mail(worker, chunks(None, name, path))


def _importable_as(files: Sequence[str], search_path: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each module's file with its name under `sys.path`. A package goes whole."""
    found = {}
    for file in files:
        for root in (entry for entry in search_path if file.startswith(entry.rstrip("/") + "/")):
            top = os.path.join(root, os.path.relpath(file, root).split("/")[0])
            whole = os.path.exists(f"{top}/__init__.py")
            paths = glob.glob(f"{glob.escape(top)}/**/*.py", recursive=True) if whole else [file]
            found.update({os.path.relpath(path, root): path for path in paths})
    return ((path, name) for name, path in found.items())
