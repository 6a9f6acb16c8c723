"""The store: who may use it, and what damage, a full disk or a power cut does to it."""

import json
import os
import re
import resource
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import census
import numpy as np
import pytest
from support import ROOT, cli, python, script, wait_until, write

import queuety_mp as qmp
from queuety_mp.api import client, launch
from queuety_mp.records import Kind, Record
from queuety_mp.store import safety
from queuety_mp.store.summary import read_summary, write_summary
from queuety_mp.store.writer import RunWriter


def small_run(**options):
    flow = qmp.workflow("w").for_each("items", lambda state, item, index: bytes(item), "out")
    run = flow.dispatch({"items": [1, 2_000_000, 2]}, workers=1, **options)
    assert run.wait() == "completed"
    return run


def rewrite_summary(folder, **changes):
    with open(folder.summary_path, "r+b") as file:
        write_summary(file.fileno(), read_summary(folder.summary_path)._replace(**changes))


def test_the_store_is_private_and_ignores_itself_in_git():
    subprocess.run(["git", "init", "-q"], check=True)
    small_run()
    os.mkdir("shared", 0o755)
    write("shared/notes.txt", "mine")
    small_run(store="shared")
    assert stat.S_IMODE(os.stat(".queuety").st_mode) == 0o700
    assert stat.S_IMODE(os.stat("shared/runs").st_mode) == 0o700
    untracked = subprocess.check_output(["git", "status", "--porcelain", "-uall"], text=True)
    assert untracked == "?? shared/notes.txt\n"


def test_the_argument_beats_the_variable_which_beats_the_default(monkeypatch):
    monkeypatch.setenv("QUEUETY_MP_STORE", "by-variable")
    by_variable, by_argument = small_run(), small_run(store=Path("by argument"))
    assert qmp.list_runs() == [by_variable]
    assert qmp.get_run(by_argument.id[:5], store="by argument") == by_argument
    assert not os.path.exists(".queuety")


def test_a_store_that_another_user_can_write_is_refused(monkeypatch):
    run = small_run()
    os.chmod(".queuety", 0o777)
    for use in (small_run, qmp.list_runs, lambda: qmp.resume_workflow(run.id)):
        with pytest.raises(qmp.StoreError, match="other users can write"):
            use()
    os.chmod(".queuety", 0o700)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(qmp.StoreError, match="belongs to another user"):
        qmp.get_run(run.id)


def test_a_network_filesystem_is_refused_with_where_to_put_the_store(monkeypatch):
    here = os.getcwd()
    table = f"/dev/sda / ext4 rw 0 0\nhost:/x {here}/my\\040home nfs4 rw 0 0\ntmpfs {here}/my\\040home/tmp tmpfs rw 0 0\n"
    monkeypatch.setattr(safety, "MOUNTS", write("mounts", table))
    with pytest.raises(qmp.StoreError, match=r"network filesystem \(nfs4\).* QUEUETY_MP_STORE="):
        small_run(store="my home/store")
    small_run(store="my home/tmp/store")


def test_inspecting_a_run_unpickles_nothing(ledger):
    class Tripwire(Exception):
        def __reduce__(self):
            return ledger.add, ("unpickled",)

    def branch(state, item, index):
        if index:
            raise Tripwire
        return Tripwire()

    run = (
        qmp.workflow("w")
        .for_each("items", branch, keep_going=True)
        .dispatch({"items": [Tripwire(), 1]})
    )
    run.wait()
    before = ledger.lines()
    for command in ("status", "failures", "logs", "report"):
        cli(command, run.id)
    cli("list")
    cli("retry", "--dry-run")
    assert all(repr(each) and each._repr_html_() for each in qmp.list_runs())
    assert ledger.lines() == before


@pytest.mark.parametrize("damage", ["run.json", "log", "files", "flipped bit", "newer format"])
def test_a_damaged_run_is_named_and_spares_the_others(damage):
    damaged, sound = small_run(), small_run()
    home = Path(damaged._folder.path)
    if damage == "newer format":
        header = json.loads((home / "run.json").read_text())
        (home / "run.json").write_text(json.dumps({**header, "format": 99}))
    elif damage == "flipped bit":
        data = bytearray((home / "log").read_bytes())
        data[-200] ^= 1
        (home / "log").write_bytes(data)
    else:
        path = next((home / damage).iterdir()) if damage == "files" else home / damage
        os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(qmp.StoreError, match=f"run {damaged.id} is (damaged|stored in format 99)"):
        qmp.get_run(damaged.id).result()
    assert len(cli("resume", damaged.id, status=1).stderr.splitlines()) <= 2
    assert {run["id"] for run in json.loads(cli("list", "--json").stdout)} == {damaged.id, sound.id}
    assert qmp.retry_workflow(sound.id, from_step="step_1").result()["out"]["succeeded"] == 3
    cli("prune", damaged.id, "--yes")
    assert qmp.list_runs() == [sound]


def test_a_lost_summary_is_rebuilt_from_the_log():
    run = small_run()
    os.truncate(run._folder.summary_path, 10)
    assert run.status == "interrupted"
    assert qmp.resume_workflow(run.id).result() == run.state()


@pytest.mark.parametrize("lost", ["the log's tail", "zeroed pages", "a file's contents"])
def test_after_a_power_cut_the_run_opens_and_redoes_what_had_not_reached_the_disk(lost):
    run = small_run()
    client.dismiss_supervisor()
    folder, expected = run._folder, run.state()
    first, second, _ = (end for record, end in folder.records() if record.kind == Kind.OUTPUTS)
    rewrite_summary(folder, boot="an earlier boot", synced=first)
    if lost == "a file's contents":
        os.truncate(next(Path(folder.files_path).iterdir()), 0)
    else:
        os.truncate(folder.log_path, second - 5)
        os.truncate(folder.log_path, second + (4096 if lost == "zeroed pages" else -5))
    reopened = qmp.get_run(run.id)
    assert reopened.status == "interrupted"
    assert reopened.state()["out"]["succeeded"] == 1
    assert qmp.resume_workflow(run.id).result() == expected


@pytest.mark.parametrize("way", ["key", "resume", "retry"])
def test_a_run_goes_on_from_a_kill_after_any_record(way):
    def again(state):
        return {"turn": state["turn"] + 1, "_next_step": None if state["turn"] else "square"}

    flow = (
        qmp.workflow("w", max_attempts=2, backoff=[0])
        .for_each(
            "items",
            lambda state, item, index: item * item // (qmp.current().attempt - (item == 2)),
            name="square",
            reducer=lambda state, aggregate: {"seen": state["seen"] + aggregate["succeeded"]},
        )
        .for_each("items", lambda state, item, index: item, name="race", mode="first_success")
        .parallel([lambda state: {"a": state["turn"]}, lambda state: {"b": state["seen"]}])
        .then(again)
    )
    given = {"items": [1, 2, 3], "seen": 0, "turn": 0}
    expected = flow.run(given, key="k", workers=1)
    folder = qmp.get_run("k")._folder
    log, ends = Path(folder.log_path).read_bytes(), [end for _, end in folder.records()]
    for end in ends[1:]:  # a run is first seen with its code and its input
        Path(folder.log_path).write_bytes(log[:end])
        rewrite_summary(folder, status="running", written=ends[1], synced=0)
        if way == "key":
            run = flow.dispatch(given, key="k", workers=1)
        else:
            run = getattr(qmp, f"{way}_workflow")("k", workers=1)
        assert run.result() == expected


def test_a_run_that_is_cut_off_as_it_goes_back_a_step_does_not_pass_for_completed(monkeypatch):
    run = small_run()
    expected, flush = run.state(), RunWriter.flush
    with monkeypatch.context() as patch:
        patch.setattr(RunWriter, "flush", lambda writer: flush(writer) or sys.exit())
        with pytest.raises(SystemExit):
            qmp.retry_workflow(run.id, from_step="step_1")
    assert run.status == "interrupted"
    assert qmp.resume_workflow(run.id, workers=1).result() == expected


def test_a_running_run_is_synced_to_the_disk(flag):
    run = qmp.workflow("w").then(lambda state: flag.wait()).dispatch()
    wait_until(lambda: 0 < (s := run._folder.summary()).synced == s.written)
    flag.set()


def in_own_mounts(commands):
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/dev/shm"]).returncode:
        pytest.skip("mounting a small filesystem needs user namespaces")
    done = subprocess.run(["unshare", "-rm", "sh", "-ec", commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("size", [20_000, 600_000], ids=["in the log", "in files"])
def test_a_full_disk_gives_a_clear_error_and_a_resumable_run(size, ledger):
    job = script(f"""
        try:
            outputs = qmp.map(lambda n: bytes([n % 256]) * {size}, range({12_000_000 // size}), key="k", store="small")
            print(all(output == bytes([n % 256]) * {size} for n, output in enumerate(outputs)), len(outputs))
        except qmp.WorkflowInterrupted as error:
            print(error)
    """)
    done = in_own_mounts(f"""
        mkdir small; mount -t tmpfs -o size=4m,mode=700 none small
        {sys.executable} {job}; mount -o remount,size=64m small; {sys.executable} {job}
    """)
    assert "cannot write to the store" in done.stdout
    assert "No space left on device" in done.stdout
    saved = re.search(r"(\d+) results? (?:is|are) saved.\nTo go on: ", done.stdout)
    assert 0 < int(saved[1]) <= 4 * 2**20 // size
    assert f": {saved[1]} of {12_000_000 // size} done" in done.stderr, "it is not what was kept"
    assert done.stdout.endswith(f"True {12_000_000 // size}\n")


def test_a_value_stays_if_its_replacement_could_not_be_logged(flag, ledger):
    def replace(state):
        ledger.add()
        flag.wait()
        return {"blob": b"new" * 100_000}

    run = qmp.workflow("w").then(replace).dispatch({"blob": b"old" * 100_000})
    ledger.wait_for(1)
    (supervisor,) = census.supervisors()
    full = os.path.getsize(run._folder.log_path) + 1
    supervisor.rlimit(resource.RLIMIT_FSIZE, (full, full))
    flag.set()
    with pytest.raises(qmp.WorkflowInterrupted, match="File too large"):
        run.result()
    client.dismiss_supervisor()
    wait_until(lambda: not census.supervisors())
    assert qmp.get_run(run.id).state() == {"blob": b"old" * 100_000}
    assert qmp.resume_workflow(run.id).result() == {"blob": b"new" * 100_000}


def test_200_mb_of_state_with_64_mb_of_shared_memory():
    job = script("""
        state = {"a": b"a" * 10**8, "b": b"b" * 10**8, "items": list("ab")}
        flow = qmp.workflow("w").for_each("items", lambda s, item, i: s[item].count(item.encode()), "out")
        print([result["output"] for result in flow.run(state)["out"]["results"]], os.listdir("/dev/shm"))
    """)
    done = in_own_mounts(f"mount -t tmpfs -o size=64m none /dev/shm; {sys.executable} {job}")
    assert (done.stdout, done.stderr) == ("[100000000, 100000000] []\n", "")


def test_an_output_of_3_gb():
    def make(size):
        array = np.zeros(size, np.uint8)
        array[-1] = 7
        return array

    (array,) = qmp.map(make, [3 * 10**9])
    assert (len(array), array[-1], array[2**31]) == (3 * 10**9, 7, 0)


def test_a_large_store_says_so(monkeypatch, capsys):
    small_run()
    monkeypatch.setattr(launch, "LARGE_STORE", 100_000)
    os.utime(".queuety/staging/weighed", (0, 0))
    small_run()
    small_run()
    assert capsys.readouterr().err.count("prune") == 1


def test_code_stored_by_another_python_is_refused_before_it_is_loaded(flag):
    flow = (
        qmp.workflow("w").then(lambda state: {"a": 1}).then(lambda state: {"b": 1 / flag.is_set()})
    )
    run = flow.dispatch()
    run.wait()
    history = run._reader.history()
    writer = RunWriter(run._folder, history.offset)
    writer.append(Record(Kind.CODE, {**history.code[-1], "python": "cpython 3.5"}))
    writer.flush()
    writer.close()
    with pytest.raises(qmp.RunConflict, match=r"stored by cpython 3\.5"):
        qmp.retry_workflow(run.id)
    flag.set()
    assert qmp.retry_workflow(run.id, flow).result() == {"a": 1, "b": 1}


def test_results_of_another_pythons_classes_stay_readable():
    job = script("""
        import dataclasses, enum, typing
        class Side(enum.Enum):
            LEFT = "l"
        class Pair(typing.NamedTuple):
            a: int
            side: Side
        @dataclasses.dataclass(slots=True)
        class Row:
            pair: Pair
        def make(item): return Row(Pair(item, Side.LEFT))
        assert qmp.map(make, [1], key="k")
    """)
    python(job)
    reader = "from queuety_mp.codec import rebuild; rebuild.PYTHON = 'cpython 9.9'; import queuety_mp.__main__"
    done = python("-c", reader, "results", qmp.list_runs()[0].id)
    assert json.loads(done.stdout)["output"] == {"pair": {"args": [1, {"args": ["l"]}]}}
    assert "cannot be loaded by cpython 9.9" in done.stderr


@pytest.mark.filterwarnings("ignore:Point is not defined here")
def use_stored(store):
    shutil.copytree(ROOT / "tests/formats" / store, ".queuety")
    for directory in (".queuety", ".queuety/runs"):
        os.chmod(directory, 0o700)


def test_batches_stored_in_format_1_open_whole():
    use_stored("1/batches")
    (run,) = qmp.list_runs()
    assert [
        (r["item"], r["output"].grid.tolist(), r["output"].half)
        for r in run.result()["out"]["results"]
    ] == [(Path(f"pages/{n}"), [[n, n]], n / 2) for n in range(40)]


def test_a_run_stored_in_format_1_opens_whole_and_goes_on():
    use_stored("1/store")
    (listed,) = json.loads(cli("list", "--json").stdout)
    assert (listed["name"], listed["status"]) == ("format_1", "failed")
    assert "ValueError: not yet" in cli("failures", listed["id"]).stdout
    state = qmp.get_run(listed["id"]).state()
    assert (state["title"], state["padding"], state["left"]) == ("café", "x" * 70_000, [1, (2,)])
    assert [(r["item"], r["output"], r["attempts"]) for r in state["lengths"]["results"]] == [
        ("a", 1, 1),
        (("b", 2), 2, 2),
    ]
    assert state["lengths"]["failures"][0]["error_type"] == "TypeError"
    job = shutil.copy(ROOT / "tests/formats/1/job.py", ".")
    done = cli("retry", "--workflow", f"{job}:flow", env={**os.environ, "READY": "1"})
    assert json.loads(done.stdout)["points"]["results"] == [
        {"index": i, "item": i, "output": {"x": i, "by": by}, "attempts": 1}
        for i, by in enumerate(["the stored run", "today"])
    ]
