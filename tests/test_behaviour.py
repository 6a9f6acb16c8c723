"""What every pool promises: local, in fresh interpreters, inline, and on Dask."""

import asyncio
import collections
import dataclasses
import datetime
import enum
import time
from pathlib import Path, PurePosixPath

import numpy as np
import pytest

import queuety_mp as qmp


def over(items, handler, placement, **options):
    flow = qmp.workflow("w").for_each("items", handler, "out", **options)
    return flow.run({"items": items}, **placement)["out"]


def test_steps_fan_out_reduce_and_merge(anywhere):
    flow = (
        qmp.workflow("w")
        .then(lambda state: {"items": list(range(state["n"]))})
        .for_each(
            "items",
            lambda state, item, index: item * state["n"],
            name="scale",
            reducer=lambda state, all_: {"sum": sum(r["output"] for r in all_["results"])},
        )
        .parallel([lambda state: {"a": state["sum"] + 1}, lambda state: {"b": "a" in state}])
        .then(lambda state: None)
    )
    results = [{"index": i, "item": i, "output": 3 * i, "attempts": 1} for i in range(3)]
    state = flow.run({"n": 3}, **anywhere)
    aggregate = state.pop("scale_results")
    assert state == {"n": 3, "items": [0, 1, 2], "sum": 9, "a": 10, "b": False}
    assert aggregate.pop("winner") in results
    assert aggregate == {
        "mode": "all",
        "quorum": None,
        "total": 3,
        "succeeded": 3,
        "failed": 0,
        "superseded": 0,
        "settled": True,
        "results": results,
        "failures": [],
    }


def test_next_step_loops_and_skips(anywhere):
    def again(state):
        total = state["total"] + sum(r["output"] for r in state["out"]["results"])
        more = len(state["items"]) < 3
        return {
            "total": total,
            "items": [*state["items"], 1],
            "_next_step": "add" if more else "end",
        }

    flow = (
        qmp.workflow("w")
        .for_each("items", lambda state, item, index: item, "out", name="add")
        .then(again)
        .then(lambda state: {"skipped": False})
        .then(lambda state: {"ended": True}, name="end")
    )
    state = flow.run({"items": [1], "total": 0}, **anywhere)
    assert (state["total"], state["out"]["total"], state["ended"]) == (6, 3, True)
    assert not {"skipped", "_next_step"} & state.keys()


def test_class_handlers_with_config_and_setup(anywhere):
    class Scale:
        def config(self):
            return {"max_attempts": 2, "backoff": [0]}

        def setup(self, state):
            self.factor = state["factor"]

        def handle_item(self, state, item, index):
            assert qmp.current().attempt == 2
            return item * self.factor

    class Total:
        def reduce(self, state, aggregate):
            return {"total": sum(r["output"] * r["attempts"] for r in aggregate["results"])}

    @dataclasses.dataclass
    class Finish:
        word: str

        def handle(self, state):
            return {"word": self.word}

    flow = qmp.workflow("w").for_each("items", Scale, reducer=Total()).then(Finish("done"))
    state = flow.run({"items": [1, 2], "factor": 10}, **anywhere)
    assert (state["total"], state["word"], state["Scale_results"]["total"]) == (60, "done", 2)


def test_all_settled_keeps_both_kinds_of_outcome(anywhere):
    out = over([1, 0, 2], lambda state, item, index: 2 // item, anywhere, mode="all_settled")
    assert [(r["index"], r["output"]) for r in out["results"]] == [(0, 2), (2, 1)]
    (failure,) = out["failures"]
    assert "2 // item" in failure.pop("traceback")
    assert "by zero" in failure.pop("error_message")
    assert failure == {"index": 1, "item": 0, "error_type": "ZeroDivisionError", "attempts": 1}


def test_quorum_takes_exactly_its_number_of_many_quick_items(anywhere):
    out = over(range(5000), lambda state, item, index: item, anywhere, mode="quorum", quorum=700)
    assert (out["succeeded"], len(out["results"]), out["superseded"]) == (700, 700, 4300)


def test_first_success_passes_over_failures(anywhere):
    assert qmp.first(lambda item: item if item == 40 else 1 / 0, range(100), **anywhere) == 40


def test_a_race_fails_when_every_branch_has(anywhere):
    with pytest.raises(qmp.WorkflowFailed, match="needs 1 success, but 2 of 2") as caught:
        over([0, 0], lambda state, item, index: 1 / item, anywhere, mode="first_success")
    assert [failure["index"] for failure in caught.value.failures] == [0, 1]
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_no_items_completes_the_modes_that_need_none(anywhere):
    for mode in ("all", "all_settled"):
        out = over([], lambda state, item, index: 1, anywhere, mode=mode)
        assert (out["total"], out["winner"], out["settled"]) == (0, None, True)
    for race in ({"mode": "first_success"}, {"mode": "quorum", "quorum": 1}):
        with pytest.raises(qmp.WorkflowFailed, match="has 0 items"):
            over([], lambda state, item, index: 1, anywhere, **race)
    assert qmp.map(abs, [], **anywhere) == []


def test_each_branch_retries_alone_after_its_backoff(anywhere, ledger):
    def flaky(item):
        ledger.add(item, time.time())
        if item == "flaky" and qmp.current().attempt < 3:
            raise ConnectionError
        return qmp.current().attempt

    assert qmp.map(flaky, ["flaky", "fine"], max_attempts=3, backoff=[0.1, 0.2], **anywhere) == [
        3,
        1,
    ]
    starts = [float(line.split()[1]) for line in ledger.lines() if line.startswith("flaky")]
    assert len(ledger.lines()) == 4
    assert starts[1] - starts[0] >= 0.1
    assert starts[2] - starts[1] >= 0.2


def test_retry_on_chooses_what_is_retried(anywhere):
    def fail(state, item, index):
        raise item

    errors = [KeyError("k"), ValueError("again"), ValueError("no")]
    for retry_on, attempts in [(KeyError, [2, 1, 1]), (lambda e: "again" in str(e), [1, 2, 1])]:
        out = over(
            errors,
            fail,
            anywhere,
            mode="all_settled",
            max_attempts=2,
            backoff=[0],
            retry_on=retry_on,
        )
        assert [failure["attempts"] for failure in out["failures"]] == attempts


def test_async_handlers_of_every_kind(anywhere):
    async def plan(state):
        await asyncio.sleep(0)
        return {"items": [1, 2]}

    class Double:
        async def setup(self, state):
            self.loop = asyncio.get_running_loop()

        async def handle_item(self, state, item, index):
            assert self.loop is asyncio.get_running_loop()
            return item * 2, qmp.current().index

    async def collect(state, aggregate):
        return {"got": [r["output"] for r in aggregate["results"]]}

    flow = qmp.workflow("w").then(plan).for_each("items", Double, reducer=collect)
    assert flow.run(**anywhere)["got"] == [(2, 0), (4, 1)]
    assert qmp.map(lambda item: asyncio.sleep(0, item), [5], **anywhere) == [5]


def test_map_gives_what_a_loop_gives_for_mixed_outputs(anywhere):
    Pair = collections.namedtuple("Pair", "a b")

    def make(i):
        text = f"text {i}"
        return [i, [text, text], {"k": {i}}, Pair(i, text), b"x" * (i % 700), None, 2**80][i % 7]

    outputs = qmp.map(make, (i for i in range(3000)), **anywhere)
    assert outputs == [make(i) for i in range(3000)]
    assert type(outputs[3]) is Pair


def test_large_values_travel_both_ways(anywhere):
    def shift(state, item, index):
        state["base"][0] = 99  # private to this call
        return state["base"][1:] + item

    def check(state):
        return {"sums": [float(r["output"].sum()) for r in state["out"]["results"]]}

    flow = qmp.workflow("w").for_each("items", shift, "out", lazy=True).then(check)
    items = [np.full(300_000, float(i)) for i in range(3)]
    state = flow.run({"items": items, "base": np.zeros(300_001)}, **anywhere)
    assert state["sums"] == [0, 300_000, 600_000]
    assert state["base"][0] == 0
    assert state["out"]["results"][-1]["output"][0] == 2


def test_seeds_depend_only_on_the_run_seed_the_step_and_the_index(anywhere):
    def seed(item):
        return qmp.current().seed

    seeds = qmp.map(seed, range(500), seed=7, **anywhere)
    assert seeds == qmp.map(seed, range(500), seed=7, workers=1)
    assert len(set(seeds)) == 500
    assert seeds != qmp.map(seed, range(500), seed=8, **anywhere)


def test_map_raises_the_handlers_own_exception_with_a_note(anywhere):
    with pytest.raises(ZeroDivisionError) as caught:
        qmp.map(lambda item: 1 / (item % 40 - 7), range(100), keep_going=True, **anywhere)
    (run,) = qmp.list_runs()
    note = caught.value.__notes__[0]
    assert run.id in note
    assert "3 of 100 branches failed; 97 results are saved" in note
    assert "item 7 (7): ZeroDivisionError" in note
    assert "(and 2 more like it)" in note


def test_a_keyless_map_that_ends_well_leaves_nothing(anywhere):
    assert list(qmp.imap(abs, [-1, -2], **anywhere)) == [1, 2]
    assert qmp.map(int, "12", **anywhere) == [1, 2]
    assert qmp.first(abs, [-3], **anywhere) == 3
    assert qmp.list_runs() == []


def test_prints_are_shown_once(anywhere, capsys):
    qmp.map(print, ["one", "two"], **anywhere)
    assert sorted(capsys.readouterr().out.splitlines()) == ["one", "two"]


def test_async_branches_in_flight_together(anywhere):
    async def echo(item):
        return item

    assert qmp.map(echo, range(9), concurrency=3, **anywhere) == list(range(9))


def test_keys_and_step_names_may_be_the_scripts_string_enums(anywhere):
    Name = enum.Enum("Name", {"TOTAL": "total", "END": "end"}, type=str)
    flow = qmp.workflow("w").then(lambda state: {Name.TOTAL: 1, "_next_step": Name.END})
    assert flow.then(lambda state: 1 / 0).then(lambda state: None, Name.END).run(**anywhere) == {
        "total": 1
    }


def test_numbers_arrays_and_paths_keep_their_exact_types_there_and_back(anywhere):
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.astype(code) for code in ("?", "i2", "e", "D", "U2", "M8[s]", "O")]
    arrays += [grid.T, grid[:, ::2], np.array(1.5), np.zeros((0, 2))]
    numbers = [np.float64("nan"), np.int64(-(2**63)), np.int32(3), np.uint8(255), np.True_]
    paths = [Path("/a b/\udcff"), Path(), Path("//root"), Path("../up")]
    for items in ([*arrays, *numbers] * 20, paths * 20, [*paths, PurePosixPath("pure"), "text"]):
        outputs = qmp.map(lambda item: item, items, **anywhere)
        assert list(map(repr, outputs)) == list(map(repr, items))
        assert list(map(type, outputs)) == list(map(type, items))
        assert all(each.flags.writeable for each in outputs if type(each) is np.ndarray)


def test_times_in_a_repeated_hour_keep_their_fold(anywhere):
    moments = [datetime.datetime(2026, 10, 25, 1, 30, fold=1), datetime.time(1, 30, fold=1)] * 100
    assert {moment.fold for moment in qmp.map(lambda moment: moment, moments, **anywhere)} == {1}


def test_outputs_of_many_classes_among_failures_and_large_values_stay_apart(anywhere):
    classes = [collections.namedtuple(f"Kind{n}", "value") for n in range(20)]

    def make(n):
        shared = [n]
        return classes[n % 20](shared), shared, bytes(300_000 if n % 501 == 0 else 0)

    def branch(state, item, index):
        assert item % 97
        return make(item)

    out = over(range(2000), branch, anywhere, mode="all_settled")
    assert (out["succeeded"], out["failed"]) == (1979, 21)
    for result in out["results"]:
        made, shared, _ = result["output"]
        assert result["output"] == make(result["item"])
        assert type(made) is classes[result["item"] % 20]
        assert made.value is shared


def test_small_arrays_and_objects_come_back_as_they_were(anywhere):
    def make(n):
        return np.array([[n, 1]], dtype=">i4" if n % 2 else "f4").T, Path(str(n)), np.int8(1)

    for n, (array, path, number) in enumerate(qmp.map(make, range(200), **anywhere)):
        assert (array.dtype, array.tolist(), path, type(number)) == (
            make(n)[0].dtype,
            [[n], [1]],
            make(n)[1],
            np.int8,
        )
        assert array.flags.writeable
