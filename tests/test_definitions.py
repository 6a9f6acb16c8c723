"""A mistaken definition fails before any work starts."""

import functools
import os
from datetime import timedelta

import pandas as pd
import pytest
from support import python

import queuety_mp as qmp
from queuety_mp.api.builder import definition_of

flow = qmp.workflow("w")


def load(state):
    return {}


def visit(state, item, index):
    return item


async def fetch(state):
    return {}


def generate(state):
    yield {}


class Misspelt:
    def config(self):
        return {"max_atempts": 3}

    def handle(self, state):
        return {}


class NeedsArguments:
    def __init__(self, url):
        self.url = url

    def handle(self, state):
        return {}


class Configured:
    def config(self):
        return {"max_attempts": 5, "backoff": [1, timedelta(minutes=1)]}

    def handle(self, state):
        return {}


MISTAKES = {
    "has no steps": lambda: flow.run(),
    "already has a step 'a'": lambda: flow.then(load, "a").then(load, "a"),
    r"called with \(state\), but takes \(state, item, index\)": lambda: flow.then(visit),
    r"called with \(state, item, index\)": lambda: flow.for_each("xs", load),
    r"called with \(state, aggregate\)": lambda: flow.for_each("xs", visit, reducer=load),
    r"called with \(item\)": lambda: qmp.map(visit, [1]),
    r"Pass f itself, not f\(\)": lambda: flow.then(load({})),
    "coroutine .* Did you call": lambda: flow.then(fetch({})),
    "Did you mean 'timeout'": lambda: flow.then(load, timout=1),
    "config.* Did you mean 'max_attempts'": lambda: flow.then(Misspelt),
    "Did you mean 'workers'": lambda: qmp.map(abs, [1], n_jobs=2),
    "needs quorum=": lambda: flow.for_each("xs", visit, mode="quorum"),
    'needs mode="quorum"': lambda: flow.for_each("xs", visit, quorum=2),
    "quorum must be a whole number": lambda: flow.for_each("xs", visit, mode="quorum", quorum=0),
    "Did you mean 'first_success'": lambda: flow.for_each("xs", visit, mode="first-success"),
    "items_key": lambda: flow.for_each([1, 2], visit),
    "has no handle_item": lambda: flow.for_each("xs", Configured),
    "pass an instance": lambda: flow.then(NeedsArguments),
    "yields": lambda: flow.then(generate),
    "at least one handler": lambda: flow.parallel([]),
    "takes a list": lambda: flow.parallel(load),
    "max_attempts must be": lambda: flow.then(load, max_attempts=0),
    "timeout must be": lambda: flow.then(load, timeout="30"),
    "backoff must be": lambda: flow.then(load, backoff="expo"),
    "retry_on must be": lambda: flow.then(load, retry_on=int),
    "max_memory must be": lambda: flow.then(load, max_memory="lots"),
    "cannot have max_memory": lambda: flow.then(fetch, max_memory="1GB"),
    "string keys": lambda: flow.then(load).run([1]),
    "workers must be": lambda: flow.then(load).run(workers=-1),
    "cannot go with detach": lambda: flow.then(load).run(inline=True, detach=True),
    "iterable of items": lambda: qmp.map(abs, 3),
    "more than 5 items": lambda: qmp.map(abs, iter(int, 1), max_items=5),
    "more than 100,000,000 items": lambda: qmp.map(abs, range(10**30)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    with pytest.raises(qmp.DefinitionError, match=message):
        MISTAKES[message]()
    assert qmp.list_runs() == []


def test_adding_a_step_leaves_the_workflow_as_it_was():
    base = flow.then(load)
    base.then(load)
    assert repr(base) == "<Workflow 'w': then 'load'>"


def test_default_names_are_unique_and_give_way_to_explicit_ones():
    built = (
        flow.then(load)
        .then(lambda state: {})
        .parallel([load])
        .then(functools.partial(load))
        .then(Configured)
        .for_each("xs", visit)
        .then(load, name="visit")
    )
    plan = definition_of(built).plan()
    assert plan.names == ["load", "step_2", "step_3", "load_2", "Configured", "visit_2", "visit"]
    assert plan.step("visit_2").result_key == "visit_2_results"


def test_a_steps_option_beats_config_which_beats_the_workflows():
    built = qmp.workflow("w", max_attempts=2, timeout=9).parallel([load, Configured])
    built = built.then(Configured, max_attempts=7, max_memory="1.5 GiB")
    group, own = definition_of(built).plan().steps
    policies = [handler.policy for handler in (*group.handlers, *own.handlers)]
    assert [(p.max_attempts, p.timeout) for p in policies] == [(2, 9), (5, 9), (7, 9)]
    assert (policies[2].backoff, policies[2].max_memory) == ((1, 60), 3 * 2**29)


@pytest.mark.parametrize(
    ("state", "advice"),
    [
        ({"page": [1]}, "Did you mean 'page'"),
        ({"pages": "abc"}, "is a str.* Pass a list"),
        ({"pages": {"a": 1}}, r"list\(mapping.items\(\)\)"),
        ({"pages": pd.DataFrame({"a": [1]})}, "to_dict"),
        ({"pages": None}, "is a NoneType"),
        ({"pages": range(4)}, "more than 3 items"),
    ],
)
def test_unfit_items_fail_with_what_to_pass_instead(state, advice):
    with pytest.raises(qmp.WorkflowFailed, match=advice):
        qmp.workflow("w", max_items=3).for_each("pages", lambda state, item, index: 1).run(state)


def test_an_iterable_that_raises_leaves_no_run():
    def items():
        yield from range(20_000)
        raise OSError("the source broke")

    with pytest.raises(OSError, match="the source broke"):
        qmp.map(abs, items())
    assert os.listdir(".queuety/runs") == os.listdir(".queuety/staging") == []


def test_every_public_name_loads_and_every_error_shares_the_base():
    found = [getattr(qmp, name) for name in qmp.__all__]
    errors = [each for each in found if isinstance(each, type) and issubclass(each, Exception)]
    assert errors
    assert all(issubclass(error, qmp.QueuetyError) for error in errors)


def test_windows_is_pointed_to_wsl():
    assert (
        "WSL"
        in python("-c", "import sys; sys.platform='win32'; import queuety_mp", status=1).stderr
    )
