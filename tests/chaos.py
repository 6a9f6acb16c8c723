"""Kills processes at random while a workflow of every step kind runs, and checks the outcome.

python tests/chaos.py --kills 500 --seed 1
"""

import argparse
import collections
import contextlib
import json
import os
import random
import subprocess
import tempfile
import time
import uuid

import census
from support import Ledger, script, spawn, wait_until

import queuety_mp as qmp

ITEMS = 400
TURNS = 2
# The promise is 100 ms; the rest allows for a supervisor that is kept off the CPU.
UNSAFE_SECONDS = 0.3

JOB = f"""
    import asyncio, functools, json, subprocess
    def did(state, index=0):
        Ledger().add(state["turn"], qmp.current().step, index, qmp.current().attempt, time.time())
    def plan(state):
        did(state)
        return {{"items": list(range({ITEMS})), "few": [0, 1, 2, 3], "blob": bytes(200_000)}}
    def square(state, item, index):
        time.sleep(0.001 * (item % 3))
        did(state, index)
        assert item % 50 or qmp.current().attempt == 2
        return item * item, bytes(400_000 if item == 7 else 0)
    def total(state, aggregate):
        did(state, "reducer")
        return {{"total": state["total"] + sum(r["output"][0] for r in aggregate["results"])}}
    async def settle(state, item, index):
        await asyncio.sleep(0.005)
        did(state, index)
        return 1 // (item % 100)
    def race(state, item, index):
        if item % 2:
            subprocess.run(["sleep", "600"])
        time.sleep(0.02)
        did(state, index)
        return item % 2
    def publish(name, state):
        time.sleep(0.02)
        did(state, name)
        return {{name: state[name] + len(state["blob"])}}
    def again(state):
        did(state)
        more = state["turn"] + 1 < {TURNS}
        return {{"turn": state["turn"] + 1, "_next_step": "plan" if more else None}}
    flow = (
        qmp.workflow("chaos", max_attempts=2, backoff=[0.01])
        .then(plan)
        .for_each("items", square, reducer=total)
        .for_each("items", settle, mode="all_settled", concurrency=20)
        .for_each("few", race, name="first", mode="first_success")
        .for_each("few", race, name="quorum", mode="quorum", quorum=2)
        .parallel([functools.partial(publish, name) for name in "abc"], name="publish")
        .then(again)
    )
    flow.run({{"turn": 0, "total": 0, "a": 0, "b": 0, "c": 0}}, key="chaos")
"""
VICTIMS = ("worker", "worker", "template", "supervisor", "caller", "all", "every python")


def one_run(chance):
    """Kills until the run completes, in the working directory. Returns the kills by victim."""
    job, kills, worker_kills = script(JOB), [], 0
    while not (qmp.list_runs() and qmp.list_runs()[0].status == "completed"):
        resume = qmp.list_runs() and chance.random() < 0.5
        command = ["-m", "queuety_mp", "resume"] if resume else [job]
        with open("errors", "w") as errors, spawn(*command, stdout=errors, stderr=errors) as caller:
            victim = None
            while victim in (None, "worker", "template") and not ends_within(
                caller, chance.uniform(0, 0.7)
            ):
                # Three deaths would rightly fail a branch.
                victim = chance.choice(VICTIMS if worker_kills < 2 else VICTIMS[3:])
                if strike(victim, caller, chance):
                    kills.append((victim, time.time()))
                    worker_kills += victim in ("worker", "template")
            assert ends_within(caller, 60), "the caller hangs"
        worker_kills = 0
        wait_until(lambda: not census.workers(), seconds=10)
        wait_until(lambda: not census.descendants())  # a supervisor leaves once the disk has synced
        with open("errors") as errors:
            assert caller.returncode == 0 or victim in VICTIMS[3:], errors.read()
        for run in qmp.list_runs():
            assert run.wait(10) in ("interrupted", "completed"), (run._explain(), kills)
    check_state(qmp.list_runs()[0].result())
    check_executions([moment for _, moment in kills])
    return collections.Counter(victim for victim, _ in kills)


def ends_within(process, seconds):
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(seconds) is not None
    return False


def strike(victim, caller, chance):
    if victim == "caller":
        caller.kill()
        return True
    one_of = {
        "worker": census.workers,
        "template": census.templates,
        "supervisor": census.supervisors,
    }
    # Killing every Python, as pkill does, leaves the handlers' commands for the product to end.
    all_of = {"all": census.descendants, "every python": census.pythons}
    targets = (one_of | all_of)[victim]()
    chance.shuffle(targets)
    census.kill(targets[:1] if victim in one_of else targets)
    return bool(targets)


def check_state(state):
    assert (state["turn"], state["total"]) == (TURNS, TURNS * sum(i * i for i in range(ITEMS)))
    assert [state[name] for name in "abc"] == [TURNS * 200_000] * 3
    assert [
        (r["output"][0], len(r["output"][1]), r["attempts"])
        for r in state["square_results"]["results"]
    ] == [(i * i, 400_000 * (i == 7), 1 + (i % 50 == 0)) for i in range(ITEMS)]
    settled = state["settle_results"]
    assert [(f["index"], f["attempts"]) for f in settled["failures"]] == [
        (i, 2) for i in range(0, ITEMS, 100)
    ]
    assert [r["index"] for r in settled["results"]] == [i for i in range(ITEMS) if i % 100]
    assert [r["output"] for r in state["first_results"]["results"]] == [0]
    assert [r["index"] for r in state["quorum_results"]["results"]] == [0, 2]


def check_executions(kill_times):
    """An attempt may be made twice only if it ended just before a kill, or as the kill took hold."""
    ends = collections.defaultdict(list)
    for line in Ledger().lines():
        *attempt, moment = line.split()
        assert int(attempt[-1]) <= 2
        ends[tuple(attempt)].append(float(moment))
    for attempt, moments in ends.items():
        for moment in sorted(moments)[:-1]:
            assert any(abs(moment - kill) < UNSAFE_SECONDS for kill in kill_times), attempt


def run_until(wanted, seed):
    chance, kills, runs = random.Random(seed), collections.Counter(), 0
    segments = census.segments()
    while kills.total() < wanted:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            kills += one_run(chance)
        assert census.segments() <= segments, "shared memory was left"
        runs += 1
    return {"runs": runs, "kills": kills.total(), **kills}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    os.environ[census.MARK] = uuid.uuid4().hex
    print(json.dumps(run_until(arguments.kills, arguments.seed)))
