"""Time and memory at size. Each measure returns a line for the table."""

import contextlib
import os
import statistics
import subprocess
import sys
import threading
import time

import psutil
import work

import queuety_mp as qmp


def timed(action):
    began = time.perf_counter()
    return action(), time.perf_counter() - began


@contextlib.contextmanager
def peak_memory():
    """Yields a list that ends up holding the largest private RSS of any one process, in MB."""
    peak, done = [0], threading.Event()

    def sample():
        while not done.wait(0.05):
            for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    memory = process.memory_info()
                    peak[0] = max(peak[0], round((memory.rss - memory.shared) / 1e6))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()


def at_sizes(run, sizes=(1_000_000, 10_000_000)):
    qmp.map(abs, [1, 2])
    parts = []
    for size in sizes:
        with peak_memory() as peak:
            right, seconds = timed(lambda size=size: run(size))
        assert right
        parts.append(f"{size:,}: {seconds:.1f} s, {peak[0]} MB")
    return "; ".join(parts)


def streams(fn, size, **options):
    return sum(qmp.imap(fn, (n for n in range(size)), **options)) == size * (size - 1) // 2


def imap():
    """`imap` over a generator"""
    return at_sizes(lambda size: streams(abs, size))


def lazy():
    """`lazy=True`, with a reducer"""
    flow = qmp.workflow("lazy").for_each(
        "items", work.tiny_branch, lazy=True, reducer=work.total_output
    )
    return at_sizes(
        lambda size: flow.run({"items": range(size)})["total"] == (3 * size - 1) * size // 2
    )


def failing():
    """Every item fails once"""
    return at_sizes(lambda size: streams(work.fail_once, size, max_attempts=2))


def backoff():
    """Every other item waits 1 s in backoff"""
    return at_sizes(
        lambda size: streams(work.fail_once_if_odd, size, max_attempts=2), (200_000, 1_000_000)
    )


def reducing():
    """Reducing 5 GB of outputs"""
    flow = qmp.workflow("big").for_each(
        "items", work.megabyte_branch, lazy=True, reducer=work.total_length
    )
    return at_sizes(lambda size: flow.run({"items": range(size)})["bytes"] == size * 10**6, [5000])


def shared_array():
    """Private memory of a worker that has read all of a 400 MB array"""
    import numpy

    def read(state, item, index):
        total, memory = state["array"].sum(), psutil.Process().memory_info()
        return total and memory.rss - memory.shared

    flow = qmp.workflow("array").for_each("items", read, "out")
    results = flow.run({"items": range(4), "array": numpy.ones(50_000_000)})["out"]["results"]
    return f"{max(result['output'] for result in results) / 1e6:.0f} MB"


def command(*arguments):
    return [sys.executable, "-m", "queuety_mp", *arguments]


def seconds_for(*arguments):
    once = lambda: subprocess.run(command(*arguments), capture_output=True, check=True)  # noqa: E731
    return statistics.median(timed(once)[1] for _ in range(5))


def resuming():
    """A run of 1M items that is 99% done"""
    flow = "qmp.workflow('w').for_each('items', work.stall_near_the_end)"
    start = f"import queuety_mp as qmp, work; {flow}.run({{'items': list(range(10**6))}})"
    with subprocess.Popen([sys.executable, "-c", start]) as caller:
        while not (os.path.exists("began") and "990,000/" in repr(qmp.list_runs()[0])):
            time.sleep(0.05)
        caller.kill()
    (run,) = qmp.list_runs()
    run.wait()
    status = seconds_for("status", run.id)
    os.rename("began", "go on")
    began = time.time()
    subprocess.run(command("resume"), capture_output=True)
    with open("began") as file:
        delay = float(file.readline()) - began
    return f"`resume` is working after {delay:.2f} s; `status` takes {status:.2f} s"


def listing():
    """`list` with 1,000 stored runs"""
    flow = qmp.workflow("small").for_each("items", work.tiny_branch)
    for _ in range(1000):
        flow.run({"items": [1, 2]})
    return f"{seconds_for('list'):.2f} s"


def idling():
    """CPU that the supervisor and its workers use in 5 idle seconds"""
    qmp.map(abs, [1, 2])
    time.sleep(0.5)
    processes = psutil.Process().children(recursive=True)
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(5)
    return f"{sum(sum(process.cpu_times()[:2]) for process in processes) - before:.2f} s"


def progress():
    """Time that progress on a terminal adds to 1M tiny items"""
    items = list(range(1_000_000))

    def seconds(shown):
        return timed(lambda: qmp.map(work.tiny, items, progress=shown))[1]

    # The difference is smaller than the machine's drift, so it is taken from adjacent pairs.
    seconds(True)
    ratios = [seconds(True) / seconds(False) for _ in range(21)]
    return f"{statistics.median(ratios) - 1:+.1%}, the median of 21 pairs"


MEASURES = {
    measure.__name__: measure
    for measure in (
        imap,
        lazy,
        failing,
        backoff,
        reducing,
        shared_array,
        resuming,
        listing,
        idling,
        progress,
    )
}
