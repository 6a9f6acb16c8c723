"""The names of a run's shared-memory segments, kept so that they can be swept after a kill."""

import contextlib
import os

from queuety_mp.store.folder import RunFolder

SHARED_MEMORY = "/dev/shm"


def record_segment(folder: RunFolder, name: str) -> None:
    with open(f"{folder.store_path}/segments/{folder.id}.{name}", "w"):
        pass


def forget_segment(folder: RunFolder, name: str) -> None:
    """Unlink the segment, if its manager has not, and then its record."""
    for path in (f"{SHARED_MEMORY}/{name}", f"{folder.store_path}/segments/{folder.id}.{name}"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def sweep_segments(store_path: str) -> None:
    for entry in os.listdir(f"{store_path}/segments"):
        run_id, _, name = entry.partition(".")
        folder = RunFolder(f"{store_path}/runs/{run_id}")
        if name.startswith("psm_") and not folder.is_live:
            forget_segment(folder, name)
