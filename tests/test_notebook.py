"""In a real Jupyter kernel."""

import os
import textwrap

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient
from support import PATIENCE, ROOT, SCRIPT_HEADER

pytestmark = pytest.mark.third_party_descriptors


class Kernel:
    def __init__(self):
        self.manager, self.client = start_new_kernel(startup_timeout=PATIENCE)
        self.run(SCRIPT_HEADER)

    def begin(self, code):
        self._cell = self.client.execute(textwrap.dedent(code), stop_on_error=False)

    def finish(self):
        """The messages that the cell showed."""
        shown = []
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") != self._cell:
                continue
            if message["content"].get("execution_state") == "idle":
                return Cell(shown)
            shown.append({"type": message["msg_type"], **message["content"]})

    def run(self, code, error=None):
        self.begin(code)
        cell = self.finish()
        assert cell.error == error, cell.messages
        return cell

    def restart(self):
        self.manager.restart_kernel()
        self.client.wait_for_ready(timeout=PATIENCE)
        self.run(SCRIPT_HEADER)


class Cell:
    def __init__(self, messages):
        self.messages = messages
        self.stdout, self.stderr = (
            "".join(m["text"] for m in messages if m.get("name") == name)
            for name in ("stdout", "stderr")
        )
        errors = [m for m in messages if m["type"] == "error"]
        self.error = errors[0]["ename"] if errors else None
        self.traceback = "\n".join(errors[0]["traceback"]) if errors else ""
        self.displays = [m for m in messages if "data" in m]


@pytest.fixture
def kernel():
    started = Kernel()
    yield started
    started.client.stop_channels()
    started.manager.shutdown_kernel()


def test_a_redefined_handler_runs_anew_and_prints_in_its_own_cell(kernel):
    kernel.run("FACTOR = 2\ndef helper(n): return n * FACTOR")
    kernel.run("def work(n):\n    print('old', n)\n    return helper(n)")
    assert kernel.run("print(qmp.map(work, [1]))").stdout == "old 1\n[2]\n"
    kernel.run("FACTOR = 5\ndef work(n):\n    os.system('echo new')\n    return -helper(n)")
    assert kernel.run("print(qmp.map(work, [1]))").stdout == "new\n[-5]\n"
    assert (
        kernel.run("run = qmp.workflow('w').then(lambda s: print('later')).dispatch()").stdout == ""
    )
    assert kernel.run("print(await run)").stdout == "later\n{}\n"
    assert (
        kernel.run("async def f(n): return n\nprint(qmp.map(f, [1], inline=True))").stdout
        == "[1]\n"
    )


DEFINITIONS = """
    import dataclasses
    @dataclasses.dataclass
    class Row:
        n: int
    def work(state, item, index):
        Ledger().add(item)
        if item:
            Flag().wait()
        return Row(item)
    flow = qmp.workflow("w").for_each("items", work, "out")
"""
CHECK = "print([r['output'] for r in state['out']['results']] == [Row(0), Row(1), Row(2)])"


def test_an_interrupted_cell_goes_on_when_it_is_run_again(kernel, ledger, flag):
    kernel.run(DEFINITIONS)
    kernel.begin(cell := f"state = flow.run({{'items': [0, 1, 2]}}, key='k')\n{CHECK}")
    ledger.wait_for(3)
    kernel.manager.interrupt_kernel()
    interrupted = kernel.finish()
    assert interrupted.error == "KeyboardInterrupt"
    assert "1 result is saved.\nTo go on: qmp.resume_workflow(" in interrupted.stderr
    flag.set()
    continued = kernel.run(cell)
    assert "continuing the interrupted run" in continued.stderr
    assert (continued.stdout, ledger.counts()["0"]) == ("True\n", 1)


@pytest.mark.parametrize("detach", [False, True])
def test_a_new_kernel_resumes_a_run_or_joins_a_detached_one(detach, kernel, ledger, flag, only_run):
    kernel.run(DEFINITIONS)
    kernel.run(f"flow.dispatch({{'items': [0, 1, 2]}}, key='k', detach={detach})")
    ledger.wait_for(3)
    kernel.restart()
    assert only_run().status == ("running" if detach else "interrupted")
    kernel.run(DEFINITIONS)
    if detach:
        assert "joining" in kernel.run("run = flow.dispatch({'items': [0, 1, 2]}, key='k')").stderr
    else:
        kernel.run("run = qmp.resume_workflow(qmp.list_runs()[0].id)")
    flag.set()
    assert kernel.run(f"state = run.result()\n{CHECK}").stdout == "True\n"
    assert len(ledger.lines()) == (3 if detach else 5)


def test_a_failure_shows_the_cells_line_and_a_fix_is_not_passed_over(kernel):
    kernel.run("def invert(n):\n    return 1 / n  # the bug")
    failed = kernel.run("qmp.map(invert, [1, 0], keep_going=True)", "ZeroDivisionError")
    assert "return 1 / n  # the bug" in failed.traceback
    call = failed.traceback.split("Fix it, then: ")[1].splitlines()[0]
    assert "workflow=invert" in call
    kernel.run("def invert(n):\n    return 1 / (n or 4)")
    assert (
        "invert has changed"
        in kernel.run("qmp.retry_workflow(qmp.list_runs()[0].id)", "RunConflict").traceback
    )
    assert kernel.run(f"print({call}['invert_results']['results'][1]['output'])").stdout == "0.25\n"


def test_progress_is_plain_html_updated_in_place_and_only_for_longer_runs(kernel):
    assert kernel.run("qmp.map(abs, [1], progress=False); qmp.map(abs, [1]);").displays == []
    shown = kernel.run("""
        flow = qmp.workflow("w").for_each("items", lambda s, item, i: time.sleep(0.1), name="<b>x")
        flow.run({"items": range(30)});
    """).displays
    assert [message["type"] for message in shown] == ["display_data"] + ["update_display_data"] * (
        len(shown) - 1
    )
    last = shown[-1]["data"]["text/html"]
    assert "30/30 done" in last
    assert "&lt;b&gt;x" in last
    assert "<script" not in last
    for value in ("flow", "qmp.list_runs()[0]"):
        assert "&lt;b&gt;x" in kernel.run(value).displays[0]["data"]["text/html"]


def test_the_example_notebook_runs_and_keeps_its_progress():
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    NotebookClient(
        notebook, timeout=PATIENCE, resources={"metadata": {"path": os.getcwd()}}
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any(
        "40/40 done" in output["data"]["text/html"]
        for output in outputs
        if output.output_type == "display_data"
    )
