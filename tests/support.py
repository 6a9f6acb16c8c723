"""Helpers that both tests and their handlers use. Workers import this, so it stays light."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from collections import Counter
from pathlib import Path

PATIENCE = 60
ROOT = Path(__file__).parent.parent


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {condition}"
        time.sleep(0.005)
    return value


def hang():
    time.sleep(10 * PATIENCE)


def is_alive(pid):
    import psutil

    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Ledger:
    """A record of executions that owes nothing to the product, and survives any kill."""

    def __init__(self, name="ledger"):
        self.path = os.path.abspath(name)

    def add(self, *words):
        fd = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(fd, (" ".join(map(str, words)) + "\n").encode())
        os.close(fd)

    def lines(self):
        return Path(self.path).read_text().splitlines() if os.path.exists(self.path) else []

    def counts(self):
        return Counter(self.lines())

    def wait_for(self, count):
        wait_until(lambda: len(self.lines()) >= count)
        return self.lines()


class Flag:
    def __init__(self, name="flag"):
        self.path = os.path.abspath(name)

    def set(self):
        Path(self.path).touch()

    def is_set(self):
        return os.path.exists(self.path)

    def wait(self):
        wait_until(self.is_set)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))
    return os.path.abspath(name)


SCRIPT_HEADER = f"""\
import os, sys, time
sys.path.append({str(ROOT / "tests")!r})
import queuety_mp as qmp
from support import Flag, Ledger, hang
"""


def script(text, name="job.py"):
    return write(name, SCRIPT_HEADER + textwrap.dedent(text))


@contextlib.contextmanager
def spawn(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *arguments], text=True, **pipes | options) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise


def python(*arguments, status=0, **options):
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def cli(*arguments, **options):
    return python("-m", "queuety_mp", *arguments, **options)
