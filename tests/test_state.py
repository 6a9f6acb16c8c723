"""No call sees another's change, and only what is returned is merged."""

import copy
import json
import os
import pickle
import random

import census
import numpy as np
import pytest
from support import PATIENCE, python, script, wait_until, write

import queuety_mp as qmp


def step(handler, state):
    return qmp.workflow("w").then(handler).run(state)


def branches(handler, state, count=3, **options):
    flow = qmp.workflow("w").for_each("items", handler, "out", **options)
    out = flow.run({**state, "items": range(count)}, workers=1)["out"]
    return [result["output"] for result in out["results"]]


def test_a_step_may_change_what_it_reads_and_only_what_it_returns_is_kept():
    def change(state):
        state["kept"].append(2)
        state["dropped"].append(2)
        return {"kept": state["kept"]}

    flow = qmp.workflow("w").then(change).then(lambda state: {"seen": state["dropped"]})
    assert flow.run({"kept": [1], "dropped": [1]}) == {"kept": [1, 2], "dropped": [1], "seen": [1]}


@pytest.mark.parametrize(
    "spread", [lambda s: s, lambda s: {**s}, lambda s: s | {}, copy.deepcopy], ids=range(4)
)
def test_returning_the_whole_state_does_not_undo_a_sibling(spread):
    def quick(state):
        return {"count": 1, "array": np.ones(3), "tags": {"new"}}

    def slow(state):
        run = qmp.get_run(qmp.current().run_id)
        wait_until(lambda: run.state()["count"] == 1)
        assert state["count"] == 0
        state["own"].append(1)
        state["assigned"] = True
        return spread(state)

    tags = {f"tag {n}" for n in range(1000)}  # enough that a copy iterates in another order
    first = {"count": 0, "array": np.zeros(100_000), "tags": tags, "own": []}
    state = qmp.workflow("w").parallel([slow, quick]).run(first)
    assert state.pop("array").tolist() == [1, 1, 1]
    assert state == {"count": 1, "tags": {"new"}, "own": [1], "assigned": True}


def assigns(state):
    state["total"] = 1


def removes(state):
    del state["x"]
    return state


@pytest.mark.parametrize(
    ("handler", "message"),
    [
        (assigns, r"state\['total'\] was assigned but not returned"),
        (removes, "cannot be removed"),
        (lambda state: [1], "returned a list"),
        (lambda state: {1: 2}, "keys are strings"),
        (lambda state: {"_next_step": "step1"}, "unknown step 'step1'. Did you mean 'step_1'"),
    ],
)
def test_an_answer_that_cannot_work_fails_without_a_retry(handler, message):
    with pytest.raises(qmp.WorkflowFailed, match=message) as caught:
        qmp.workflow("w", max_attempts=3).then(handler).run({"x": 1})
    assert caught.value.failures[0]["attempts"] == 1


def test_parallel_handlers_must_agree_on_the_next_step():
    group = [lambda state: {"_next_step": "a"}, lambda state: {"_next_step": "b"}]
    flow = qmp.workflow("w").parallel(group).then(print, "a").then(print, "b")
    with pytest.raises(qmp.WorkflowFailed, match="different next steps"):
        flow.run()


def test_an_endless_loop_stops_at_max_transitions(ledger):
    flow = qmp.workflow("w", max_transitions=25).then(
        lambda s: ledger.add() or {"_next_step": "a"}, "a"
    )
    with pytest.raises(qmp.WorkflowFailed, match="25 steps, which is its max_transitions"):
        flow.run()
    assert len(ledger.lines()) == 25


@pytest.mark.parametrize("padding", [0, 100_000], ids=["inline", "shared memory"])
@pytest.mark.parametrize(
    "write",
    [
        lambda state: state["config"].update(a=1),
        lambda state: state["config"]["list"].append(1),
        lambda state: random.shuffle(state["config"]["list"]),
        lambda state: state["config"]["tuple"][0].add(1),
        lambda state: state.update(other=1),
    ],
)
def test_plain_values_are_read_only_in_a_branch(write, padding):
    config = {"list": [1, 2], "tuple": ({2},), "padding": "x" * padding}
    with pytest.raises(qmp.WorkflowFailed, match=r"read-only .* Change a copy"):
        branches(lambda state, item, index: write(state), {"config": config})


def test_heapq_cannot_change_a_shared_list_however_it_was_imported():
    write("ordering.py", "from heapq import heapify as order\ndef put(xs): order(xs)")
    job = script("""
        import heapq, ordering
        from heapq import heappop
        writes = [
            lambda xs: heapq.heappush(xs, 0),
            lambda xs: heappop(xs),
            lambda xs, pop=heappop: pop(xs),
            lambda xs: ordering.put(xs),
            lambda xs: __import__("heapq").heapreplace(xs, 9),
        ]
        def branch(state, item, index):
            own = list(state["xs"])
            writes[item](own)
            assert own != state["xs"] == [3, 1, 2]
            writes[item](state["xs"])
        qmp.map(ordering.put, [[]])  # so that the worker has imported it already
        flow = qmp.workflow("w").then(lambda state: None).for_each("n", branch, "out", mode="all_settled")
        out = flow.run({"xs": [3, 1, 2], "n": range(5)}, workers=1)["out"]
        print(*(failure["error_type"] for failure in out["failures"]))
    """)
    assert python(job).stdout.split() == ["StateError"] * 5


def test_read_only_values_pass_for_plain_ones_and_their_copies_are():
    config = {"list": [1, [2]], "map": {"a": None}}

    def branch(state, item, index):
        shared = state["config"]
        assert isinstance(shared, dict)
        assert json.loads(json.dumps(shared)) == shared == config
        for own in (copy.deepcopy(shared), pickle.loads(pickle.dumps(shared))):
            own["list"][1].append(3)
        shared.copy()["new"] = 1
        type(shared["list"])(shared["list"]).append(3)  # as dataclasses.asdict copies
        return shared, id(shared)

    outputs = branches(branch, {"config": config})
    assert [type(shared["list"]) for shared, _ in outputs] == [list] * 3
    assert len({identity for _, identity in outputs}) == 1, "it was decoded more than once"


@pytest.mark.parametrize("size", [3, 100_000, 20_000_000])
def test_other_values_are_private_to_the_call(size):
    def branch(state, item, index):
        seen = state["array"][0], state["bytes"][0][0]
        state["array"][0] = state["bytes"][0][0] = 7
        return seen, state["array"][0]

    state = {"array": np.zeros(size), "bytes": [bytearray(1)]}
    assert branches(branch, state, count=20) == [((0, 0), 7)] * 20


def test_items_and_outputs_are_captured_apart():
    reused = []

    def branch(item):
        item.append(qmp.current().attempt)
        assert qmp.current().attempt == 2
        reused[:] = [*item, qmp.current().index]
        return reused

    outputs = qmp.map(branch, [[]] * 300, max_attempts=2, backoff=[0])
    assert outputs == [[2, index] for index in range(300)]


@pytest.mark.parametrize("items", [(1, 2), range(1, 3), {1, 2}, np.array([1, 2])], ids=type)
def test_kinds_of_items(items):
    flow = qmp.workflow("w").for_each("items", lambda state, item, index: item, "out")
    assert [r["item"] for r in flow.run({"items": items})["out"]["results"]] == [1, 2]


def test_large_state_is_in_a_segment_which_is_freed_when_replaced():
    before = census.segments()

    def replace(state):
        with open("/proc/self/maps") as maps:
            array = state["array"]
            (segment,) = census.segments() - before
            assert segment in maps.read()
        more = {"_next_step": "replace"} if array[0] < 2 else {}
        return {"array": array + 1, "segments": [*state["segments"], segment], **more}

    state = qmp.workflow("w").then(replace).run({"array": np.zeros(100_000), "segments": []})
    assert len(set(state["segments"])) == 3
    assert census.segments() == before


def test_a_run_that_waits_for_shared_memory_holds_up_no_other():
    flow = qmp.workflow("w").then(lambda state: {"size": len(state["blob"])})
    flow.run({"blob": bytes(10**6)})
    (manager,) = census.managers()
    manager.suspend()
    try:
        held_up = flow.dispatch({"blob": bytes(10**6)})
        assert flow.dispatch({"blob": b"small"}).result(PATIENCE)["size"] == 5
        assert held_up.status == "running"
    finally:
        manager.resume()
    assert held_up.result()["size"] == 10**6


def test_a_loop_does_not_keep_every_version_of_a_large_value(only_run):
    def grow(state):
        return {
            "n": state["n"] + 1,
            "blob": os.urandom(10**6),
            "_next_step": "grow" if state["n"] < 30 else None,
        }

    assert len(step(grow, {"n": 0})["blob"]) == 10**6
    wait_until(lambda: only_run()._folder.size() < 3 * 10**6)
    assert len(only_run().state()["blob"]) == 10**6


def test_lazy_results_are_a_sequence_that_can_be_kept_in_the_state():
    def reduce(state, aggregate):
        results = aggregate["results"]
        assert not isinstance(results, list)
        return {"kept": results, "sum": sum(result["output"] for result in results)}

    flow = qmp.workflow("w").for_each(
        "items", lambda s, item, i: item, "out", lazy=True, reducer=reduce
    )
    state = flow.run({"items": range(50_000)})
    results = state["out"]["results"]
    assert (len(results), state["sum"]) == (50_000, sum(range(50_000)))
    assert [r["index"] for r in (results[-1], *results[10:40_000:30_000])] == [49_999, 10, 30_010]
    assert state["kept"] == results
    with pytest.raises(IndexError):
        results[50_000]


def test_setup_runs_once_in_each_worker_unless_a_loop_changes_what_it_read(ledger):
    class Model:
        def setup(self, state):
            self.version = state["version"]
            ledger.add(self.version, os.getpid())

        def handle_item(self, state, item, index):
            assert self.version == state["version"]

    def again(state):
        turn = state["turn"] + 1
        return {"turn": turn, "version": turn // 2, "_next_step": "Model" if turn < 4 else None}

    flow = qmp.workflow("w").for_each("items", Model).then(again)
    flow.run({"items": range(500), "version": 0, "turn": 0})
    assert sorted(line[0] for line in ledger.lines()) == ["0", "0", "1", "1"]


def test_the_run_says_when_decoding_dominates(capsys):
    class Slow:
        def __reduce__(self):
            import time

            return time.sleep, (0.05,)

    branches(lambda state, item, index: state["model"], {"model": Slow()}, count=30)
    assert capsys.readouterr().err.count("decoding state['model']") == 1


def test_a_set_of_objects_is_seen_to_be_untouched_and_a_reordered_dict_to_have_changed():
    class Node:
        def __init__(self, n):
            self.n = n

    def slow(state):
        wait_until(lambda: qmp.get_run(qmp.current().run_id).state()["nodes"] == "new")
        return {**state, "order": dict(reversed(state["order"].items()))}

    first = {"nodes": {Node(n) for n in range(50)}, "order": {"a": Node(1), "b": Node(1)}}
    state = qmp.workflow("w").parallel([slow, lambda state: {"nodes": "new"}]).run(first)
    assert (state["nodes"], list(state["order"])) == ("new", ["b", "a"])
