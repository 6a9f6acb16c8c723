"""What can be said of a worker that died or was stopped."""

import contextlib
import itertools
import os
import re
import signal

from queuety_mp.codec.modules import THIS_PACKAGE, place
from queuety_mp.wire.journal import SIZE

_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


def cause_of_death(code: int) -> str:
    if code >= 0:
        return f"it exited with status {code}"
    name = f"signal {-code}"
    with contextlib.suppress(ValueError):
        name = signal.Signals(-code).name
    return f"{name}, which the out-of-memory killer sends" if -code == signal.SIGKILL else name


def last_stack(journal_fd: int) -> tuple[str, str]:
    """The handler's stack as the fault handler left it, and its innermost `file:line`."""
    dump = os.pread(journal_fd, 1 << 16, SIZE).decode(errors="replace")
    # Since Python 3.14 the C stack follows, under a like heading.
    latest = next(filter(_FRAME.search, reversed(dump.split("most recent call first"))), "")
    found = [(file, int(line), function) for file, line, function in _FRAME.findall(latest)]
    inner_first = itertools.dropwhile(_is_ours, found)
    frames = list(itertools.takewhile(lambda frame: not _is_ours(frame), inner_first))[::-1]
    if not frames:
        return "", ""
    stack = "".join(f'  File "{file}", line {line}, in {name}\n' for file, line, name in frames)
    return f"Stack (most recent call last):\n{stack}", place([frame[:2] for frame in frames])


def _is_ours(frame: tuple[str, int, str]) -> bool:
    return frame[0].startswith(THIS_PACKAGE) or frame == ("<string>", 1, "<module>")


def memory_in_use(pid: int) -> int:
    """Resident bytes of a process tree, less what is mapped from files and shared memory."""
    import psutil

    total = 0
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                memory = process.memory_info()
                total += memory.rss - getattr(memory, "shared", 0)
    return total
