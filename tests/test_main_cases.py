"""Every case runs in real workers, is killed halfway, and is resumed once its script is gone."""

import os
import sys
import textwrap

import pytest
from main_cases import CASES, CASES_SINCE_3_12
from support import Flag, python, script

ALL = {**CASES, **(CASES_SINCE_3_12 if sys.version_info >= (3, 12) else {})}

START = """
def second(state):
    if not Flag().is_set():
        Ledger().add()
        hang()

async def call_async(state, item, index): return await handler(item)
def call(state, item, index): return handler(item)
import inspect
branch = call_async if inspect.iscoroutinefunction(handler) else call
flow = qmp.workflow("w").for_each("items", branch, "before").then(second).for_each("items", branch, "after")
verify(qmp.map(handler, [item])[0])
run = flow.dispatch({"items": [item]})
while not Ledger().lines() and run.wait(0.01) == "running":
    pass
verify(run.state()["before"]["results"][0]["output"])
os.kill(os.getpid(), 9)
"""
VERIFY = """
def verify(output):
    if "check" in globals():
        assert check(output), output
    else:
        expected = handler(item)
        assert output == expected and type(output) is type(expected), (output, expected)
"""
RESUME = """
(run,) = qmp.list_runs()
run.wait()
state = qmp.resume_workflow(run.id).result()
for key in ("before", "after"):
    verify(state[key]["results"][0]["output"])
"""
# In a new process, nothing but a name can say which of its classes a stored one is.
NAMELESS = {"local class", "redefined class", "namedtuple"}


@pytest.mark.parametrize("case", ALL)
def test_case(case):
    definitions = "item = 2\n" + textwrap.dedent(ALL[case]) + VERIFY
    python(first := script(definitions + START), status=-9)
    os.unlink(first)
    Flag().set()
    if case in NAMELESS:
        definitions += "def verify(output): assert repr(output) == repr(handler(item))\n"
    python(script(definitions + RESUME, "later.py"))
