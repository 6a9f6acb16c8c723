"""Progress on a terminal and in a pipe, and the report."""

import contextlib
import os
import pty
import re
import time
from html.parser import HTMLParser
from pathlib import Path

import pyte
import pytest
from support import cli, hang, python, script, spawn

import queuety_mp as qmp
from queuety_mp.text import byte_size, duration

SLOW = """
    def work(state, item, index):
        time.sleep(0.05)
        if item == 30:
            print("from a handler")
        assert item != 40 or Flag().is_set()
        assert item < 41 or Flag().is_set() or hang()
    flow = qmp.workflow("w").for_each("items", work, name="[red]work\\x1b[2J")
    flow.run({"items": range(90)}, key="k", progress=eval(sys.argv[1]))
"""


def on_a_terminal(*arguments):
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with spawn(*arguments, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 65536):
                shown += chunk
    os.close(screen)
    return shown.decode()


def test_a_terminal_shows_counts_and_pace_and_a_resumed_run_starts_from_its_saved_count(flag):
    job = script(SLOW)
    first = on_a_terminal(job, "None")
    assert "40/90 done, 1 failed" in first
    assert first.count("from a handler") == 1
    assert r"[red]work\x1b[2J" in first
    assert "\x1b[2J" not in first.split("Traceback")[0]
    flag.set()
    second = on_a_terminal(job, "None")
    assert re.search(r"done, \d running.*\d/s, \d+ s left", second)
    counts = [int(count) for count in re.findall(r"(\d+)/90 done", second)]
    assert (min(counts) >= 40, counts[-1]) == (True, 90)


def test_list_keeps_each_run_to_one_line_of_the_terminal():
    qmp.workflow("w" * 40).then(lambda state: None, name="s" * 100).run()
    _, line = on_a_terminal("-m", "queuety_mp", "list").splitlines()
    assert (len(line), line[-4:]) == (120, "s...")


def test_figures_just_under_a_unit_round_up_to_it():
    assert [byte_size(999_400), byte_size(999_700)] == ["999 kB", "1 MB"]
    assert [duration(0.0009997), duration(0.9997)] == ["1 ms", "1 s"]


def test_what_is_printed_under_the_bars_stays_on_the_screen():
    job = script("""
        def talk(state, item, index):
            time.sleep(0.15)
            print("item", item)
        qmp.workflow("w").then(lambda state: None).for_each("items", talk).run({"items": range(9)}, workers=1)
        for output in qmp.imap(lambda item: time.sleep(0.15) or item, range(9), workers=1):
            print("output", end=" ", flush=True)
            time.sleep(0.06)
            print(output)
        for output in qmp.imap(lambda item: time.sleep(0.15) or item, range(9), workers=1):
            print(output, end="", flush=True)
    """)
    screen = pyte.Screen(120, 40)
    pyte.Stream(screen).feed(on_a_terminal(job))
    lines = [re.sub(" *━+ *", " ", line).strip() for line in screen.display if line.strip()]
    assert lines == [
        *(f"item {number}" for number in range(9)),
        "step_1 1/1 done",
        "talk 9/9 done",
        *(f"output {number}" for number in range(9)),
        "step_1 9/9 done",
        "012345678",
    ]


def test_a_very_short_run_shows_nothing():
    assert on_a_terminal(script("qmp.map(abs, [1], progress=False); qmp.map(abs, [1])")) == ""


def test_a_pipe_gets_nothing_unless_asked_and_then_plain_lines(flag):
    flag.set()
    assert python(script(SLOW), "None").stderr == ""
    errors = python(script(SLOW.replace('key="k"', "key=None")), "True").stderr
    assert errors.endswith(": 90/90 done\n")
    assert not set(errors) & set("\x1b\r")


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        cli("report", run.id, "-o", "run.html")
        self.tags, self.classes, self.text = set(), set(), ""
        self.feed(Path("run.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert not {"src", "href", "onerror"} & dict(attributes).keys()
        if tag == "rect":
            self.classes.add(dict(attributes)["class"])

    def handle_data(self, data):
        self.text += data + " "


MARKUP = "<img src=x onerror=alert(1)></title></pre><script>"


def test_the_report_shows_every_fate_and_keeps_users_text_as_text(ledger):
    def work(state, item, index):
        time.sleep(0.2 if item == "slow" else 0)
        if item == MARKUP:
            raise ValueError(item)

    flow = (
        qmp.workflow(MARKUP, max_attempts=2, backoff=[0])
        .for_each("items", work, name=MARKUP, mode="all_settled")
        .for_each(
            "items",
            lambda s, item, i: (ledger.add() or hang()) if i else ledger.wait_for(2),
            mode="first_success",
        )
    )
    run = flow.dispatch({"items": ["quick", "slow", MARKUP]})
    run.wait()
    page = Page(run)
    assert not {"img", "script"} & page.tags
    assert page.classes == {"succeeded", "retried", "failed", "superseded", "spread"}
    assert f"ValueError: {MARKUP}" in page.text
    assert "Slowest Time Outcome item 1 ('slow')" in page.text
    assert "<img" not in run._repr_html_() + flow._repr_html_()


def test_the_report_of_a_million_items_stays_small(only_run):
    with pytest.raises(ZeroDivisionError):
        qmp.map(lambda item: 1 / (item % 200), range(10**6), keep_going=True)
    assert "5,000 failures" in Page(only_run()).text
    assert os.path.getsize("run.html") < 200_000
