"""Starts the package's own processes as fresh interpreters, which never see the user's script."""

import os
import sys
from collections.abc import Sequence

CPUS_VARIABLE = "QUEUETY_MP_CPUS"
WORKER_VARIABLE = "QUEUETY_MP_WORKER"  # marks a worker's descendants with its pid
_PACKAGE_HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def interpreter_command(module: str, fds: Sequence[int]) -> list[str]:
    """A command that calls `module.main(*fds)`.

    The standard library comes first on its path, so a user's `queue.py` cannot shadow it; this
    process's path follows, in case the package is only found there.
    """
    boot = (
        "import sys; sys.path += [p for p in sys.argv[1:] if p not in sys.path]; "
        f"from {module} import main; main(*{list(fds)})"
    )
    path = [os.path.abspath(entry) for entry in sys.path if entry]
    optimize = ["-O"] * sys.flags.optimize
    return [sys.executable, *optimize, "-P", "-c", boot, _PACKAGE_HOME, *path]


def nameless_file() -> int:
    """A file to share with another process, which no kill can leak."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("queuety-mp")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
