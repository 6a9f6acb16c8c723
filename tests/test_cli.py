"""The command line."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import Flag, cli, script, spawn, write

import queuety_mp as qmp
from queuety_mp.cli import commands

FLOW = """
    print("loading")
    def echo(state, item, index):
        print("working")
        if item == "wait":
            Ledger().add()
            Flag().wait()
        if str(item).startswith("bad"):
            raise ValueError(item)
        return item
    flow = qmp.workflow("echo").for_each("items", echo, "out", keep_going=True)
    flow.run({"items": ["the script's own"]})
    raise SystemExit("loading went past the first run")
"""


def run_flow(*arguments, **options):
    return cli("run", f"{script(FLOW)}:flow", *arguments, **options)


def run_items(items, status=0):
    run_flow("--set", f"items={json.dumps(items)}", status=status)
    return qmp.list_runs()[0].id


def test_run_builds_the_state_and_prints_only_the_final_one():
    write("state.json", '{"a": 1, "b": 1}')
    settings = ["b=2", "text=007", "word=NaN", "list=[1]", "equation=x=1"]
    arguments = [word for setting in settings for word in ("--set", setting)]
    done = run_flow("--input", "state.json", "--items", "items=-", *arguments, input="x\n")
    state = json.loads(done.stdout)
    assert state.pop("out")["succeeded"] == 1
    assert state == {
        "a": 1,
        "b": 2,
        "text": "007",
        "word": "NaN",
        "list": [1],
        "equation": "x=1",
        "items": ["x"],
    }
    assert done.stderr.startswith("loading\nworking\n")
    assert "\x1b" not in done.stderr
    assert len(qmp.list_runs()) == 1


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("items.txt", "\ufeffa b\r\n\r\n é \r\n"),
        ("items.txt", "a b\ré"),
        ("items.jsonl", '\ufeff"a b"\r\n\r\n"é"'),
        ("items.json", '\ufeff["a b",\r\n "é"]\r\n'),
    ],
)
def test_items_as_people_save_them(name, data):
    Path(name).write_bytes(data.encode())
    assert json.loads(run_flow("--items", f"items={name}").stdout)["items"] == ["a b", "é"]


@pytest.mark.parametrize(
    "target", ["guarded.py:flow", "guarded:flow", "guarded.py:inner", "unguarded:flow"]
)
def test_loading_starts_no_run_and_enters_a_main_guard_only_if_it_must(target, ledger):
    head = "import queuety_mp as qmp\ndef step(state): return {'ran': True}\nflow = qmp.workflow('w').then(step)\n"
    write("unguarded.py", head + "flow.run()")
    write(
        "guarded.py",
        head
        + "if __name__ == '__main__':\n    open('ledger', 'w').write('x')\n    inner = flow\n    inner.run()",
    )
    assert json.loads(cli("run", target).stdout) == {"ran": True}
    assert len(qmp.list_runs()) == 1
    assert bool(ledger.lines()) == target.endswith("inner")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("status 123", "no store at"),
        ("list --store nowhere", "no store at"),
        ("resume", "no interrupted run"),
        ("run missing.py:flow", "no file missing.py"),
        ("run job.py:flwo", "Did you mean 'flow'"),
        ("run job.py:echo", "is a function, not a workflow"),
        ("run nothing.here:flow", "No module named 'nothing'"),
        ("run broken.py:flow", "at broken.py:2: NameError"),
        ("run job.py:flow --input bad.jsonl", "not valid JSON at line 3"),
        ("run job.py:flow --items items=bad.jsonl", "not valid JSON at line 3, column 2"),
        ("run job.py:flow --items items=wide.txt", "not UTF-8"),
        ("run job.py:flow --items items=.", "Is a directory"),
        ("run job.py:flow --set items=[1,", "--set items is not valid JSON"),
        ("run job.py:flow --set items", "key=value"),
        ("run job.py:flow --workers 0", "--workers"),
        ("prune --older-than soon", "such as 30m"),
        ("lsit", "No such command"),
    ],
)
def test_an_ordinary_mistake_gets_one_line(arguments, message):
    script(FLOW.replace('print("loading")', ""))
    write("broken.py", "\nundefined")
    write("bad.jsonl", "1\n\n{oops}")
    Path("wide.txt").write_text("a", encoding="utf-16")
    done = cli(*arguments.split(), status=2)
    (line,) = done.stderr.splitlines()
    assert message in line
    assert done.stdout == ""


@pytest.mark.parametrize("name", commands.commands)
def test_every_command_takes_a_store_and_shows_an_example(name):
    text = cli(name, "--help").stdout
    assert "--store" in text
    assert f"queuety-mp {name}" in text.split("Example:")[1]


def test_list_status_and_failures():
    failed, completed = run_items(["bad 1", "fine", "bad 2"], status=1), run_items(["fine"])
    listed = json.loads(cli("list", "--json").stdout)
    assert [(run["id"], run["name"], run["status"]) for run in listed] == [
        (completed, "echo", "completed"),
        (failed, "echo", "failed"),
    ]
    assert "kB echo: 1/3 done, 2 failed" in " ".join(cli("list").stdout.split())
    assert json.loads(cli("status", failed[:5], "--json").stdout)["steps"][0]["failed"] == 2
    assert "Fix it, then:" in cli("status", failed).stdout
    report = cli("failures", failed).stdout
    assert report.startswith("2 failures in step 'echo': ValueError: bad 1 at job.py:")
    assert "  item 2 ('bad 2'), 1 attempt: bad 2" in report
    assert report.count("raise ValueError(item)") == 1
    assert "no run 'zz'" in cli("status", "zz", status=2).stderr


def test_with_several_candidates_they_are_listed():
    ids = [run_items(["bad"], status=1) for _ in range(2)]
    errors = cli("retry", status=2).stderr
    assert all(run_id in errors for run_id in ids)


def test_detach_watch_and_a_live_run_is_never_pruned(ledger):
    run_id = run_flow("--set", 'items=["wait", "bad"]', "--detach", "--key", "k").stdout.strip()
    ledger.wait_for(1)
    cli("prune", run_id, "--yes")
    assert json.loads(cli("status", "k", "--json").stdout)["id"] == run_id
    with spawn("-m", "queuety_mp", "status", run_id, "--watch") as watcher:
        assert watcher.stderr.readline().startswith("echo: 0/2 done")
        Flag().set()
        assert "1/2 done, 1 failed" in watcher.communicate()[0]
    assert watcher.returncode == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_exits_with_130(number, ledger, only_run):
    with spawn(
        "-m", "queuety_mp", "run", f"{script(FLOW)}:flow", "--set", 'items=["wait"]'
    ) as command:
        ledger.wait_for(1)
        command.send_signal(number)
        errors = command.communicate()[1]
    assert (command.returncode, only_run().status) == (130, "interrupted")
    assert "Traceback" not in errors
    cli("cancel", only_run().id)
    assert only_run().status == "cancelled"


def test_prune_asks_and_takes_completed_runs_by_default():
    failed, completed = run_items(["bad"], status=1), run_items([])
    assert completed in cli("prune", "--dry-run").stdout
    cli("prune", input="n\n")
    assert "--yes" in cli("prune", status=2).stderr
    cli("prune", "--older-than", "1h", "--yes")
    assert len(qmp.list_runs()) == 2
    cli("prune", input="y\n")
    assert [run.id for run in qmp.list_runs()] == [failed]
    cli("prune", "--status", "failed", "--older-than", "0s", "--yes")
    assert os.listdir(".queuety/runs") == []


def test_prune_spares_a_run_that_an_imap_is_still_reading(only_run):
    outputs = qmp.imap(bytes, [400_000] * 20)
    only_run().wait()
    assert "removed 0 runs; 1 in use" in cli("prune", "--yes").stderr
    assert sum(map(len, outputs)) == 8_000_000
    assert qmp.list_runs() == []


def test_prune_spares_a_run_that_was_retried_while_it_asked(flag):
    run = qmp.workflow("w").then(lambda state: {"n": 1 / flag.is_set()}).dispatch()
    assert run.wait() == "failed"
    with spawn("-m", "queuety_mp", "prune", "--status", "failed", stdin=subprocess.PIPE) as prune:
        assert prune.stderr.read(6) == "Remove"
        flag.set()
        qmp.retry_workflow(run.id).wait()
        prune.communicate("y\n")
    assert run.result() == {"n": 1}
    cli("prune", "--yes")
    with pytest.raises(qmp.RunNotFound, match="has been removed"):
        run.result()


def test_results_as_json_lines_and_as_csv_that_holds_no_formula():
    items = [{"a": "=1+1", "b": -2}, {"a": " @x", "c": [1]}, "-cmd|' /C calc'!A0", 'é,\n"']
    run_id = run_items(items)
    assert [
        json.loads(line)["output"] for line in cli("results", run_id).stdout.splitlines()
    ] == items
    rows = list(csv.DictReader(io.StringIO(cli("results", run_id, "--format", "csv").stdout)))
    assert [(row["output.a"], row["output.b"], row["output"]) for row in rows] == [
        ("'=1+1", "-2", ""),
        ("' @x", "", '{"c": [1]}'),
        ("", "", f"'{items[2]}"),
        ("", "", items[3]),
    ]


def test_results_that_json_has_no_word_for(only_run):
    outputs = [{(1, 2): float("nan")}, np.arange(2), {3}, Path("/a")]
    qmp.map(lambda item: item, outputs, key="k")
    lines = cli("results", only_run().id).stdout.splitlines()
    assert [json.loads(line)["output"] for line in lines] == [{"(1, 2)": "nan"}, [0, 1], [3], "/a"]


def test_a_closed_pipe_is_no_error(only_run):
    qmp.map(abs, range(100_000), key="k")
    pipeline = f"{sys.executable} -m queuety_mp results {only_run().id} | head -1"
    done = subprocess.run(pipeline, shell=True, capture_output=True, text=True)
    assert (json.loads(done.stdout)["index"], done.stderr) == (0, "")


def test_control_codes_in_users_text_are_not_passed_on():
    def branch(item):
        raise ValueError(item)

    with pytest.raises(ValueError, match="owned"):
        qmp.map(branch, ["\x1b]0;owned\x07\x9b"], key="\x1b[2J\n")
    run_id = qmp.list_runs()[0].id
    for arguments in (["list"], ["status", run_id], ["failures", run_id]):
        shown = cli(*arguments).stdout
        assert r"\x1b" in shown
        assert not set(shown) & set("\x1b\x07\x9b")
