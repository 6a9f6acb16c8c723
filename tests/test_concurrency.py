"""How many branches run at once, how often they start, and how results stream."""

import asyncio
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Ledger, hang

import queuety_mp as qmp


def most_at_once(ledger):
    return max(itertools.accumulate(1 if line == "in" else -1 for line in ledger.lines()))


def occupy(ledger, together):
    ledger.add("in")
    ledger.wait_for(together)
    time.sleep(0.01)
    ledger.add("out")
    return os.getpid(), qmp.current().worker


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 2),
        ({"concurrency": 1}, 1),
        ({"concurrency": 7}, 7),
        ({"workers": 4}, 4),
        ({"concurrency": 7, "workers": 3}, 3),
    ],
)
def test_concurrency_and_workers(options, expected, ledger):
    pids, slots = zip(
        *qmp.map(lambda item: occupy(ledger, expected), range(20), **options), strict=True
    )
    assert most_at_once(ledger) == len(set(pids)) == expected
    assert set(slots) == set(range(expected))


def test_hundreds_of_async_branches_are_in_flight_on_two_processes(in_workers, ledger):
    async def meet(item):
        ledger.add("in")
        while len(ledger.lines()) < 300:
            await asyncio.sleep(0.05)
        ledger.add("out")
        return os.getpid()

    assert len(set(qmp.map(meet, range(600), concurrency=300, **in_workers))) == 2
    assert most_at_once(ledger) == 300


def test_runs_share_one_pool_and_a_small_one_does_not_wait_for_a_large_one(ledger):
    flow = qmp.workflow("w").for_each("items", lambda state, item, index: occupy(ledger, 1))
    large = flow.dispatch({"items": range(10**6)})
    ledger.wait_for(10)
    small = [flow.dispatch({"items": range(5)}) for _ in range(3)]
    assert [run.wait() for run in small] == ["completed"] * 3
    assert most_at_once(ledger) == 2
    assert large.status == "running"


def test_hung_branches_on_every_cpu_do_not_starve_another_run(ledger):
    qmp.workflow("w").parallel([lambda state: ledger.add() or hang()] * 2).dispatch()
    ledger.wait_for(2)
    assert qmp.map(abs, [-1]) == [1]


def test_a_branch_in_backoff_holds_no_worker():
    outputs = (
        qmp.workflow("w")
        .for_each("items", lambda state, item, index: 1 / item, max_attempts=2, backoff=[600])
        .dispatch({"items": [0, 1]}, workers=1)
        .results()
    )
    assert next(outputs)["index"] == 1


def test_slow_items_behind_quick_ones_are_taken_back_and_shared(ledger):
    def work(item):
        ledger.add(item)
        if item in (20_000, 20_001):
            Ledger("slow").add()
            Ledger("slow").wait_for(2)  # each waits for the other, so one worker cannot have both

    qmp.map(work, range(30_000))
    assert len(ledger.lines()) == 30_000


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_rate_limit_counts_retries_across_workers(kind, ledger):
    def plain(item):
        ledger.add(time.monotonic())
        assert qmp.current().attempt == 2

    async def awaited(item):
        plain(item)

    began = time.monotonic()
    handler = plain if kind == "plain" else awaited
    qmp.map(handler, range(15), rate_limit=30, concurrency=6, max_attempts=2, backoff=[0])
    starts = sorted(map(float, ledger.lines()))
    assert len(starts) == 30
    assert all(start - began >= (number - 0.1) / 30 for number, start in enumerate(starts))


def test_results_and_imap_stream_while_the_run_goes_on(in_workers, flag):
    def work(item):
        return flag.wait() if item == "last" else item

    outputs = qmp.imap(work, ["a", "b", "last"], **in_workers)
    assert [next(outputs), next(outputs)] == ["a", "b"]
    flow = qmp.workflow("w").for_each("items", lambda state, item, index: work(item))
    entries = flow.dispatch({"items": ["last", "c"]}, workers=3, **in_workers).results()
    assert next(entries) == {"index": 1, "item": "c", "output": "c", "attempts": 1}
    flag.set()
    assert list(outputs) == [None]
    assert [entry["index"] for entry in entries] == [0]


def test_awaiting_a_run_leaves_the_loop_free(flag):
    flow = qmp.workflow("w").then(lambda state: flag.wait() or {"a": 1})

    async def main():
        asyncio.get_running_loop().call_later(0.05, flag.set)
        return await asyncio.gather(flow.dispatch(), flow.dispatch())

    assert asyncio.run(main()) == [{"a": 1}] * 2


def test_current_describes_the_branch():
    flow = qmp.workflow("w").for_each(
        "items", lambda state, item, index: qmp.current(), name="look"
    )
    run = flow.dispatch({"items": range(3000)})
    seen = [result["output"] for result in run.result()["look_results"]["results"]]
    assert [each[:4] for each in seen] == [(run.id, "look", index, 1) for index in range(3000)]
    with pytest.raises(qmp.QueuetyError, match="only inside a handler"):
        qmp.current()


@pytest.mark.parametrize("wide", [{"concurrency": 4}, {"workers": 4}])
def test_a_run_that_has_grown_the_pool_does_not_starve_another(wide, ledger):
    outputs = qmp.imap(lambda item: occupy(ledger, 4), range(10**6), **wide)
    next(outputs)
    assert qmp.map(abs, [-1]) == [1]
    outputs.close()


def test_a_workers_death_does_not_leave_an_async_race_waiting_on_hung_branches(ledger, flag):
    async def mirror(item):
        ledger.add()
        while item != 5 or len(ledger.lines()) < 6:
            await asyncio.sleep(0.01)
        if not flag.is_set():
            flag.set()
            os._exit(1)
        return item

    assert qmp.first(mirror, range(6), deadline=60) == 5


def test_threads_may_share_a_run():
    def count(state):
        return {"n": state["n"] + 1, "_next_step": "count" if state["n"] < 999 else None}

    run = qmp.workflow("w").then(count).dispatch({"n": 0})
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda _: run.result(), range(8))) == [{"n": 1000}] * 8


def test_runs_that_take_turns_on_a_worker_still_get_batches(monkeypatch):
    monkeypatch.setenv("QUEUETY_MP_CPUS", "1")
    flow = qmp.workflow("w").for_each("xs", lambda state, x, index: x, "out")
    for run in [flow.dispatch({"xs": range(200_000)}) for _ in range(3)]:
        assert run.wait() == "completed"
        assert sum(1 for _ in run._folder.records()) < 1000
