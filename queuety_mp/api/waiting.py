"""Waiting for a run: progress, its handlers' output, and what Ctrl-C and SIGTERM do."""

import contextlib
import time
from collections.abc import Callable

from queuety_mp.api import ownership, sigterm
from queuety_mp.api.origin import tell
from queuety_mp.api.relay import Relay
from queuety_mp.api.sigterm import Terminated
from queuety_mp.display.progress import Progress
from queuety_mp.store.folder import RunFolder

_SHORTEST_PAUSE = 0.005
_LONGEST_PAUSE = 0.05
_REFRESH_SECONDS = 0.05


class Watch:
    """A context for one wait. An interrupt inside it stops the run, if this process started it."""

    def __init__(
        self, folder: RunFolder, relay: Relay, progress: bool | None, explain: Callable[[], str]
    ) -> None:
        self._folder = folder
        self._relay = relay
        self._explain = explain
        self._progress = Progress(folder, progress)
        self._began = self._refreshed = time.monotonic()

    def __enter__(self) -> "Watch":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: object
    ) -> None:
        interrupted = kind and (
            issubclass(kind, KeyboardInterrupt | Terminated) or kind.__name__ == "CancelledError"
        )
        driver = ownership.owned.get(self._folder.path)
        spared = kind is Terminated and driver and driver.order.detach
        try:
            if (
                driver
                and not spared
                and (interrupted or (kind and isinstance(driver, ownership.Inline)))
            ):
                stop(driver)
        finally:
            with contextlib.closing(self._progress):
                self._show_output(all_of_it=not interrupted)
        if interrupted:
            tell(f"run {self._folder.id} goes on" if self._folder.is_live else self._explain())
        if error and interrupted and not isinstance(driver, ownership.Inline):
            error.__traceback__ = None  # the frames of our own wait would bury that message
        if kind is Terminated:
            sigterm.die()

    def pause(self, at_most: float = _LONGEST_PAUSE) -> bool:
        """Wait a moment; return whether the run has ended."""
        waited = time.monotonic() - self._began
        seconds = max(0, min(at_most, _LONGEST_PAUSE, max(_SHORTEST_PAUSE, waited / 10)))
        with sigterm.raising():
            sigterm.raise_if_deferred()
            if driver := ownership.owned.get(self._folder.path):
                ended = driver.wait(seconds)
            elif not (ended := not self._folder.is_live):
                time.sleep(seconds)
            self.refresh()
        return ended

    def until_ended(self, timeout: float | None) -> bool:
        until = time.monotonic() + (float("inf") if timeout is None else timeout)
        with sigterm.raising():
            while not self.pause(until - time.monotonic()):
                if time.monotonic() >= until:
                    return False
        return True

    def refresh(self) -> None:
        sigterm.raise_if_deferred()
        now = time.monotonic()
        if now - self._refreshed >= _REFRESH_SECONDS:
            self._refreshed = now
            self._show_output(all_of_it=False)
            self._progress.update()

    def _show_output(self, *, all_of_it: bool) -> None:
        if self._relay.has_news:
            self._progress.hide()
            self._relay.show(all_of_it=all_of_it)


def stop(driver: ownership.Driver) -> None:
    driver.interrupt()
    while not driver.wait(_LONGEST_PAUSE):
        pass
