"""The comparisons. A contestant is a generator: it sets up, then yields what to time, how many
units of work that is, and the right answer."""

import asyncio
import functools
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, wait
from pathlib import Path
from typing import NamedTuple

import peers
import work
from peers import US, WORKERS

import queuety_mp as qmp


class Row(NamedTuple):
    title: str
    unit: str
    contestants: dict
    against: str
    target: float | None  # our rate over theirs
    ideal: float | None = None  # a rate that stands in for a contestant


def mapping(executor, fn, make_items, answer=None):
    def contestant():
        items = make_items()
        with executor() as mapper:
            mapper(fn, items[:2])
            yield lambda: mapper(fn, items), len(items), list(map(answer or fn, items))

    return contestant


def everyone(fn, make_items, answer=None, sample=None):
    """Executors that send items one at a time would take minutes, and get only a `sample`."""
    quick = {
        US: peers.queuety,
        "Pool.map": peers.pool,
        "joblib": peers.joblib,
        "mpire": peers.mpire,
    }
    slow = {"ProcessPoolExecutor": peers.executor, "pebble": peers.pebble}
    return {
        **{name: mapping(executor, fn, make_items, answer) for name, executor in quick.items()},
        **{name: mapping(e, fn, lambda: make_items()[:sample], answer) for name, e in slow.items()},
    }


def only(contestants, *names):
    return {name: contestants[name] for name in (US, *names)}


def outputs_of(handler, state):
    flow = qmp.workflow("bench").for_each("items", handler, "out")
    return [result["output"] for result in flow.run(state, workers=WORKERS)["out"]["results"]]


def million():
    return list(range(1_000_000))


def for_each():
    items = million()
    yield (
        lambda: outputs_of(work.tiny_branch, {"items": items}),
        len(items),
        list(map(work.tiny, items)),
    )


def with_shared(make_shared, key, count, fn, branch):
    """Ours reads it from the state; the others get it as an argument."""

    def ours():
        shared, items = make_shared(), list(range(count))
        yield (
            lambda: outputs_of(branch, {"items": items, key: shared}),
            count,
            [fn(shared, i) for i in items],
        )

    def theirs(executor, count=count):
        return lambda: mapping(
            executor, functools.partial(fn, make_shared()), lambda: list(range(count))
        )()

    return ours, theirs


def table():
    return {f"key {number}": number for number in range(200_000)}


def array():
    import numpy

    return numpy.arange(50_000_000, dtype=float).reshape(500, -1)


def pool_with_initializer():
    shared, items = table(), list(range(2000))

    def once():
        # An initializer runs only as a pool starts, so a new dict means a new pool.
        with peers.pool(work.keep_table, [shared]) as mapper:
            return mapper(work.look_up_kept, items)

    yield once, len(items), items


ROUNDS = 20


def our_races():
    yield lambda: [qmp.first(work.nap, [30, 0.01]) for _ in range(ROUNDS)], ROUNDS, [0.01] * ROUNDS


def pebble_races():
    from pebble import ProcessPool

    def race(workers):
        futures = [workers.schedule(work.nap, [seconds]) for seconds in (30, 0.01)]
        (winner,), (loser,) = wait(futures, return_when=FIRST_COMPLETED)
        loser.cancel()
        return winner.result()

    with ProcessPool(WORKERS) as workers:
        yield lambda: [race(workers) for _ in range(ROUNDS)], ROUNDS, [0.01] * ROUNDS


def whole_script(imports, call):
    def contestant():
        with open("script.py", "w") as file:
            file.write(
                f"{imports}\ndef f(n): return n + 1\nif __name__ == '__main__': print({call})"
            )
        yield lambda: subprocess.check_output([sys.executable, "script.py"]), 1, b"[2, 3]\n"

    return contestant


def bare_asyncio():
    async def limited(slots, item):
        async with slots:
            return await work.wait_50_ms(item)

    async def all_of_them():
        slots = asyncio.Semaphore(250)
        return await asyncio.gather(*(limited(slots, item) for item in range(5000)))

    yield lambda: asyncio.run(all_of_them()), 5000, list(range(5000))


def loop_beside(size):
    def contestant():
        flow, state = (
            qmp.workflow("loop").then(work.count_up),
            {"count": 0, "steps": 2000, "idle": bytes(size)},
        )
        yield lambda: flow.run(state)["count"], 2000, 2000

    return contestant


def same(item):
    return item


tiny = everyone(work.tiny, million, sample=20_000)
dict_ours, dict_theirs = with_shared(table, "table", 2000, work.look_up, work.look_up_branch)
array_ours, array_theirs = with_shared(array, "array", 500, work.row_sum, work.row_sum_branch)

ROWS = {
    "tiny": Row("1M tiny items through `map`", "items", tiny, "joblib", 2),
    "for-each": Row(
        "The same through `for_each` and `run()`",
        "items",
        {US: for_each, "joblib": tiny["joblib"]},
        "joblib",
        1,
    ),
    "records": Row(
        "300,000 strings to small dicts",
        "items",
        only(
            everyone(work.record, lambda: [f"/site/page/{n}" for n in range(300_000)]),
            "Pool.map",
            "joblib",
        ),
        "joblib",
        None,
    ),
    "objects": Row(
        "200,000 dataclass outputs",
        "items",
        only(everyone(work.point, lambda: list(range(200_000))), "Pool.map", "joblib"),
        "joblib",
        None,
    ),
    "paths": Row(
        "200,000 `Path` items",
        "items",
        only(
            everyone(work.suffix, lambda: [Path(f"/site/{n}.html") for n in range(200_000)]),
            "Pool.map",
            "joblib",
        ),
        "joblib",
        None,
    ),
    "vectors": Row(
        "100,000 small arrays as outputs",
        "items",
        only(everyone(work.vector, lambda: list(range(100_000))), "Pool.map", "joblib"),
        "joblib",
        None,
    ),
    "durable": Row(
        "10,000 tiny items, against the durable peer",
        "items",
        {
            name: mapping(executor, work.tiny, lambda: list(range(10_000)))
            for name, executor in {
                US: peers.queuety,
                "joblib with Memory": peers.joblib_memory,
            }.items()
        },
        "joblib with Memory",
        30,
    ),
    "skewed": Row(
        "20,000 instant items, then 24 of 0.1 s",
        "items",
        only(
            everyone(work.nap, lambda: [0] * 20_000 + [0.1] * 24, same),
            "Pool.map",
            "joblib",
            "mpire",
        ),
        "the ideal",
        1 / 1.15,
        ideal=20_024 / 1.2,
    ),
    "cpu": Row(
        "CPU-bound items of 2-5 ms",
        "items",
        everyone(work.burn, lambda: [24_000 + n * 7919 % 36_000 for n in range(1000)]),
        "Pool.map",
        0.95,
    ),
    "large": Row(
        "100 outputs of 5 MB",
        "items",
        everyone(work.five_megabytes, lambda: list(range(100))),
        "joblib",
        3,
    ),
    "dict": Row(
        "2,000 items reading a 200,000-entry dict",
        "items",
        {
            US: dict_ours,
            "Pool.map": dict_theirs(peers.pool),
            "a new Pool with an initializer": pool_with_initializer,
        },
        "Pool.map",
        2,
    ),
    "array": Row(
        "500 items reading a 400 MB array",
        "items",
        {US: array_ours, "joblib": array_theirs(peers.joblib)},
        "joblib",
        0.7,
    ),
    "race": Row(
        "Rounds of `first`: 10 ms against 30 s",
        "rounds",
        {US: our_races, "pebble": pebble_races},
        "pebble",
        2.5,
    ),
    "script": Row(
        "A whole script that maps two items",
        "scripts",
        {
            US: whole_script("import queuety_mp as qmp", "qmp.map(f, [1, 2], workers=2)"),
            "joblib": whole_script(
                "from joblib import Parallel, delayed", "Parallel(2)(map(delayed(f), [1, 2]))"
            ),
            "Pool.map": whole_script("from multiprocessing import Pool", "Pool(2).map(f, [1, 2])"),
        },
        "joblib",
        2,
    ),
    "async": Row(
        "5,000 async items of 50 ms, 250 at once",
        "items",
        {
            US: mapping(
                lambda: peers.queuety(concurrency=250),
                work.wait_50_ms,
                lambda: list(range(5000)),
                same,
            ),
            "bare asyncio": bare_asyncio,
        },
        "bare asyncio",
        1 / 1.2,
    ),
    "loop": Row(
        "2,000 small steps beside 100 MB of state",
        "steps",
        {US: loop_beside(10**8), "ours with no large state": loop_beside(0)},
        "1 ms a step",
        1,
        ideal=1000,
    ),
    "dask-tiny": Row(
        "Tiny items on a Dask cluster",
        "items",
        {
            US: mapping(peers.queuety_on_dask, work.tiny, lambda: list(range(2000))),
            "Client.map": mapping(peers.dask, work.tiny, lambda: list(range(2000))),
        },
        "Client.map",
        10,
    ),
    "dask-slow": Row(
        "Items of 100 ms on a Dask cluster",
        "items",
        {
            US: mapping(peers.queuety_on_dask, work.nap, lambda: [0.1] * 60, same),
            "Client.map": mapping(peers.dask, work.nap, lambda: [0.1] * 60, same),
        },
        "Client.map",
        0.9,
    ),
}
