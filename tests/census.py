"""Finds what a test started, by a mark that only its descendants inherit."""

import contextlib
import os
import sys

import psutil

MARK = "QUEUETY_TEST_MARK"


def descendants():
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            ours = process.pid != os.getpid() and process.environ().get(MARK) == os.environ[MARK]
            if ours and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def _with_argument(part):
    found = []
    for process in descendants():
        with contextlib.suppress(psutil.Error):
            if any(part in word for word in process.cmdline()):
                found.append(process)
    return found


def _running(module):
    return _with_argument(f"from queuety_mp.{module} import")


def pythons():
    return _with_argument(sys.executable)


def managers():
    return _with_argument("from multiprocessing.spawn import")


def supervisors():
    return _running("supervisor.main")


def workers():
    """A forked worker has its template's command line, but does not lead a session."""
    found = []
    for process in _running("pool.template") + _running("worker.main"):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(process.pid) != process.pid:
                found.append(process)
    return found


def templates():
    return [process for process in _running("pool.template") if process not in workers()]


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def segments():
    names = os.listdir("/dev/shm") if os.path.isdir("/dev/shm") else []
    return {name for name in names if name.startswith("psm_")}


def descriptors():
    return psutil.Process().num_fds()
