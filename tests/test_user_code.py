"""Code as users write it: in any kind of main, with output, randomness and heavy libraries."""

import json
import logging
import os
import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
import warnings
from pathlib import Path

import census
import numpy as np
import psutil
import pytest
from support import Ledger, cli, python, script, wait_until, write

import queuety_mp as qmp
from queuety_mp.pool.cpus import cgroup_cpus

ONCE = "import queuety_mp as qmp\nprint('top')\ndef f(n): return n + 1\nprint(qmp.map(f, [1]))\n"


def test_any_kind_of_main_runs_once():
    write("package/__main__.py", ONCE)
    write("queue.py", "raise SystemExit('this shadows the standard library')")
    runs = [
        python(write("away/unguarded.py", ONCE)),
        python("-P", "-c", ONCE),
        python("-P", input=ONCE),
        python("package"),
    ]
    assert [(done.stdout, done.stderr) for done in runs] == [("top\n[2]\n", "")] * 4


def test_a_test_module_that_pytest_imports_by_path_works():
    write(
        "suite/test_it.py",
        """
        import dataclasses, queuety_mp as qmp
        @dataclasses.dataclass
        class Row:
            n: int
        def make(n): return Row(n)
        def test_it(): assert qmp.map(make, [1]) == [Row(1)]
    """,
    )
    python("-P", "-m", "pytest", "--import-mode=importlib", "suite")


def test_an_exception_keeps_its_class_and_attributes():
    class Refused(OSError):
        def __init__(self, code, url):
            super().__init__(13, f"{code} from {url}")
            self.code = code
            self.connection = socket.socket() if code == 500 else None

    def fetch(code):
        raise Refused(code, "/a") from KeyError("the cause")

    for code in (404, 500):
        with pytest.raises(Refused) as caught:
            qmp.map(fetch, [code])
        assert (caught.value.code, caught.value.errno, caught.value.strerror) == (
            code,
            13,
            f"{code} from /a",
        )
        assert "KeyError: 'the cause'" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    "error",
    [
        json.JSONDecodeError("bad", "{", 1),
        subprocess.CalledProcessError(2, ["ls"], "out"),
        FileNotFoundError(2, "missing", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        ExceptionGroup("both", [KeyError(1), ValueError(2)]),
        StopIteration(3),
    ],
    ids=lambda error: type(error).__name__,
)
def test_library_exceptions_arrive_as_they_were_raised(error):
    def fail(item):
        raise error

    with pytest.raises(type(error)) as caught:
        qmp.map(fail, [1])
    assert str(caught.value) == str(error)


def test_files_and_sockets_are_refused_by_name_and_left_untouched():
    with open("results.txt", "w") as report:
        report.write("precious")

    def helper():
        return report

    with pytest.raises(
        qmp.DefinitionError, match=r"step 'save'.* -> helper -> report \(a TextIOWrapper\)"
    ):
        qmp.workflow("w").then(lambda state: helper(), "save").run()
    assert Path("results.txt").read_text() == "precious"
    database = sqlite3.connect(":memory:")
    with socket.socket() as connection, tempfile.NamedTemporaryFile() as temporary:
        for handle in (connection, temporary, database):
            with pytest.raises(
                qmp.DefinitionError, match=r"state\['db'\]\['pool'\]\[1\] .* in setup"
            ):
                qmp.workflow("w").then(print).run({"db": {"pool": [1, handle]}})
    database.close()
    with pytest.raises(qmp.DefinitionError, match=r"items\[1\] \(a generator\)"):
        qmp.map(list, [[], (n for n in [1])])


def test_an_output_that_cannot_be_pickled_fails_its_branch_without_a_retry(only_run):
    with pytest.raises(qmp.SerializationError, match=r"output\['rows'\] \(a generator\)"):
        qmp.map(
            lambda n: {"rows": (n for _ in "a") if n else n},
            [0, 1, 0],
            max_attempts=3,
            keep_going=True,
        )
    assert [(failure["index"], failure["attempts"]) for failure in only_run().failures()] == [
        (1, 1)
    ]


def test_the_next_run_sees_every_kind_of_change():
    write("a/helper.py", "VALUE = 1")
    write("b/other.py", "VALUE = 'b'")
    python(
        script("""
        sys.path.append("a")
        def look(name):
            return __import__(name).VALUE, SETTING, os.path.basename(os.getcwd()), os.environ.get("V")
        def seen(name="helper"):
            (view,) = set(qmp.map(look, [name] * 4))
            return view
        def pids(): return set(qmp.map(lambda _: os.getpid(), [1, 2]))
        SETTING = "x"
        assert seen()[:2] == (1, "x")
        warm = pids()
        SETTING = "y"
        assert seen()[1] == "y"
        qmp.map(lambda _: os.environ.update(V="leak") or os.chdir("/"), [1, 2])
        assert seen()[2:] == (os.path.basename(os.getcwd()), None)
        assert pids() == warm
        open("a/helper.py", "w").write("VALUE = 2")
        assert seen()[0] == 2
        os.environ["V"] = "set"
        assert seen()[3] == "set"
        sys.path.append(os.path.abspath("b"))
        os.chdir("a")
        assert seen("other")[::2] == ("b", "a")
        def look(name): return "redefined"
        assert seen() == "redefined"
    """)
    )


def test_two_runs_at_once_each_have_their_own_globals():
    python(
        script("""
        def read(state, item, index): return VERSION
        flow, runs = qmp.workflow("w").for_each("items", read, "out"), []
        for VERSION in range(4):
            runs.append(flow.dispatch({"items": range(20_000)}))
        assert [{r["output"] for r in run.results()} for run in runs] == [{0}, {1}, {2}, {3}]
    """)
    )


def test_prints_and_commands_output_come_once_in_whole_lines_and_are_kept(capsys, only_run):
    def talk(state, item, index):
        for _ in range(200):
            sys.stdout.write(f"item {item} ")
            sys.stdout.flush()
            print("é" * 50)
        os.system(f"echo command {item} >&2")
        print("unfinished", end="")

    qmp.workflow("w").for_each("items", talk).run({"items": [1, 2]})
    shown = capsys.readouterr()
    lines = [f"item {item} {'é' * 50}" for item in (1, 2) for _ in range(200)] + ["unfinished"] * 2
    assert sorted(shown.out.splitlines()) == lines
    assert sorted(shown.err.splitlines()) == ["command 1", "command 2"]
    assert sorted(cli("logs", only_run().id).stdout.splitlines()) == [
        "command 1",
        "command 2",
        *lines,
    ]


def test_log_records_reach_the_callers_handlers_at_the_callers_levels(caplog):
    def work(item):
        log = logging.getLogger("app.work")
        log.debug("too quiet")
        log.info("item %s", item, extra={"user": 7})
        logging.getLogger("other").info("not enabled")
        try:
            raise KeyError(item)
        except KeyError:
            log.exception("failed")

    caplog.set_level(logging.INFO, "app")
    qmp.map(work, [5])
    assert [(r.name, r.getMessage()) for r in caplog.records] == [
        ("app.work", "item 5"),
        ("app.work", "failed"),
    ]
    assert caplog.records[0].user == 7
    assert "KeyError: 5" in caplog.text


def test_a_modules_own_log_handler_fires_once():
    write(
        "chatty.py",
        """
        import logging
        log = logging.getLogger("chatty")
        log.addHandler(logging.StreamHandler())
        def work(item): log.warning("once")
    """,
    )
    assert python(script("import chatty; qmp.map(chatty.work, [1])")).stderr == "once\n"


def test_a_warning_is_shown_once_for_each_run():
    class Careful(UserWarning):
        pass

    for _ in range(2):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            qmp.map(lambda item: warnings.warn("look out", Careful, stacklevel=1), range(50))
        assert [(str(w.message), w.category) for w in caught] == [("look out", UserWarning)]


def test_a_flood_of_output_neither_stalls_the_run_nor_fills_memory(flag, ledger):
    def flood(state):
        for _ in range(3000):
            print("x" * 100_000)
        ledger.add()
        flag.wait()

    run = qmp.workflow("w").then(flood).dispatch()
    ledger.wait_for(1)
    assert max(process.memory_info().rss for process in census.descendants()) < 100_000_000
    flag.set()
    wait_until(lambda: run.status == "completed")
    assert run._folder.size() < 260_000_000


def test_no_two_workers_repeat_a_random_stream():
    write("dice.py", "import numpy\ngenerator = numpy.random.default_rng()")
    python(
        script("""
        import random, numpy, dice
        from random import random as bound
        from numpy.random import rand
        def draw(item):
            Ledger().add()
            Ledger().wait_for(3)
            return [random.random(), bound(), numpy.random.rand(), rand(), dice.generator.random()]
        draws = sum(qmp.map(draw, range(3), concurrency=3), [])
        assert len(set(draws)) == 15, draws
    """)
    )


GENERATORS = """
    import functools, random, types, numpy
    plain, modern, legacy = random.Random(1), numpy.random.default_rng(2), numpy.random.RandomState(3)
    bits, parent = numpy.random.PCG64(4), numpy.random.default_rng(5)
    bound, holder = random.Random(6).random, types.SimpleNamespace(rng=numpy.random.default_rng(7))
    sequence = numpy.random.SeedSequence(9)
    def draws(given):
        made = [plain, modern, legacy, parent.spawn(1)[0], holder.rng]
        made.append(numpy.random.default_rng(sequence.spawn(1)[0]))
        return [bound(), *(generator.random() for generator in [*made, given])]
    draw = functools.partial(draws, random.Random(8))
"""


def test_no_two_workers_repeat_the_stream_of_a_scripts_own_generator():
    job = """
    def meet_and_draw(item):
        Ledger().add()
        Ledger().wait_for(3)
        return draw()
    drawn = sum(qmp.map(meet_and_draw, range(3), concurrency=3), [])
    assert len(set(drawn)) == 24, drawn
    """
    python(script(GENERATORS + job))


def in_step(draw, count=3):
    """A handler whose first calls all wait for each other, and so are in different workers."""
    arrivals = Ledger(uuid.uuid4().hex)
    return lambda item: arrivals.add() or (arrivals.wait_for(count) and draw(item))


def test_generators_made_one_for_each_item_or_handler_keep_their_seeds():
    def seeded():
        return [random.Random(seed) for seed in range(3)]

    generators, expected = seeded(), [generator.random() for generator in seeded()]
    assert qmp.map(in_step(lambda n: generators[n].random()), range(3), concurrency=3) == expected
    group = [lambda state, n=n, own=own: {str(n): own.random()} for n, own in enumerate(seeded())]
    assert sorted(qmp.workflow("w").parallel(group).run().values()) == sorted(expected)


def test_a_seed_that_one_run_sets_does_not_reach_the_next():
    qmp.map(in_step(lambda _: random.seed(0) or np.random.seed(0), 2), range(2))
    drawn = qmp.map(in_step(lambda _: [random.random(), np.random.rand()], 2), range(2))
    assert len({*drawn[0], *drawn[1]}) == 4


@pytest.mark.parametrize(
    "change",
    [
        "sys.stdout.close()",
        "sys.stdout = open(os.devnull, 'w')",
        "os.dup2(os.open(os.devnull, os.O_WRONLY), 1)",
        "os.close(1)",
        "logging.basicConfig(filename='own.log', force=True)",
        "logging.disable()",
        "warnings.simplefilter('error')",
        "warnings.filterwarnings('ignore')",
    ],
)
def test_a_run_that_redirects_or_silences_its_worker_does_not_affect_the_next(change):
    job = script(f"""
        import logging, warnings
        def disturb(item):
            {change}
        def speak(item):
            print("printed"), logging.warning("logged"), warnings.warn("warned")
            return os.getpid()
        qmp.map(disturb, [0])
        assert qmp.map(speak, [0]) == qmp.map(lambda item: os.getpid(), [0]), "it was not kept warm"
    """)
    done = python(job)
    assert done.stdout == "printed\n"
    assert "logged\n" in done.stderr
    assert "UserWarning: warned" in done.stderr


def test_a_generator_that_is_only_copied_or_derived_from_gives_the_same_numbers_in_every_worker():
    job = """
    import copy
    def derive(item):
        seeds = [bits.jumped(item), numpy.random.SeedSequence(sequence.entropy, spawn_key=[item])]
        made = [*map(copy.deepcopy, [plain, modern, legacy]), *map(numpy.random.default_rng, seeds)]
        return [generator.random() for generator in made]
    def meet_and_derive(item):
        Ledger().add()
        Ledger().wait_for(3)
        return derive(item)
    assert qmp.map(meet_and_derive, range(3), concurrency=3) == list(map(derive, range(3)))
    """
    python(script(GENERATORS + job))


def test_one_worker_draws_what_a_plain_loop_would_and_a_retry_does_not_repeat_it():
    job = """
    def draw_unless_last(state, item, index):
        assert item < 2 or Flag().is_set()
        return draw()
    run = qmp.workflow("w").for_each("xs", draw_unless_last).dispatch({"xs": range(3)}, workers=1)
    assert run.wait() == "failed"
    Flag().set()
    qmp.retry_workflow(run.id).wait()
    *before, after = [result["output"] for result in run.results()]
    assert before == [draw(), draw()]
    assert not set(after) & set(sum(before, []))
    """
    python(script(GENERATORS + job))


def test_branches_share_the_cpus_a_lone_step_gets_all_and_the_users_setting_wins():
    job = script("""
        import numpy, threadpoolctl
        def threads(*_):
            numpy.ones((9, 9)) @ numpy.ones((9, 9))
            return max(library["num_threads"] for library in threadpoolctl.threadpool_info())
        flow = (
            qmp.workflow("w").then(lambda state: {"alone": threads()})
            .for_each("items", threads, "out").then(lambda state: {"again": threads()})
        )
        state = flow.run({"items": [1, 2]})
        print(state["alone"], [r["output"] for r in state["out"]["results"]], state["again"])
    """)
    assert python(job).stdout == "2 [1, 1] 2\n"
    assert python(job, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}).stdout == "1 [1, 1] 1\n"


def test_a_library_that_starts_a_thread_on_import_gets_fresh_interpreters():
    write(
        "site-packages/threaded.py",
        """
        import threading
        helper = threading.Thread(target=threading.Event().wait, daemon=True)
        helper.start()
        def works(item): return helper.is_alive()
    """,
    )
    job = script(
        "sys.path.append('site-packages'); import threaded; print(qmp.map(threaded.works, [1, 2]))"
    )
    assert python(job).stdout == "[True, True]\n"


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "800000 100000", "a/b/cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": ""}, None),
        ("0::/not/visible", {"cpu.max": "200000 100000"}, 2),
        (
            "2:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": "250000", "cpu/a/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_cgroup_quotas(membership, files, cpus):
    for name, text in files.items():
        write(f"cgroup/{name}", text)
    assert cgroup_cpus(write("membership", membership), os.path.abspath("cgroup")) == cpus


def test_affinity_limits_the_workers(monkeypatch):
    monkeypatch.delenv("QUEUETY_MP_CPUS")
    cpu = psutil.Process().cpu_affinity()[0]
    job = script(
        f"os.sched_setaffinity(0, [{cpu}]); print(len(set(qmp.map(lambda _: os.getpid(), range(99)))))"
    )
    assert python(job).stdout == "1\n"


def test_breakpoint_works_inline():
    job = script("""
        def work(item):
            breakpoint()
            return item
        print(qmp.map(work, [41], inline=True))
    """)
    assert python(job, input="p item + 1\nc\n").stdout.split("(Pdb) ")[1:] == ["42\n", "[41]\n"]


def test_inline_calls_the_very_objects_given_and_ctrl_c_leaves_a_resumable_run(only_run, flag):
    from unittest.mock import Mock

    mock = Mock(spec=lambda item: None, return_value=1)
    assert qmp.map(lambda item: mock(item), [5], inline=True) == [1]
    mock.assert_called_once_with(5)

    def work(item):
        if item and not flag.is_set():
            raise KeyboardInterrupt
        return item

    with pytest.raises(KeyboardInterrupt):
        qmp.map(work, [0, 1], inline=True)
    assert (only_run().status, len(list(only_run().results()))) == ("interrupted", 1)
    flag.set()
    assert qmp.resume_workflow(only_run().id).result()["work_results"]["succeeded"] == 2


def test_a_scikit_learn_sweep_gives_the_numbers_of_a_plain_loop():
    python(
        script("""
        from sklearn.datasets import load_breast_cancer
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.model_selection import ParameterGrid, cross_val_score
        def score(state, parameters, index):
            frame, model = state["frame"], state["model"].set_params(**parameters)
            return cross_val_score(model, frame.drop(columns="target"), frame["target"], cv=3).tolist()
        state = {
            "frame": load_breast_cancer(as_frame=True).frame,
            "model": RandomForestClassifier(random_state=0),
            "grid": list(ParameterGrid({"n_estimators": [3, 8], "max_depth": [2, 4, None]})),
        }
        swept = qmp.workflow("sweep").for_each("grid", score).run(state)["score_results"]["results"]
        assert [r["output"] for r in swept] == [score(state, p, 0) for p in state["grid"]]
    """)
    )


def test_types_help():
    write(
        "use.py",
        """
        import queuety_mp as qmp
        async def fetch(n: int) -> bytes: return b""
        def name(n: int) -> str: return ""
        reveal_type(qmp.map(name, [1]))
        reveal_type(qmp.map(fetch, [1], timeout=3))
        reveal_type(qmp.first(name, [1]))
        reveal_type(next(qmp.imap(name, [1])))
        qmp.workflow("w").then(lambda state: {"a": 1}, max_attempts=2).run({}, workers=2)
        qmp.map(name, [1], timout=3)
        qmp.workflow("w").then(lambda state: None, max_atempts=2)
        qmp.map(name, ["not a number"])
        qmp.mpa
    """,
    )
    home = str(Path(qmp.__file__).parent.parent)
    options = {} if "site-packages" in home else {"env": {**os.environ, "MYPYPATH": home}}
    report = python("-m", "mypy", "--follow-imports=silent", "use.py", status=1, **options).stdout
    revealed = [
        line.split('"')[1].replace("builtins.", "")
        for line in report.splitlines()
        if "Revealed" in line
    ]
    assert revealed == ["list[str]", "list[bytes]", "str", "str"]
    assert {line.split(":")[1] for line in report.splitlines() if ": error:" in line} == {
        "10",
        "11",
        "12",
        "13",
    }


def test_what_setup_puts_in_the_environment_lasts_for_its_own_run_alone():
    class OnDevice:
        def setup(self, state):
            os.environ["DEVICE"] = "mine"

        def __call__(self, item):
            time.sleep(0.01)
            return os.environ.get("DEVICE")

    outputs = qmp.imap(OnDevice, range(10**4))
    for _ in range(5):
        assert set(qmp.map(lambda item: os.environ.get("DEVICE"), range(4))) == {None}
        assert [next(outputs) for _ in range(20)] == ["mine"] * 20
    outputs.close()
    lone = qmp.workflow("w").then(lambda state: {"threads": os.environ["OMP_NUM_THREADS"]})
    assert lone.run() == lone.run() == {"threads": "2"}


def test_an_edit_is_seen_while_a_worker_is_still_on_its_first_task():
    write("helper.py", "V = 1\ndef version(state): return {'v': V}")
    python(
        script("""
        import helper
        slow = qmp.workflow("w").then(lambda state: Ledger().add(helper.V) or Flag().wait()).dispatch()
        Ledger().wait_for(1)
        open("helper.py", "a").write("\\nV = 2")
        later = qmp.workflow("w").then(lambda state: Flag().set()).then(helper.version).dispatch()
        assert later.result() == {"v": 2}
    """)
    )
