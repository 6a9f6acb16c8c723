"""The handlers. Every executor imports the same ones."""

import asyncio
import dataclasses
import os
import time

TABLE = {}


def tiny(item):
    return item * 3 + 1


def tiny_branch(state, item, index):
    return item * 3 + 1


def record(item):
    return {"name": item.upper(), "length": len(item), "parts": item.split("/")}


@dataclasses.dataclass
class Point:
    x: int
    y: float


def point(item):
    return Point(item, item / 2)


def suffix(path):
    return path.suffix


def vector(item):
    import numpy

    return numpy.full(1, item)


def nap(seconds):
    if seconds:
        time.sleep(seconds)
    return seconds


def burn(rounds):
    total = 0
    for number in range(rounds):
        total += number * number % 7
    return total


def five_megabytes(item):
    return bytes([item]) * 5_000_000


def look_up(table, item):
    return table[f"key {item}"]


def look_up_branch(state, item, index):
    return state["table"][f"key {item}"]


def keep_table(table):
    TABLE.update(table)


def look_up_kept(item):
    return TABLE[f"key {item}"]


def row_sum(array, item):
    return float(array[item].sum())


def row_sum_branch(state, item, index):
    return float(state["array"][item].sum())


async def wait_50_ms(item):
    await asyncio.sleep(0.05)
    return item


def count_up(state):
    more = state["count"] + 1 < state["steps"]
    return {"count": state["count"] + 1, "_next_step": "count_up" if more else None}


def fail_once(item):
    import queuety_mp as qmp

    if qmp.current().attempt == 1:
        raise ConnectionError(item)
    return item


def fail_once_if_odd(item):
    return fail_once(item) if item % 2 else item


def total_length(state, aggregate):
    return {"bytes": sum(len(result["output"]) for result in aggregate["results"])}


def total_output(state, aggregate):
    return {"total": sum(result["output"] for result in aggregate["results"])}


def megabyte_branch(state, item, index):
    return bytes(1_000_000)


def stall_near_the_end(state, item, index):
    if item >= 990_000:
        with open("began", "a") as file:
            print(time.time(), file=file)
        if not os.path.exists("go on"):
            time.sleep(600)
        os._exit(1)
    return item
