"""What happens to this process's runs when it exits."""

import atexit
import contextlib
import os
import sys
from typing import Any, Protocol

from queuety_mp.api import client, ownership
from queuety_mp.api.origin import next_step, tell
from queuety_mp.api.waiting import stop
from queuety_mp.display.surroundings import in_notebook
from queuety_mp.errors import QueuetyError
from queuety_mp.records import Status
from queuety_mp.store.folder import RunFolder
from queuety_mp.store.root import Store


class _Handle(Protocol):
    _folder: RunFolder

    def wait(self) -> Status: ...
    def _explain(self) -> str: ...


_unseen: dict[str, _Handle] = {}  # runs whose end nobody has looked at
_abandoned: list[tuple[RunFolder, Any]] = []
_UNSEEN_KEPT = 1000


def remember(run: _Handle) -> None:
    _unseen[run._folder.path] = run
    if len(_unseen) % _UNSEEN_KEPT == 0:
        for path, old in list(_unseen.items()):
            if old._folder.summary().status == Status.COMPLETED:
                _unseen.pop(path, None)


def seen(folder: RunFolder) -> None:
    _unseen.pop(folder.path, None)


def abandon(folder: RunFolder) -> None:
    """Delete a keyless `imap` whose loop was left early, but not just yet.

    From inside the iterator, a `break` looks the same as a Ctrl-C in the loop's body, after which
    the finished work is wanted. Only a traceback that then reaches the user tells them apart.
    """
    seen(folder)
    _abandoned.append((folder, _last_uncaught()))


def discard_abandoned() -> None:
    while _abandoned:
        folder, earlier = _abandoned.pop()
        if _last_uncaught() is earlier:
            with contextlib.suppress(OSError):
                Store(folder.store_path).delete(folder)
        else:
            tell(f"run {folder.id} was interrupted. To go on: {next_step('resume', folder)}")


def _last_uncaught() -> Any:
    return getattr(sys, "last_value", None)


def _on_exit() -> None:
    crashed = _last_uncaught() is not None and not hasattr(sys, "ps1")
    try:
        discard_abandoned()
        for path, run in list(_unseen.items()):
            driver = ownership.owned.get(path)
            if driver and (crashed or in_notebook() or run._folder.header.temporary):
                stop(driver)
            with contextlib.suppress(QueuetyError):  # its store may be gone
                if run.wait() != Status.COMPLETED:
                    tell(run._explain())
    except KeyboardInterrupt:
        pass
    finally:
        client.dismiss_supervisor()


def _forget_all() -> None:
    _unseen.clear()
    _abandoned.clear()


atexit.register(_on_exit)
os.register_at_fork(after_in_child=_forget_all)
