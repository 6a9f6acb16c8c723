"""What is particular to a cluster. The behavioural tests run on one too."""

import glob
import json
import os
import socket

import census
import pytest
from cluster import Cluster
from support import cli, is_alive, python, script, spawn, wait_until, write

import queuety_mp as qmp


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as made:
        yield made


def test_a_lost_node_costs_no_attempts_and_one_that_joins_gets_work(cluster, ledger, flag):
    def branch(state, item, index):
        node = os.environ["NODE"]
        ledger.add(item, node, os.getpid())
        if item >= 100 and node != "node2":
            flag.wait()
        return node

    cluster.add_nodes(2)
    flow = qmp.workflow("w").for_each("items", branch, "out")
    run = flow.dispatch({"items": range(104)}, scheduler=cluster.address)
    wait_until(lambda: "100/104 done" in repr(run))
    stuck = {
        node: (item, pid)
        for item, node, pid in map(str.split, ledger.wait_for(102))
        if int(item) >= 100
    }
    cluster.nodes[0].kill()
    wait_until(lambda: not is_alive(stuck["node0"][1]))
    cluster.add_nodes(1)
    wait_until(lambda: "103/104 done" in repr(run))
    flag.set()
    results = run.result()["out"]["results"]
    assert {result["attempts"] for result in results} == {1}
    assert results[int(stuck["node0"][0])]["output"] == "node2"
    assert len(ledger.lines()) == 105


JOB = """
    import helper
    def branch(state, item, index):
        Ledger(state["ledger"]).add(item, os.getpid())
        if item:
            Flag(state["flag"]).wait()
        return helper.where()
    state = {"items": [0, 1, 2], "ledger": Ledger().path, "flag": Flag().path}
    qmp.workflow("w").for_each("items", branch, "out").run(state, scheduler=sys.argv[1] or None)
"""


@pytest.mark.parametrize(
    ("begins", "killed"), [("cluster", "caller"), ("cluster", "all"), ("here", "caller")]
)
def test_a_killed_run_resumes_on_the_other_kind_of_pool(
    begins, killed, shared_cluster, ledger, flag, only_run
):
    write(
        "helper.py", "import os\ndef where(): return os.environ.get('NODE', 'here')[:4], __file__"
    )
    with spawn(script(JOB), shared_cluster.address if begins == "cluster" else "") as caller:
        pids = [line.split()[1] for line in ledger.wait_for(3) if line[0] != "0"]
        census.kill(census.descendants()) if killed == "all" else caller.kill()
    wait_until(lambda: not any(map(is_alive, pids)))
    assert only_run().wait() == "interrupted"
    flag.set()
    done = cli("resume", *(["--scheduler", shared_cluster.address] if begins == "here" else []))
    outputs = [result["output"] for result in json.loads(done.stdout)["out"]["results"]]
    assert [place for place, _ in outputs] == (
        ["node", "here", "here"] if begins == "cluster" else ["here", "node", "node"]
    )
    assert all(
        file.startswith(str(shared_cluster.directory)) == (place == "node")
        for place, file in outputs
    )
    assert len(ledger.lines()) == 5


def test_state_goes_to_each_node_once_and_an_edited_module_goes_again(shared_cluster):
    write("helper.py", "VERSION = 1")
    job = script("""
        import glob, helper
        from distributed import Client
        def branch(state, item, index):
            assert len(state["blob"]) == 20_000_000
            (copy,) = glob.glob("**/queuety-*/*/files/*", recursive=True)
            return os.environ["NODE"], os.stat(copy).st_ctime_ns, helper.VERSION
        flow = qmp.workflow("w").for_each("items", branch, "out", concurrency=6)
        with Client(sys.argv[1]) as client:
            for version in (1, 2):
                open("helper.py", "w").write(f"VERSION = {version}")
                out = flow.run({"items": range(30), "blob": bytes(20_000_000)}, scheduler=client)["out"]
                print(sorted((node, version) for node, _, version in {r["output"] for r in out["results"]}))
    """)
    wait_until(lambda: not glob.glob(f"{shared_cluster.directory}/**/queuety-*", recursive=True))
    assert python(job, shared_cluster.address).stdout.splitlines() == [
        f"[('node0', {version}), ('node1', {version})]" for version in (1, 2)
    ]


def assert_refused_and_resumable(address, message):
    with pytest.raises(qmp.WorkflowInterrupted, match=message) as caught:
        qmp.map(abs, [-1], scheduler=address)
    assert qmp.resume_workflow(caught.value.run_id).result()["abs_results"]["winner"]["output"] == 1


def test_an_unreachable_scheduler():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        assert_refused_and_resumable(
            f"127.0.0.1:{unanswered.getsockname()[1]}", "cannot be reached"
        )


def test_a_scheduler_that_dies_in_mid_run(cluster, ledger, flag):
    cluster.add_nodes(1)
    run = (
        qmp.workflow("w")
        .then(lambda state: ledger.add() or flag.wait())
        .dispatch(scheduler=cluster.address)
    )
    ledger.wait_for(1)
    cluster.scheduler.kill()
    with pytest.raises(qmp.WorkflowInterrupted, match="cannot be reached"):
        run.result()


def with_startup_code(code):
    return {"PYTHONPATH": os.path.dirname(write("startup/sitecustomize.py", code))}


def test_a_missing_extra(monkeypatch, shared_cluster):
    monkeypatch.setenv(
        *with_startup_code("import sys; sys.modules['distributed'] = None").popitem()
    )
    assert_refused_and_resumable(shared_cluster.address, r"pip install .queuety-mp\[dask\]")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import sys; sys.modules['queuety_mp'] = None", "cannot import queuety-mp"),
        ("import platform; platform.python_version = lambda: '3.5.0'", r"runs Python 3\.5\.0"),
    ],
)
def test_a_node_that_is_not_like_us(code, message, cluster):
    cluster.add_nodes(1, **with_startup_code(code))
    assert_refused_and_resumable(cluster.address, message)


def test_the_local_path_does_not_import_dask():
    job = script("""
        loaded = lambda _: sorted({"dask", "distributed", "rich", "click"} & set(sys.modules))
        print(qmp.map(loaded, [1]), loaded(0))
    """)
    assert python(job).stdout == "[[]] []\n"
