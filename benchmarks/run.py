"""Times queuety-mp beside its peers, checks every answer, and prints medians and ratios."""

import argparse
import contextlib
import json
import os
import pty
import statistics
import subprocess
import sys
import tempfile
import threading
import time

import scale
from peers import US
from rows import ROWS

from queuety_mp.store.root import Store

HERE = os.path.dirname(os.path.abspath(__file__))
TURNS = 3
TIMINGS_A_TURN = 3


def rates_of(row, name):
    """Runs in a process of its own, so that no other executor's threads or heap are in the way."""
    with contextlib.contextmanager(ROWS[row].contestants[name])() as (action, units, answer):
        rates = []
        for _ in range(1 + TIMINGS_A_TURN):
            result, seconds = scale.timed(action)
            assert result == answer, f"{name} gave a wrong answer in {row}"
            del result
            _prune()
            rates.append(units / seconds)
    return rates[1:]  # the first warms up


def _prune():
    """Each timing begins with an empty store, as joblib's begin with an empty cache."""
    store = Store()
    for run_id in store.ids():
        store.delete(store.folder(run_id))
        time.sleep(0.1)


def apart(*arguments, terminal=False):
    users = {
        k: v
        for k, v in os.environ.items()
        if k not in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
    }
    os.sync()  # or one contestant would pay for the writes of the last
    time.sleep(0.2)
    with tempfile.TemporaryDirectory(dir=".") as scratch, _terminal(terminal) as stderr:
        command = [sys.executable, os.path.join(HERE, "run.py"), "--one", *arguments]
        environment = {**users, "PYTHONPATH": HERE, "TERM": "xterm"}
        return json.loads(
            subprocess.check_output(command, cwd=scratch, env=environment, stderr=stderr)
        )


@contextlib.contextmanager
def _terminal(wanted):
    if not wanted:
        yield None
        return
    screen, terminal = pty.openpty()

    def discard():
        with contextlib.suppress(OSError), open(screen, "rb") as file:
            file.read()

    threading.Thread(target=discard).start()
    with open(terminal, "wb") as file:
        yield file


def shown(rate, unit):
    if unit != "items":
        return f"{1000 / rate:.3g} ms each"
    return (
        f"{rate / 1e6:.2f}M/s"
        if rate >= 1e6
        else f"{rate / 1e3:.3g}k/s"
        if rate >= 1e3
        else f"{rate:.3g}/s"
    )


def compare(key, turns):
    row = ROWS[key]
    samples = {name: [] for name in row.contestants}
    for _ in range(turns):
        for name in samples:
            samples[name] += apart(key, name)
    rates = {name: statistics.median(rates) for name, rates in samples.items()}
    ours = rates.pop(US)
    ratio = ours / (row.ideal or rates[row.against])
    others = "; ".join(f"{name} {shown(rate, row.unit)}" for name, rate in rates.items())
    target = (
        f"{row.target:.2g}x, {'met' if ratio >= row.target else '**missed**'}" if row.target else ""
    )
    cells = [row.title, shown(ours, row.unit), others, f"{ratio:.3g}x {row.against}", target]
    print(f"| {' | '.join(cells)} |", flush=True)
    return row.title, row.against, ratio, row.target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join([*ROWS, *scale.MEASURES])}")
    parser.add_argument("--turns", type=int, default=TURNS, help="how often each contestant goes")
    parser.add_argument("--chart", metavar="FILE.svg")
    parser.add_argument("--one", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if one := arguments.one:
        print(json.dumps(rates_of(*one) if one[0] in ROWS else scale.MEASURES[one[0]]()))
        return
    names = arguments.names or [*ROWS, *scale.MEASURES]
    if unknown := set(names) - {*ROWS, *scale.MEASURES}:
        parser.error(f"unknown: {', '.join(unknown)}")
    if compared := [name for name in names if name in ROWS]:
        print("| Work | queuety-mp | Others | Ratio | Target |\n|---|---|---|---|---|")
        lines = [compare(name, arguments.turns) for name in compared]
        if arguments.chart:
            import chart

            chart.draw(lines, arguments.chart)
    if measured := [name for name in names if name not in ROWS]:
        print("\n| At scale | Measured |\n|---|---|")
        for name in measured:
            print(
                f"| {scale.MEASURES[name].__doc__} | {apart(name, terminal=name == 'progress')} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
