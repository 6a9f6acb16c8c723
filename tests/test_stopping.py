"""A branch that is superseded, timed out or cancelled is really stopped."""

import asyncio
import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from support import Ledger, cli, hang, is_alive, wait_until

import queuety_mp as qmp


def race(loser, placement, losers=1, **options):
    """The winner waits for every loser to begin. Returns which pids outlived the step."""
    pids = Ledger("pids")

    def branch(state, item, index):
        return loser(pids) if item else pids.wait_for(losers)

    flow = (
        qmp.workflow("w")
        .for_each("items", branch, "out", mode="first_success", **options)
        .then(lambda state: {"alive": [pid for pid in pids.lines() if is_alive(pid)]})
    )
    state = flow.run({"items": [True] * losers + [False]}, **placement)
    assert state["out"]["winner"]["index"] == losers
    assert state["out"]["superseded"] == losers
    return state["alive"]


def test_three_parallel_handlers_run_at_the_same_moment_on_two_cpus(in_workers, ledger):
    def meet(state):
        ledger.add(os.getpid())
        ledger.wait_for(3)

    qmp.workflow("w").parallel([meet, meet, meet]).run(**in_workers)
    assert len(set(ledger.lines())) == 3


def test_losers_run_their_finally_and_are_gone_before_the_next_step(in_workers, ledger):
    def loser(pids):
        try:
            pids.add(os.getpid())
            hang()
        except Exception:
            ledger.add("caught as an Exception")
        finally:
            ledger.add("finally")

    assert race(loser, in_workers, losers=2, grace=30) == []
    assert ledger.lines() == ["finally", "finally"]


def ignores_sigterm(pids):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pids.add(os.getpid())
    hang()


def catches_everything(pids):
    while True:
        with contextlib.suppress(BaseException):
            pids.add(os.getpid())
            hang()


def holds_the_gil(pids):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    pids.add(os.getpid())
    ctypes.PyDLL(None).sleep(600)


def returns_once_stopped(pids):
    with contextlib.suppress(BaseException):
        pids.add(os.getpid())
        hang()
    return "late"


@pytest.mark.parametrize(
    "loser", [ignores_sigterm, catches_everything, holds_the_gil, returns_once_stopped]
)
def test_a_stubborn_loser_is_gone_after_grace(loser):
    assert race(loser, {}, grace=0.1) == []


@pytest.mark.parametrize("escape", ["", "setsid ", "setsid -f "])
def test_a_losers_command_stops_writing_before_the_next_step(escape):
    def loser(pids):
        loop = f"trap '' TERM; echo $$ >> {pids.path}; while :; do echo x >> growing; done"
        subprocess.Popen([*escape.split(), "sh", "-c", loop])
        hang()

    assert race(loser, {}, grace=0.1) == []


def test_one_workers_death_spares_the_daemon_of_another(ledger, flag):
    def branch(item):
        if item == "owner":
            subprocess.run(["setsid", "-f", "sh", "-c", f"echo $$ >> {ledger.path}; sleep 600"])
            return is_alive(ledger.wait_for(2)[0])
        ledger.wait_for(1)
        if not flag.is_set():
            flag.set()
            os._exit(1)
        return ledger.add("its worker has been buried")

    assert qmp.map(branch, ["dies", "owner"]) == [None, True]


def test_eight_losers_with_large_outputs_leave_no_files(only_run):
    def loser(pids):
        output = bytes(50_000_000)
        pids.add(os.getpid())
        with contextlib.suppress(BaseException):
            hang()
        return output

    assert race(loser, {}, losers=8) == []
    assert only_run()._folder.size() < 1_000_000


def test_a_thousand_close_races_have_one_winner_and_hit_no_bystander(ledger, flag):
    def bystander(state):
        ledger.add("began")
        wait_until(flag.is_set, seconds=170)

    other = qmp.workflow("other").then(bystander).dispatch()
    ledger.wait_for(1)

    def tally(state, aggregate):
        (result,) = aggregate["results"]
        assert result["output"] == (state["round"], result["item"])
        assert (aggregate["superseded"], aggregate["failed"]) == (1, 0)
        return {"round": state["round"] + 1, "_next_step": "race" if state["round"] < 999 else None}

    flow = qmp.workflow("w").for_each(
        "items",
        lambda state, item, index: (state["round"], item),
        name="race",
        mode="first_success",
        reducer=tally,
    )
    assert flow.run({"items": ["a", "b"], "round": 0})["round"] == 1000
    flag.set()
    assert other.wait() == "completed"
    assert ledger.lines() == ["began"]


def test_a_hopeless_quorum_fails_without_waiting(in_workers):
    flow = qmp.workflow("w").for_each(
        "items", lambda state, item, index: hang() if item else 1 / 0, mode="quorum", quorum=2
    )
    with pytest.raises(qmp.WorkflowFailed, match="needs 2 successes, but 2 of 3"):
        flow.run({"items": [1, 0, 0]}, **in_workers)


def test_a_parallel_failure_stops_the_rest(in_workers, ledger):
    def stuck(state):
        ledger.add(os.getpid())
        hang()

    def broken(state):
        ledger.wait_for(1)
        raise KeyError("title")

    with pytest.raises(qmp.WorkflowFailed, match="broken: KeyError: 'title' at test_stopping"):
        qmp.workflow("w").parallel([stuck, broken]).run(**in_workers)
    assert not is_alive(ledger.lines()[0])


def test_waiting_branches_never_start_once_the_step_has_settled(ledger):
    def branch(item):
        ledger.add(item)
        return item if item == 500 else 1 / 0

    assert qmp.first(branch, range(1000), workers=1) == 500
    with pytest.raises(ZeroDivisionError):
        qmp.map(lambda item: ledger.add(item) or 1 / (500 - item), range(1000), workers=1)
    assert ledger.counts() == {str(item): 2 for item in range(501)}


def test_a_timeout_costs_one_branch_of_its_batch_and_shows_where(in_workers, ledger):
    def branch(item):
        ledger.add(item)
        if item == 1500:
            time.sleep(600)
        return item

    with pytest.raises(qmp.BranchTimeout, match=r"item 1500 \(1500\)") as caught:
        qmp.map(branch, range(3000), timeout=2, keep_going=True, **in_workers)
    assert isinstance(caught.value, TimeoutError)
    assert "in branch" in str(caught.value.__cause__)
    assert "2,999 results are saved" in caught.value.__notes__[0]
    assert ledger.counts() == {str(item): 1 for item in range(3000)}


def test_a_timeout_leaves_out_setup_and_queueing_and_is_retried():
    class Slow:
        def setup(self, state):
            time.sleep(1.2)

        def __call__(self, item):
            if item == 0 and qmp.current().attempt == 1:
                hang()
            time.sleep(0.1)
            return qmp.current().attempt

    outputs = qmp.map(Slow, range(12), timeout=1, workers=1, max_attempts=2, backoff=[0])
    assert outputs == [2] + [1] * 11


@pytest.mark.parametrize("where", ["itself", "a child"])
def test_max_memory_fails_the_attempt(where):
    def branch(item):
        if item and where == "itself":
            exec(item, {})
        elif item:
            subprocess.run([sys.executable, "-c", item])

    hog = "import time; held = b'x' * 400_000_000; time.sleep(600)"
    with pytest.raises(MemoryError, match="over its max_memory of 200 MB") as caught:
        qmp.map(branch, [None, hog, None], max_memory="200MB", keep_going=True)
    assert "2 results are saved" in caught.value.__notes__[0]


def test_a_deadline_fails_the_run_and_starts_anew_on_retry(flag):
    run = qmp.workflow("w", deadline=2).then(lambda state: flag.wait()).dispatch()
    with pytest.raises(qmp.WorkflowFailed, match="deadline of 2 s"):
        run.result()
    flag.set()
    assert qmp.retry_workflow(run.id).result() == {}


def test_cancel_from_another_process_keeps_what_had_finished(in_workers, ledger, flag):
    def branch(state, item, index):
        ledger.add(item, os.getpid())
        return flag.wait() if item else item

    run = (
        qmp.workflow("w")
        .for_each("items", branch, "out")
        .dispatch({"items": [0, 1, 2]}, **in_workers)
    )
    stuck = [line.split()[1] for line in ledger.wait_for(3) if not line.startswith("0")]
    with pytest.raises(qmp.WaitTimeout):
        run.result(timeout=0.01)
    cli("cancel", run.id[:6])
    assert not any(map(is_alive, stuck))
    with pytest.raises(qmp.WorkflowCancelled, match="1 result is saved"):
        run.result()
    assert (run.state()["out"]["succeeded"], run.state()["out"]["settled"]) == (1, False)
    flag.set()
    assert qmp.retry_workflow(run.id).result()["out"]["succeeded"] == 3
    assert len(ledger.lines()) == 5


def test_leaving_an_imap_loop_stops_its_work(in_workers, ledger):
    def branch(item):
        if item:
            ledger.add(os.getpid())
            hang()
        return item

    for _ in qmp.imap(branch, range(100), **in_workers):
        ledger.wait_for(1)
        break
    assert not any(map(is_alive, ledger.lines()))
    assert qmp.list_runs() == []


def test_an_async_timeout_cancels_one_task_and_its_command_and_spares_the_rest(in_workers, ledger):
    pids = Ledger("pids")

    async def branch(state, item, index):
        ledger.add(item, os.getpid())
        if item == "stuck":
            pids.add((await asyncio.create_subprocess_exec("sleep", "600")).pid)
            await asyncio.sleep(600)
        if qmp.current().attempt == 1:
            raise ConnectionError  # so as to be in flight, with time left, at the other's timeout
        while is_alive(pids.lines()[0]):
            await asyncio.sleep(0.01)

    flow = qmp.workflow("w", timeout=3, max_attempts=2, backoff=[1.5]).for_each(
        "items", branch, "out", mode="first_success"
    )
    out = flow.run({"items": ["stuck", "patient"]}, workers=1, **in_workers)["out"]
    assert (out["winner"]["item"], out["winner"]["attempts"]) == ("patient", 2)
    assert len({line.split()[1] for line in ledger.lines()[:3]}) == 1
    assert sum(line.startswith("patient") for line in ledger.lines()) == 2


@pytest.mark.parametrize("trouble", ["blocks", "dies"])
def test_an_async_branch_that_takes_its_worker_down_is_the_only_one_charged(trouble):
    async def branch(state, item, index):
        await asyncio.sleep(0.05 if item == 3 else 0.2)
        if item == 3:
            hang() if trouble == "blocks" else os._exit(9)
        return item

    flow = qmp.workflow("w").for_each(
        "items", branch, "out", mode="all_settled", concurrency=8, timeout=1.5, grace=0.1
    )
    out = flow.run({"items": range(8)})["out"]
    assert [(r["item"], r["attempts"]) for r in out["results"]] == [
        (i, 1) for i in range(8) if i != 3
    ]
    assert (
        out["failures"][0]["error_type"]
        == {"blocks": "BranchTimeout", "dies": "WorkerCrashed"}[trouble]
    )


def test_the_thread_of_an_async_branch_that_timed_out_is_gone_before_its_retry(ledger, flag):
    def download():
        ledger.add(os.getpid())
        hang()

    async def branch(state, item, index):
        attempt = qmp.current().attempt
        if item == "stuck" and attempt == 1:
            await asyncio.to_thread(download)
        if item == "stuck":
            flag.set()
            return is_alive(ledger.lines()[0])
        assert attempt > 1  # so as to be in flight, with time left, at the other's timeout
        return await asyncio.to_thread(flag.wait)

    flow = qmp.workflow("w", timeout=3, grace=0.1, max_attempts=3, backoff=[2]).for_each(
        "items", branch, "out", concurrency=2
    )
    stuck, _ = flow.run({"items": ["stuck", "patient"]}, workers=1)["out"]["results"]
    assert (stuck["output"], stuck["attempts"], len(ledger.lines())) == (False, 2, 1)


def test_an_async_timeout_spares_the_command_that_setup_started(flag):
    class Served:
        def setup(self, state):
            self.server = subprocess.Popen(["sleep", "600"])

        async def handle_item(self, state, item, index):
            if item == "stuck":
                await asyncio.sleep(600)
            assert qmp.current().attempt > 1  # so as to be in flight at the other's timeout
            await asyncio.sleep(1.5)
            return self.server.poll()

    flow = qmp.workflow("w", timeout=3, max_attempts=2, backoff=[2]).for_each(
        "items", Served, "out", mode="first_success"
    )
    assert flow.run({"items": ["stuck", "patient"]}, workers=1)["out"]["winner"]["output"] is None


def test_a_finished_async_branch_keeps_no_thread_though_a_timer_keeps_its_context():
    async def branch(item):
        asyncio.get_running_loop().call_later(600, print)
        return await asyncio.to_thread(threading.active_count)

    assert qmp.map(branch, range(300), workers=1)[-1] < 30


def test_async_branches_do_not_wait_for_each_others_threads(ledger):
    async def branch(item):
        await asyncio.to_thread(lambda: ledger.add() or ledger.wait_for(40))
        return item

    assert qmp.map(branch, range(40), concurrency=40, workers=1) == list(range(40))


def test_a_branch_that_cancels_every_task_in_its_loop_cannot_hang_the_run():
    async def branch(state, item, index):
        if item == 0:
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

    flow = qmp.workflow("w").for_each("items", branch, "out", concurrency=9)
    assert flow.run({"items": range(9)}, workers=1)["out"]["succeeded"] == 9


def test_an_async_branch_stopped_between_awaits_is_cancelled_once(ledger):
    async def branch(state):
        try:
            ledger.add("began")
            hang()
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)
            ledger.add("cleaned up")
            raise

    run = qmp.workflow("w", grace=30).then(branch).dispatch()
    ledger.wait_for(1)
    run.cancel()
    assert ledger.lines() == ["began", "cleaned up"]


def test_async_losers_are_cancelled_and_their_threads_go_too(ledger):
    async def branch(item):
        if item == "winner":
            return await asyncio.to_thread(ledger.wait_for, 3)
        try:
            ledger.add(os.getpid())
            await asyncio.to_thread(threading.Event().wait)
        finally:
            await asyncio.sleep(0)
            ledger.add("finally")

    pids = qmp.first(branch, ["a", "b", "c", "winner"], grace=30)
    assert ledger.counts()["finally"] == 3
    assert not any(map(is_alive, pids))
