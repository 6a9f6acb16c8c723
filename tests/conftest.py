import contextlib
import gc
import os
import signal
import uuid

import census
import pytest
from cluster import Cluster
from support import Flag, Ledger, wait_until

import queuety_mp as qmp
from queuety_mp.api import client, ownership, parting, waiting

# Users do not set these, and they change buffering, bytecode caching and thread counts.
for name in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "OMP_NUM_THREADS", "QUEUETY_MP_STORE"):
    os.environ.pop(name, None)
os.environ["QUEUETY_MP_CPUS"] = "2"
# A shell's background job ignores SIGINT, and the scripts that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def leaves_nothing_behind(request, tmp_path, monkeypatch):
    """Gives each test its own directory, and fails one that leaks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(census.MARK, uuid.uuid4().hex)
    segments, descriptors = census.segments(), census.descriptors()
    yield
    for driver in list(ownership.owned.values()):
        waiting.stop(driver)
    parting._forget_all()
    client.dismiss_supervisor()
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not census.descendants(), seconds=10)
    left = census.descendants()
    described = [process.as_dict(["pid", "cmdline"]) for process in left]
    census.kill(left)
    assert not described, "processes were left running"
    assert census.segments() <= segments, "shared memory was left"
    if not request.node.get_closest_marker("third_party_descriptors"):
        wait_until(lambda: _descriptors_within(descriptors), seconds=10)


def _descriptors_within(limit):
    if census.descriptors() > limit:
        gc.collect()
    return census.descriptors() <= limit


@pytest.fixture(scope="session", autouse=True)
def event_loop_of_inline_runs():
    """It lives as long as the process, so it is not the leak of whichever test comes first."""
    from queuety_mp.worker.aio import event_loop

    event_loop()


@pytest.fixture
def ledger():
    return Ledger()


@pytest.fixture
def flag():
    return Flag()


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_nodes(2)
        yield cluster


@pytest.fixture(params=["local", "fresh", "inline", "dask"])
def anywhere(request, shared_cluster, monkeypatch):
    """Run options for each pool."""
    return _placement(request.param, shared_cluster, monkeypatch)


@pytest.fixture(params=["local", "fresh", "dask"])
def in_workers(request, shared_cluster, monkeypatch):
    """Run options for each pool that can run branches at once, and stop them."""
    return _placement(request.param, shared_cluster, monkeypatch)


def _placement(pool, cluster, monkeypatch):
    if pool == "fresh":
        monkeypatch.setenv("QUEUETY_MP_START_METHOD", "spawn")
    return {"inline": {"inline": True}, "dask": {"scheduler": cluster.address}}.get(pool, {})


@pytest.fixture
def only_run():
    def find():
        (run,) = qmp.list_runs()
        return run

    return find
