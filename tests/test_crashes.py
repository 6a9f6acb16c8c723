"""A dead worker costs one branch, and a dead caller or supervisor leaves nothing running."""

import asyncio
import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import census
import psutil
import pytest
from support import ROOT, Ledger, cli, hang, is_alive, python, script, spawn, wait_until, write

import queuety_mp as qmp

DEATHS = {
    "SIGSEGV": lambda: ctypes.string_at(0),
    "SIGKILL": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "SIGTERM": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "status 7": lambda: os._exit(7),
}


@pytest.mark.parametrize("death", DEATHS)
def test_one_item_of_200_kills_its_worker_every_time(death, ledger):
    die = DEATHS[death]

    def branch(state, item, index):
        ledger.add(item)
        return die() if item == "page 150" else item

    items = [f"page {number}" for number in range(200)]
    flow = qmp.workflow("w").for_each("items", branch, "out", mode="all_settled", max_attempts=2)
    out = flow.run({"items": items})["out"]
    (failure,) = out["failures"]
    assert (failure["error_type"], failure["item"], failure["attempts"]) == (
        "WorkerCrashed",
        "page 150",
        1,
    )
    assert "'page 150'" in failure["error_message"]
    assert death in failure["error_message"]
    assert death != "SIGSEGV" or 'test_crashes.py", line' in failure["traceback"]
    assert ledger.counts() == {**dict.fromkeys(items, 1), "page 150": 3}


@pytest.mark.parametrize("moment", ["item unpickled", "output pickled", "output unpickled"])
def test_a_death_in_pickling_fails_only_that_branch(moment, only_run):
    class Bomb:
        def __reduce__(self):
            return os._exit(7) if moment == "output pickled" else (os._exit, (7,))

    items = [Bomb() if i == 20 and moment == "item unpickled" else i for i in range(40)]
    with pytest.raises(qmp.WorkerCrashed, match="item 20"):
        qmp.map(lambda item: Bomb() if item == 20 else item, items, keep_going=True)
    assert [failure["index"] for failure in only_run().failures()] == [20]
    assert len(list(only_run().results())) == 39


def test_sys_exit_is_a_failed_attempt_and_does_not_end_the_caller():
    def leave(item):
        return sys.exit(3) if qmp.current().attempt < item else item

    assert qmp.map(leave, [2], max_attempts=2, backoff=[0]) == [2]
    with pytest.raises(qmp.RemoteError, match="SystemExit: 3"):
        qmp.map(leave, [2])


@pytest.mark.parametrize("victims", [census.workers, census.templates, census.descendants])
def test_a_process_killed_while_idle_is_replaced(victims):
    assert qmp.map(abs, [-1, -2]) == [1, 2]
    killed = victims()
    assert killed
    census.kill(killed)
    if victims is census.descendants:
        wait_until(lambda: not census.supervisors())
    assert qmp.map(abs, [-1, -2]) == [1, 2]


def test_a_worker_killed_midway_through_sending_200_mb(flag, only_run):
    class Fuse:
        def __reduce__(self):
            if not flag.is_set():
                flag.set()
                os.kill(os.getpid(), signal.SIGKILL)
            return int, ()

    flow = qmp.workflow("w").then(lambda state: {"parts": [bytes(10**8), Fuse(), b"1" * 10**8]})
    assert flow.run()["parts"] == [bytes(10**8), 0, b"1" * 10**8]
    assert only_run()._folder.size() < 2.1 * 10**8


BUSY_SCRIPT = """
    import ctypes, subprocess
    def branch(state, item, index):
        assert len(state["blob"]) == 1_000_000
        Ledger().add(item)
        if item and not Flag().is_set():
            subprocess.Popen(["sleep", "600"])
            Ledger("busy").add(item)
            ctypes.PyDLL(None).sleep(600) if sys.argv[1:] == ["in C"] else hang()
        return item
    flow = qmp.workflow("busy").for_each("items", branch, "out")
    flow.run({"items": [0, 1, 2], "blob": bytes(1_000_000)})
"""


@contextlib.contextmanager
def start_busy(*arguments):
    with spawn(script(BUSY_SCRIPT), *arguments) as caller:
        Ledger("busy").wait_for(2)
        yield caller


@pytest.mark.parametrize("victim", ["caller", "supervisor", "supervisor and template", "all"])
def test_sigkill_leaves_nothing_and_resume_works_at_once(victim, ledger, flag, only_run):
    segments = census.segments()
    with start_busy("in C") as caller:
        assert census.segments() > segments
        if victim == "caller":
            caller.kill()
        elif victim == "all":
            everyone = census.descendants()
            for process in everyone:
                process.suspend()
            census.kill(everyone)
        else:
            census.kill(census.supervisors() + (census.templates() if "template" in victim else []))
            errors = caller.communicate()[1]
            assert "WorkflowInterrupted" in errors
            assert "its supervisor died: SIGKILL" in errors
        wait_until(lambda: not census.descendants(), seconds=10)
    assert only_run().status == "interrupted"
    assert census.segments() == segments
    flag.set()
    cli("resume")
    assert only_run().result()["out"]["succeeded"] == 3
    assert ledger.counts() == {"0": 1, "1": 2, "2": 2}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_one_interrupt_stops_the_run_and_says_how_to_resume(number, ledger, flag, only_run):
    with start_busy() as caller:
        caller.send_signal(number)
        errors = caller.communicate()[1]
    assert caller.returncode == -number
    assert ("KeyboardInterrupt" in errors) == (number == signal.SIGINT)
    assert errors.count("1 result is saved") == 1
    assert census.workers() == []
    assert only_run().status == "interrupted"
    flag.set()
    command = errors.split("To go on: ")[1].splitlines()[0]
    subprocess.run(command, shell=True, cwd="/", check=True, capture_output=True)
    assert ledger.counts()["0"] == 1


@pytest.mark.parametrize("call", ["qmp.map(work, [1])", "qmp.workflow('w').then(work).run()"])
def test_sigterm_between_starting_a_run_and_waiting_for_it_says_how_to_resume(call, only_run):
    job = script(f"""
        from queuety_mp.api import launch
        launch.mention_if_large = lambda *_: os.kill(os.getpid(), 15)
        def work(_):
            hang()
        {call}
    """)
    errors = python(job, status=-signal.SIGTERM).stderr
    assert f"resume {only_run().id}" in errors


def test_commands_end_when_their_workers_die_with_nobody_left_to_bury_them():
    with start_busy() as caller:
        workers = census.workers()
        elders = census.supervisors() + census.templates()
        for process in elders:
            process.suspend()
        census.kill(workers)
        wait_until(lambda: not any(is_alive(worker.pid) for worker in workers))
        census.kill(elders)
        caller.kill()
        wait_until(lambda: not census.descendants(), seconds=10)
    qmp.list_runs()  # sweeps shared memory


def test_a_worker_that_boots_after_its_supervisor_has_died_does_no_work(ledger, flag, monkeypatch):
    gate = f"""
        import sys
        if "worker.main" in " ".join(sys.orig_argv):
            from support import Flag, Ledger
            Ledger("booting").add()
            Flag({flag.path!r}).wait()
    """
    site = os.path.dirname(write("site/sitecustomize.py", gate))
    monkeypatch.setenv("PYTHONPATH", f"{site}:{ROOT / 'tests'}")
    monkeypatch.setenv("QUEUETY_MP_START_METHOD", "spawn")
    with spawn(script("qmp.workflow('w').then(lambda state: Ledger().add() or hang()).run()")):
        Ledger("booting").wait_for(1)
        elders = census.supervisors() + census.templates()
        for process in elders:
            process.suspend()
        census.kill(elders)
    flag.set()
    wait_until(lambda: not census.descendants(), seconds=10)
    assert ledger.lines() == []


def test_resume_waits_for_a_killed_callers_run_to_stop(ledger, flag, only_run):
    job = script("""
        import signal
        def stubborn(state):
            if not Flag().is_set():
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                Ledger().add()
                hang()
        qmp.workflow("w").then(stubborn, grace=3).run()
    """)
    with spawn(job) as caller:
        ledger.wait_for(1)
        caller.kill()
    flag.set()
    cli("resume")
    assert only_run().status == "completed"


def test_ctrl_c_in_the_body_of_an_imap_loop_keeps_the_work(only_run):
    job = script("""
        for _ in qmp.imap(lambda item: item and hang(), range(5)):
            raise KeyboardInterrupt
    """)
    assert "To go on" in python(job, status=-signal.SIGINT).stderr
    assert len(list(only_run().results())) == 1


def test_a_script_waits_for_its_runs_and_prints_failures_that_it_never_looked_at(ledger):
    job = script("""
        def slow(state):
            time.sleep(0.3)
            Ledger().add("finished")
        qmp.workflow("a").then(slow).dispatch()
        qmp.workflow("b").then(lambda state: {}["unseen"]).dispatch()
        qmp.workflow("c").then(lambda state: {}["looked at"]).dispatch().wait()
    """)
    errors = python(job).stderr
    assert ledger.lines() == ["finished"]
    assert "KeyError: 'unseen'" in errors
    assert "looked at" not in errors
    assert census.descendants() == []


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_a_detached_run_outlives_its_script(ending, flag, only_run):
    job = script(f"""
        qmp.workflow("w").then(lambda state: Flag().wait() or {{"a": 1}}).dispatch(detach=True)
        {ending}
    """)
    python(job, status=0 if ending == "pass" else -9)
    assert only_run().status == "running"
    flag.set()
    assert only_run().result() == {"a": 1}


def test_a_forked_child_of_the_caller_does_not_keep_its_run_alive(ledger, only_run):
    job = script("""
        qmp.workflow("w").then(lambda state: hang()).dispatch()
        if os.fork():
            os.kill(os.getpid(), 9)
        assert qmp.map(abs, [-1]) == [1]
        Ledger().add("child ran its own")
        Flag().wait()
    """)
    with spawn(job, stdout=None, stderr=None):
        ledger.wait_for(1)
        assert only_run().wait(30) == "interrupted"
        write("flag", "")


def test_runs_from_eight_threads_that_have_since_ended(flag):
    flow = qmp.workflow("w").then(lambda state: flag.wait() or {"twice": state["n"] * 2})
    together = threading.Barrier(8)

    def dispatch(number):
        together.wait()
        return flow.dispatch({"n": number})

    with ThreadPoolExecutor(8) as threads:
        runs = list(threads.map(dispatch, range(8)))
    flag.set()
    assert [run.result()["twice"] for run in runs] == list(range(0, 16, 2))
    assert len(census.supervisors()) == 1


@pytest.mark.parametrize("how", ["raises", "dies"])
def test_a_broken_setup_fails_the_step_once(how, ledger):
    class Model:
        def setup(self, state):
            ledger.add()
            raise FileNotFoundError("weights.bin") if how == "raises" else os._exit(4)

        def handle_item(self, state, item, index):
            hang()

    flow = qmp.workflow("w").for_each("items", Model, mode="all_settled", max_attempts=5)
    with pytest.raises(qmp.WorkflowFailed, match="setting up Model") as caught:
        flow.run({"items": range(1000)})
    assert len(caught.value.failures) == 1
    assert how == "dies" or "weights.bin" in caught.value.failures[0]["traceback"]
    assert len(ledger.lines()) <= (2 if how == "raises" else 6)


def test_a_module_that_workers_cannot_import_fails_the_step_once():
    write(
        "moody.py",
        """
        import os
        assert "QUEUETY_MP_WORKER" not in os.environ, "not in a worker"
        def work(item): return item
    """,
    )
    errors = python(
        script("import moody; qmp.map(moody.work, range(1000), max_attempts=3)"), status=1
    ).stderr
    assert 'moody.py", line 3' in errors
    assert "setting up work: AssertionError: not in a worker" in errors


def test_a_handler_may_open_its_own_pool_or_call_map():
    job = script("""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        def square(n): return n * n
        def where(n): return os.getpid()
        def outer(n):
            with multiprocessing.Pool(2) as pool, ProcessPoolExecutor(1) as executor:
                theirs = pool.map(square, [n]) + list(executor.map(square, [n]))
            return theirs + qmp.map(square, [n]), len(set(qmp.map(where, range(50))))
        print(qmp.map(outer, [2, 3]))
    """)
    done = python(job)
    assert (done.stdout, done.stderr) == ("[([4, 4, 4], 1), ([9, 9, 9], 1)]\n", "")


def test_a_nested_map_stops_with_its_branch(ledger):
    def inner(item):
        ledger.add(os.getpid())
        hang()

    (pid,) = qmp.first(
        lambda nest: qmp.map(inner, [1]) if nest else ledger.wait_for(1), [True, False]
    )
    assert not psutil.pid_exists(int(pid))
    assert len(census.supervisors()) == 1


def test_2000_runs_leave_descriptors_processes_and_memory_flat():
    def usage():
        processes = [psutil.Process(), *census.descendants()]
        sizes = [process.memory_info().rss for process in processes]
        return len(processes), sum(process.num_fds() for process in processes), sum(sizes)

    def runs(count):
        for number in range(count):

            class Box:
                def __init__(self, value):
                    self.value = value

            assert [box.value for box in qmp.map(Box, [number, 0])] == [number, 0]

    runs(300)
    processes, descriptors, memory = usage()
    runs(1700)
    assert usage()[0] == processes
    assert usage()[1] <= descriptors + 2
    assert usage()[2] < memory + 15_000_000


def test_an_idle_supervisor_sleeps_and_gives_back_its_workers(monkeypatch):
    monkeypatch.setenv("QUEUETY_MP_IDLE_SECONDS", "0.2")
    qmp.map(abs, [1, 2])
    (supervisor,) = census.supervisors()
    wait_until(lambda: census.descendants() == [supervisor])
    wait_until(lambda: supervisor.status() == psutil.STATUS_SLEEPING)
    switches = supervisor.num_ctx_switches().voluntary
    cli("list")  # time passes
    assert supervisor.num_ctx_switches().voluntary <= switches + 2
    assert qmp.map(abs, [-1]) == [1]


def test_sys_exit_in_an_async_handlers_own_task_is_a_failed_attempt():
    async def leave(item):
        sys.exit(3)

    async def branch(item):
        await asyncio.gather(leave(item))

    with pytest.raises(qmp.RemoteError, match="SystemExit: 3"):
        qmp.map(branch, [1])
