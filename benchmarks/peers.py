"""Each executor as a context that gives a `map(fn, items)` on two warm workers."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKERS = 2
US = "queuety-mp"


@contextlib.contextmanager
def queuety(**options):
    import queuety_mp as qmp

    yield lambda fn, items: qmp.map(fn, items, workers=WORKERS, **options)


@contextlib.contextmanager
def pool(*initializer):
    import multiprocessing

    with multiprocessing.Pool(WORKERS, *initializer) as workers:
        yield workers.map


@contextlib.contextmanager
def executor():
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(WORKERS) as workers:
        yield lambda fn, items: list(workers.map(fn, items))


@contextlib.contextmanager
def joblib():
    from joblib import Parallel, delayed

    yield lambda fn, items: Parallel(WORKERS)(delayed(fn)(item) for item in items)


@contextlib.contextmanager
def joblib_memory():
    from joblib import Memory

    with joblib() as plain:
        # A new cache each time, or the timing would be of hits.
        yield lambda fn, items: plain(Memory(tempfile.mkdtemp(dir="."), verbose=0).cache(fn), items)


@contextlib.contextmanager
def pebble():
    from pebble import ProcessPool

    with ProcessPool(WORKERS) as workers:
        yield lambda fn, items: list(workers.map(fn, items).result())


@contextlib.contextmanager
def mpire():
    from mpire import WorkerPool

    with WorkerPool(WORKERS, keep_alive=True) as workers:
        yield workers.map


@contextlib.contextmanager
def dask_cluster():
    """A scheduler and two single-threaded workers on the loopback interface."""
    from distributed import Client

    card = Path("scheduler.json")
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", card, *quiet]
        return subprocess.Popen(
            command, cwd=".", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    processes = [start("scheduler", "--port", "0")]
    processes += [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(WORKERS)]
    try:
        while not (card.exists() and card.read_text().rstrip().endswith("}")):
            time.sleep(0.05)
        with Client(json.loads(card.read_text())["address"]) as client:
            client.wait_for_workers(WORKERS)
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()


@contextlib.contextmanager
def dask():
    with dask_cluster() as client:
        yield lambda fn, items: client.gather(client.map(fn, items, pure=False))


@contextlib.contextmanager
def queuety_on_dask():
    with dask_cluster() as client, queuety(scheduler=client) as mapper:
        yield mapper
