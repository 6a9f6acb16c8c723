"""The workflow of the run in store/, which every later release must open. Never remake that run."""

import dataclasses
import os

import queuety_mp as qmp


@dataclasses.dataclass
class Point:
    x: int
    by: str


def length(state, item, index):
    if index == 1 and qmp.current().attempt == 1:
        raise ConnectionError
    return len(item)


def left(state):
    return {"left": [1, (2,)]}


def right(state):
    return {"numbers": range(2)}


def point(state, item, index):
    if "READY" in os.environ:
        return Point(item, "today")
    if item:
        raise ValueError("not yet")
    return Point(item, "the stored run")


flow = (
    qmp.workflow("format_1", max_attempts=2, backoff=[0])
    .for_each("words", length, "lengths", mode="all_settled")
    .parallel([left, right])
    .for_each("numbers", point, "points", keep_going=True)
)
