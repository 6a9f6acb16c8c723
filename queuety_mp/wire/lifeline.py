"""A pipe whose only use is to break."""

import fcntl
import os
import select
import signal


def signal_group_when_broken(fd: int, signal_number: int) -> None:
    """Have the kernel signal this process group once the pipe's other end closes.

    That needs no thread of ours, so it works while C code holds the GIL, and it reaches
    subprocesses. Only Linux can; elsewhere the template sees the supervisor go, and kills.
    """
    os.set_inheritable(fd, False)
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(fd, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal_number)
        fcntl.fcntl(fd, fcntl.F_SETFL, fcntl.fcntl(fd, fcntl.F_GETFL) | os.O_ASYNC)
    # The kernel tells only of what happens from now on.
    poller = select.poll()
    poller.register(fd, select.POLLHUP)
    if poller.poll(0):
        os.killpg(0, signal_number)


def kill_group_on_exit() -> None:
    """Have the kernel kill this process group when this process ends, however it ends.

    A lifeline dies with its holder, and whoever would bury the group may be killed with it. This
    holds both ends of one: whichever the kernel closes first sets off the other.
    """
    for end in os.pipe():
        signal_group_when_broken(end, signal.SIGKILL)
