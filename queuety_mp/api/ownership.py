"""The runs that this process has started, and what drives each of them."""

import itertools
import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from queuety_mp.api import client
from queuety_mp.pool.cpus import usable_cpus
from queuety_mp.results.entries import RunCodec
from queuety_mp.store.folder import RunFolder
from queuety_mp.wire.messages import Environment, Finished, Start


class Driver(Protocol):
    order: Start
    trouble: str

    def wait(self, seconds: float) -> bool:
        """Whether the run has ended, waiting that long for it."""

    def interrupt(self) -> None: ...


owned: dict[str, Driver] = {}  # by folder, until each ends
_tokens = itertools.count(1)
os.register_at_fork(after_in_child=owned.clear)


def order_for(
    folder: RunFolder, cwd: str, path: Sequence[str], options: Mapping[str, Any]
) -> Start:
    variables = tuple(sorted(os.environ.items()))
    environment = Environment(cwd, tuple(path), variables, usable_cpus())
    loggers = list(logging.root.manager.loggerDict.items())
    levels = {name: it.level for name, it in loggers if isinstance(it, logging.Logger) and it.level}
    return Start(
        next(_tokens),
        folder.path,
        environment,
        options.get("workers"),
        options.get("detach", False),
        {**levels, "root": logging.root.level},
        options.get("scheduler"),
    )


def _release(driver: Driver) -> None:
    if owned.get(driver.order.folder) is driver:
        owned.pop(driver.order.folder, None)


class Supervised:
    def __init__(self, order: Start, held: int) -> None:
        self.order = order
        self.trouble = ""
        self._ended = threading.Event()
        self._supervisor = client.supervisor()
        owned[order.folder] = self
        self._supervisor.start(order, held, self._finish)

    def wait(self, seconds: float) -> bool:
        return self._ended.wait(seconds)

    def interrupt(self) -> None:
        self._supervisor.interrupt(self.order.token)

    def _finish(self, trouble: str) -> None:
        self.trouble = trouble
        self._ended.set()
        _release(self)


class Inline:
    """The supervisor's own engine, turned by whoever waits for the run."""

    def __init__(self, order: Start, held: int, codec: RunCodec, code: Any) -> None:
        from queuety_mp.pool.inline import InlinePool
        from queuety_mp.supervisor.engine import Engine

        self.order = order
        self.trouble = ""
        self._ended = False
        self._engine = Engine(lambda _: InlinePool(codec, code), self._finish, None)
        owned[order.folder] = self
        self._engine.start(order, held)
        self._engine.wind_down()

    def wait(self, seconds: float) -> bool:
        until = time.monotonic() + seconds
        while self._engine.crews:
            quiet_for = self._engine.turn()
            left = until - time.monotonic()
            if not self._ended:
                if left <= 0:
                    break
                time.sleep(max(0, min(quiet_for, left)))
        return self._ended

    def interrupt(self) -> None:
        self._engine.abandon()

    def _finish(self, finished: Finished) -> None:
        self.trouble, self._ended = finished.trouble, True
        _release(self)
