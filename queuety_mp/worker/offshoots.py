"""The commands and threads of one async branch, whose worker's process group is shared."""

import asyncio
import contextlib
import functools
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any


class Offshoots:
    def __init__(self) -> None:
        self.commands: list[subprocess.Popen[Any]] = []
        self.calls: set[Future[Any]] = set()  # in threads, and unfinished
        self.ended = False

    @functools.cached_property
    def threads(self) -> ThreadPoolExecutor:
        """Its own, so that hung neighbours cannot use them up."""
        return ThreadPoolExecutor()

    def let_go(self) -> None:
        """A timer or a background task may keep the branch's context long after it has ended."""
        self.ended = True
        self.commands.clear()
        if threads := vars(self).pop("threads", None):
            threads.shutdown(wait=False)

    def kill_commands(self) -> None:
        for command in self.commands:
            if command.returncode is None:
                import psutil

                with contextlib.suppress(psutil.Error):
                    root = psutil.Process(command.pid)
                    for process in [root, *root.children(recursive=True)]:
                        with contextlib.suppress(psutil.Error):
                            process.kill()


of_branch: ContextVar[Offshoots | None] = ContextVar("offshoots", default=None)


class _ByBranch(ThreadPoolExecutor):
    def submit(self, /, *arguments: Any, **options: Any) -> Future[Any]:
        if (branch := of_branch.get()) is None or branch.ended:
            return super().submit(*arguments, **options)
        call = branch.threads.submit(*arguments, **options)
        branch.calls.add(call)
        call.add_done_callback(branch.calls.discard)
        return call


def note_offshoots(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_default_executor(_ByBranch())
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_and_note(self: Any, *arguments: Any, **options: Any) -> None:
        start(self, *arguments, **options)
        if (branch := of_branch.get()) and not branch.ended:
            branch.commands.append(self)

    subprocess.Popen.__init__ = start_and_note  # type: ignore[method-assign]
