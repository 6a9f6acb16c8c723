"""Going on after a kill or a failure, with the stored code or with today's."""

import bz2
import functools
import json
import os
import re
import select
import time
from pathlib import Path

import census
import pytest
from support import Flag, cli, python, script, spawn, wait_until, write

import queuety_mp as qmp
from queuety_mp.api import ownership, waiting

SQUARES = """
    from dataclasses import dataclass
    @dataclass
    class Square:
        area: int
    def measure(state, item, index):
        time.sleep(0.001)
        Ledger().add(item, time.time())
        return Square(item * item)
    def total(state, aggregate):
        return {"total": sum(r["output"].area for r in aggregate["results"])}
    flow = qmp.workflow("squares").for_each("items", measure, "out", reducer=total)
    flow.run({"items": list(range(2000))})
"""


def kill_everything():
    moment = time.time()
    while everyone := census.descendants():
        census.kill(everyone)
    return moment


def assert_squares(printed):
    state = json.loads(printed)
    assert state["total"] == sum(i * i for i in range(2000))
    assert state["out"]["results"] == [
        {"index": i, "item": i, "output": {"area": i * i}, "attempts": 1} for i in range(2000)
    ]


def interrupt(run):
    waiting.stop(ownership.owned[run._folder.path])
    assert run.status == "interrupted"


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def test_a_killed_and_deleted_script_resumes_and_repeats_nothing_that_was_safe(ledger):
    with spawn(job := script(SQUARES)):
        ledger.wait_for(1000)
        kill_everything()
    os.unlink(job)
    before = [line.split() for line in ledger.lines()]
    last = max(float(at) for _, at in before)
    assert len(before) < 2000
    assert_squares(cli("resume").stdout)
    again = {line.split()[0] for line in ledger.lines()[len(before) :]}
    # The promise is 100 ms. A loaded machine can keep the supervisor off a CPU for longer.
    assert all(float(at) > last - 0.3 for item, at in before if item in again)


def test_progress_adds_up_over_five_kills_during_resume(ledger, only_run):
    saved, command = [], [script(SQUARES)]
    for kill in range(1, 7):
        with spawn(*command):
            wait_until(lambda kill=kill: qmp.list_runs() and saved_by(only_run()) >= kill * 200)
            kill_everything()
        saved.append(saved_by(only_run()))
        command = ["-m", "queuety_mp", "resume"]
    assert saved == sorted(saved)
    assert_squares(cli("resume", only_run().id).stdout)
    assert len(ledger.lines()) < 3000


def saved_by(run):
    visit = run._reader.history().visit
    return visit.succeeded if visit else 2000 * (run.status == "completed")


def test_retry_runs_the_3_failed_of_1000_and_no_others(ledger, flag):
    def branch(state, item, index):
        ledger.add(item)
        assert flag.is_set() or item % 400 != 12

    run = (
        qmp.workflow("w")
        .for_each("items", branch, "out", keep_going=True)
        .dispatch({"items": range(1000)})
    )
    with pytest.raises(
        qmp.WorkflowFailed, match="3 of 1,000 branches failed; 997 results"
    ) as caught:
        run.result()
    assert (caught.value.run_id, caught.value.step) == (run.id, "branch")
    assert [failure["item"] for failure in run.failures()] == [12, 412, 812]
    with pytest.raises(qmp.RunConflict, match="needs a retry"):
        qmp.resume_workflow(run.id)
    assert cli("retry", "--dry-run").stdout == "branch: 997 results kept; 3 would run\n"
    flag.set()
    out = qmp.retry_workflow(run.id).result()["out"]
    assert (out["succeeded"], out["failures"]) == (1000, [])
    assert sorted(map(int, ledger.lines()[1000:])) == [12, 412, 812]


def test_retry_of_a_group_keeps_finished_handlers_in_their_order_even_if_rearranged(ledger, flag):
    def finished(key):
        wait_until(lambda: key in qmp.get_run(qmp.current().run_id).state())

    def early(state):
        ledger.add("early")
        return {"early": 1, "shared": "early"}

    def late(state):
        finished("early")
        ledger.add("late")
        return {"late": 1, "shared": "late"}

    def broken(state):
        finished("late")
        ledger.add("broken")
        assert flag.is_set()
        return {"saw": "shared" in state}

    run = qmp.workflow("w").parallel([late, broken, early]).dispatch()
    assert run.wait() == "failed"
    flag.set()
    state = qmp.retry_workflow(run.id, qmp.workflow("w").parallel([broken, early, late])).result()
    assert state == {"early": 1, "late": 1, "shared": "late", "saw": False}
    assert ledger.lines() == ["early", "late", "broken", "broken"]


def test_a_failed_reducer_loses_no_branch_result(ledger, flag):
    flow = qmp.workflow("w").for_each(
        "items",
        lambda state, item, index: ledger.add(item) or 1 / item,
        "out",
        mode="all_settled",
        reducer=lambda state, aggregate: {"failed": aggregate["failed"] / flag.is_set()},
    )
    run = flow.dispatch({"items": [0, 1, 2]})
    with pytest.raises(qmp.WorkflowFailed, match="its reducer failed; 2 results are saved"):
        run.result()
    assert [failure["item"] for failure in run.failures()] == [0, None]
    flag.set()
    assert qmp.retry_workflow(run.id).result()["failed"] == 1
    assert len(ledger.lines()) == 3


def test_used_attempts_and_pending_backoff_carry_over_a_resume(ledger):
    def fail(state):
        ledger.add(qmp.current().attempt, time.time())
        raise ConnectionError

    run = qmp.workflow("w").then(fail, max_attempts=3, backoff=[3, 0]).dispatch()
    wait_until(lambda: "1 retrying" in repr(run))
    interrupt(run)
    assert qmp.resume_workflow(run.id).wait() == "failed"
    attempts, times = zip(*map(str.split, ledger.lines()), strict=True)
    assert attempts == ("1", "2", "3")
    assert float(times[1]) - float(times[0]) >= 3


def test_of_two_resumes_at_once_one_owns_the_run_and_the_other_is_told_who(ledger, flag):
    run = qmp.workflow("w").then(lambda state: ledger.add() or flag.wait()).dispatch()
    ledger.wait_for(1)
    with pytest.raises(qmp.RunConflict, match=r"is running: process \d+ has it"):
        qmp.resume_workflow(run.id)
    interrupt(run)
    arguments = ("-m", "queuety_mp", "resume", run.id)
    with spawn(*arguments) as one, spawn(*arguments) as other:
        loser = wait_until(lambda: next((p for p in (one, other) if p.poll() is not None), None))
        assert "has it" in loser.stderr.read()
        flag.set()
        one.wait(), other.wait()
    assert sorted([one.returncode, other.returncode]) == [0, 2]
    assert len(ledger.lines()) == 2


def test_from_step_redoes_that_step_and_all_after_it(ledger):
    def note(key, state):
        ledger.add(key)
        return {key: sorted(state)}

    flow = qmp.workflow("w")
    for key in "abc":
        flow = flow.then(functools.partial(note, key), key)
    run = flow.dispatch()
    first = run.result()
    with pytest.raises(qmp.RunConflict, match="has completed"):
        qmp.retry_workflow(run.id)
    with pytest.raises(qmp.RunConflict, match="cannot go back to step 'z'"):
        qmp.retry_workflow(run.id, from_step="z")
    assert qmp.retry_workflow(run.id, from_step="b").result() == first
    assert ledger.lines() == list("abcbc")


def test_a_finished_for_each_cannot_be_given_another_result_key():
    def flow(result_key):
        steps = qmp.workflow("w").for_each("xs", lambda state, x, index: x, result_key, name="copy")
        return steps.then(lambda state: state["missing"])

    run = flow("old").dispatch({"xs": [1]})
    assert run.wait() == "failed"
    with pytest.raises(qmp.RunConflict, match="has stored 'old' and now names 'new'"):
        qmp.retry_workflow(run.id, flow("new"))


def test_steps_that_no_longer_line_up_are_refused_and_from_step_is_the_way_on():
    def load(state):
        return {"x": 1}

    def mended(state):
        return {"y": state["x"] + 1}

    base = qmp.workflow("w").then(load)
    run = base.then(lambda state: 1 / 0, "work").dispatch()
    run.wait()
    with pytest.raises(qmp.RunConflict, match="step 2 was then 'work' and is now parallel 'work'"):
        qmp.retry_workflow(run.id, base.parallel([mended], "work"))
    with pytest.raises(qmp.RunConflict, match="step 1 was then 'load' and is now then 'mended'"):
        qmp.retry_workflow(run.id, qmp.workflow("w").then(mended))
    longer = base.then(mended).then(lambda state: {"z": 3})
    assert qmp.retry_workflow(run.id, longer, from_step="work").result() == {"x": 1, "y": 2, "z": 3}


def test_unnamed_steps_and_handlers_that_may_have_moved_are_refused():
    one, two, broken = (lambda state: {"one": 1}), (lambda state: {"two": 2}), (lambda state: 1 / 0)
    flow = qmp.workflow("w")
    for before, moved, mended in [
        (flow.then(one).then(broken), flow.then(two).then(one), flow.then(one).then(two)),
        (flow.parallel([one, broken]), flow.parallel([two, one]), flow.parallel([one, two])),
    ]:
        run = before.dispatch(workers=1)
        run.wait()
        with pytest.raises(qmp.RunConflict, match="named only by its place"):
            qmp.retry_workflow(run.id, moved)
        assert qmp.retry_workflow(run.id, mended).result() == {"one": 1, "two": 2}


BUGGY = """
    from dataclasses import dataclass
    @dataclass
    class Row:
        value: float
    def invert(item):
        Ledger().add(item)
        return Row(1 / item)
    rows = qmp.map(invert, [1, 0, 2], keep_going=True)
    print(rows, all(isinstance(row, Row) for row in rows))
"""
FIX = ("1 / item", "1 / (item or 4)")


def test_retry_will_not_silently_run_a_scripts_old_bug(ledger, only_run):
    hint = python(job := script(BUGGY), status=1).stderr.split("Fix it, then: ")[1]
    assert f"--workflow {job}" in hint
    edit(job, "def invert", "# only a comment\ndef invert")
    assert "code that it stored" in cli("retry", status=1).stderr
    edit(job, *FIX)
    refusal = cli("retry", status=2).stderr
    assert "--workflow" in refusal
    assert "--stored-code" in refusal
    assert "the stored code runs" in cli("retry", "--stored-code", status=1).stderr
    cli("retry", "--store", os.path.abspath(".queuety"), "--workflow", job, cwd="/")
    assert [result["output"].value for result in only_run().results()] == [1, 0.25, 0.5]
    assert ledger.counts() == {"1": 1, "2": 1, "0": 4}


def test_a_later_map_of_a_script_is_mended_by_naming_its_function(only_run):
    job = script("\n    qmp.map(abs, [1])" + BUGGY)
    assert "workflow=invert).result()" in python(job, status=1).stderr
    assert "job.py:NAME" in cli("retry", "--workflow", "job.py", status=2).stderr
    edit(job, *FIX)
    # The function stands after the script's first run, which loading must not start.
    assert "before its first run" in cli("retry", "--workflow", "job.py:invert", status=2).stderr
    edit(job, "qmp.map(abs, [1])", "")
    cli("retry", "--workflow", "job.py:invert")
    assert len(list(only_run().results())) == 3


def test_a_class_that_an_edit_removed_does_not_strand_the_run():
    job = script("""
        class Old:
            def twice(self): return 2
        def make(state): return {"thing": Old()}
        def use(state): return {"got": state["thing"].twice() / 0}
        qmp.workflow("w").then(make).then(use).run()
    """)
    python(job, status=1)
    for old, new in [("class Old", "class New"), ("Old()", "New()"), (" / 0", "")]:
        edit(job, old, new)
    assert json.loads(cli("retry", "--workflow", job).stdout)["got"] == 2


def test_modules_run_as_they_are_now_in_the_first_directory_with_the_resumers_environment():
    write("project/logic.py", "def check(state): raise KeyError")
    job = script("import logic; qmp.workflow('w').then(logic.check).run()", "project/job.py")
    python(job, status=1, env={**os.environ, "SECRET": "hunter2"})
    assert not any(
        b"hunter2" in path.read_bytes() for path in Path(".queuety").rglob("*") if path.is_file()
    )
    write(
        "project/logic.py",
        """
        import os
        def check(state): return {"cwd": os.getcwd(), "secret": os.environ["SECRET"]}
    """,
    )
    done = cli(
        "retry",
        "--store",
        os.path.abspath(".queuety"),
        cwd="/",
        env={**os.environ, "SECRET": "new"},
    )
    assert json.loads(done.stdout) == {"cwd": os.getcwd(), "secret": "new"}
    assert "logic.py has changed" in done.stderr


KEYED = BUGGY.replace("keep_going=True", "keep_going=True, key='rows'")


def test_a_key_continues_with_todays_code_and_then_gives_the_stored_result(ledger):
    python(job := script(KEYED), status=1)
    edit(job, *FIX)
    expected = "[Row(value=1.0), Row(value=0.25), Row(value=0.5)] True\n"
    done = python(job)
    assert done.stdout == expected
    assert "continuing the failed run" in done.stderr
    assert "2 of 3 done, 1 failed), with the code as it has changed" in done.stderr
    edit(job, "@dataclass", "# a comment\n\n@dataclass")
    done = python(job)
    assert done.stdout == expected
    assert "has completed (invert: 3 of 3 done)" in done.stderr
    assert ledger.counts() == {"1": 1, "2": 1, "0": 2}


COMPLETED = """
    import functools, helper
    SCALE = {"by": 2}
    class Item:
        def __init__(self, n): self.n = n
        def weigh(self): return self.n
    def work(item, offset):
        return helper.clean(item.weigh()) * SCALE["by"] + offset
    print(qmp.map(functools.partial(work, offset=1), [Item(1), Item(2)], key="k", timeout=60))
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("job.py", "Item(2)", "Item(3)", "different input"),
        ("job.py", "offset=1", "offset=2", "different input .the arguments of"),
        ("job.py", '"by": 2', '"by": 3', "captured values of SCALE"),
        ("job.py", "+ offset", "- offset", "code or captured values"),
        ("job.py", "return self.n", "return -self.n", "values of Item have changed"),
        ("limits.py", "9", "1", "limits.py have changed"),
    ],
)
def test_a_completed_key_refuses_other_input_or_code(file, old, new, message):
    write("helper.py", "from limits import TOP\ndef clean(n): return min(n, TOP)")
    write("limits.py", "TOP = 9")
    job = script(COMPLETED)
    assert python(job).stdout == "[3, 5]\n"
    edit(job, "timeout=60", "timeout=90")
    assert python(job).stdout == "[3, 5]\n"
    edit(file, old, new)
    errors = python(job, status=1).stderr
    assert re.search(f"RunConflict: .*{message}.* another key", errors)


def test_equal_input_is_the_same_in_any_process_and_a_set_keeps_its_order():
    job = script("""
        import enum, numpy, pandas, pydantic
        class Colour(enum.Enum):
            RED = 1
        class Model(pydantic.BaseModel):
            a: int
            b: set[str]
        from sklearn.feature_extraction.text import TfidfVectorizer
        words = {f"word {i}" for i in range(50)}
        assert qmp.map(str.upper, words, key="set") == [word.upper() for word in words]
        state = {
            "words": words, "by word": {word: 1 for word in words}, "model": Model(a=1, b=words),
            "vectorizer": TfidfVectorizer(stop_words=["the"]).fit(["the cat", "a dog"]),
            "frame": pandas.DataFrame({"a": [1.5], "b": ["x"]}), "array": numpy.arange(99_999),
        }
        def step(state):
            Ledger().add()
            return {"found": "word 1" in {"word 1", "word 2"} and Colour.RED}
        assert qmp.workflow("w").then(step).run(state, key="state")["found"] is Colour.RED
    """)
    for seed in "123":
        python(job, env={**os.environ, "PYTHONHASHSEED": seed})
    assert Path("ledger").read_text() == "\n"


def test_a_live_keyed_run_is_joined(ledger):
    job = script(
        "print(qmp.map(lambda item: Ledger().add() or Flag().wait() or item, [7], key='k'))"
    )
    with spawn(job) as one, spawn(job) as other:
        ledger.wait_for(1)
        (joiner,), _, _ = select.select([one.stderr, other.stderr], [], [], 60)
        assert "joining run" in joiner.readline()
        Flag().set()
        assert one.stdout.read() == other.stdout.read() == "[7]\n"
    assert len(ledger.lines()) == 1


def test_without_a_key_nothing_is_reused(ledger):
    flow = qmp.workflow("w").then(lambda state: ledger.add())
    first, second = flow.dispatch(), flow.dispatch()
    assert first.wait() == second.wait() == "completed"
    assert qmp.list_runs() == [second, first]
    assert len(ledger.lines()) == 2


def test_a_later_run_is_not_mended_with_the_globals_of_the_scripts_first():
    job = script("""
        def work(item):
            assert (item, scale) != (3, 10)
            return item * scale
        for scale in (1, 10):
            qmp.map(work, [1, 3], keep_going=True)
    """)
    assert f"{job}:work" in python(job, status=1).stderr
    edit(job, "assert (item, scale) != (3, 10)", "")
    assert (
        "where scale may have another value"
        in cli("retry", "--workflow", f"{job}:work", status=2).stderr
    )


def test_going_on_names_a_captured_value_that_has_changed():
    job = script("""
        scale = int(sys.argv[1])
        qmp.map(lambda item: 1 / (item - scale), [1, 2], key="k", keep_going=True)
    """)
    assert "its key continues it" in python(job, 2, status=1).stderr
    assert (
        "scale has changed; the results that are kept used the old value" in python(job, 5).stderr
    )


def test_a_dry_run_spares_the_scripts_output_and_a_package_script_loads():
    write("package/__init__.py", "")
    write("package/logic.py", "def invert(item): return 1 / item")
    job = script(
        """
        from .logic import invert
        with open("out.txt", "w") as out:
            for output in qmp.imap(invert, [1, 0], keep_going=True):
                print(output, file=out)
    """,
        "package/job.py",
    )
    python("-m", "package.job", status=1)
    assert "1 result kept; 1 would run" in cli("retry", "--workflow", job, "--dry-run").stdout
    assert Path("out.txt").read_text() == "1.0\n"


def test_loading_todays_code_replaces_only_the_files_that_the_script_finishes():
    job = script("""
        import bz2, pathlib
        with open("with.txt", "w") as file:
            file.write("before")
        open("dropped.txt", "wb").write(b"before")
        pathlib.Path("path.txt").write_text("before")
        assert len({open(f"{name}.txt").read() for name in ("with", "dropped", "path")}) == 1
        def note(item, opener=open):
            with opener("handler.txt", "w") as file:
                return file.write("before") and item
        def main():
            left_open, being_read = open("open.txt", "w"), open("with.txt")
            with open("out.txt", "w") as out, bz2.open("out.bz2", "wt") as packed:
                print(qmp.map(note, [1], key="k"), file=out)
                packed.write("packed")
            left_open.write("[1]\\n")
        main()
    """)
    python(job)
    Path(job).write_text(Path(job).read_text().replace("before", "after"))
    for flags, finished in [(["--dry-run"], "before"), ([], "after")]:
        cli("retry", "k", "--from", "note", "--workflow", job, *flags)
        for name in ("with", "dropped", "path", "handler"):
            assert Path(f"{name}.txt").read_text() == finished
        assert bz2.decompress(Path("out.bz2").read_bytes()) == b"packed"
        assert not list(Path().glob("*.kept-*"))
        assert Path("out.txt").read_text() == Path("open.txt").read_text() == "[1]\n"


def test_mending_a_maps_function_keeps_its_options(only_run):
    with pytest.raises(ZeroDivisionError):
        qmp.map(lambda item: 1 / item, [0], max_attempts=3, backoff=[0], retry_on=KeyError)
    for mended, attempts in [(lambda item: 2 / item, 1), (lambda item: {}[item], 3)]:
        assert [f["attempts"] for f in qmp.retry_workflow(only_run().id, mended).failures()] == [
            attempts
        ]


INDIRECT = """
    import pydantic
    class Settings(pydantic.BaseModel):
        scale: int = 2
    def given(): return "one"
    def step(state):
        from package import lazy
        return {"all": [list(state["keys"]), Settings().scale, state["function"](), lazy.V]}
    qmp.workflow("w").then(step).run({"keys": {"a": 1}.keys(), "function": given}, key="k")
"""


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("job.py", '"a"', '"b"'),
        ("job.py", "= 2", "= 3"),
        ("job.py", "one", "two"),
        ("package/deep.py", "1", "2"),
    ],
)
def test_a_completed_key_sees_indirect_changes(file, old, new):
    write("package/__init__.py", "")
    write("package/lazy.py", "from .deep import V")
    write("package/deep.py", "V = 1")
    python(job := script(INDIRECT))
    assert "stored result" in python(job).stderr
    edit(file, old, new)
    assert "RunConflict" in python(job, status=1).stderr
