"""A real Dask cluster on the loopback interface."""

import json
import os
import subprocess
import sys

from support import wait_until


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        self.nodes = []

    def __enter__(self):
        self.directory.mkdir(exist_ok=True)
        card = self.directory / "scheduler.json"
        self.scheduler = self._start(
            "scheduler", sys.executable, "scheduler", "--port", "0", "--scheduler-file", str(card)
        )
        wait_until(lambda: card.exists() and card.read_text().rstrip().endswith("}"))
        self.address = json.loads(card.read_text())["address"]
        return self

    def __exit__(self, *_):
        for process in [*self.nodes, self.scheduler]:
            process.kill()
            process.wait()

    def add_nodes(self, count, python=sys.executable, **variables):
        names = [f"node{len(self.nodes) + number}" for number in range(count)]
        for name in names:
            arguments = ["worker", self.address, "--nthreads", "1", "--no-nanny"]
            arguments += ["--local-directory", "."]
            self.nodes.append(self._start(name, python, *arguments, NODE=name, **variables))
        for name in names:
            log = self.directory / name / "log"
            wait_until(lambda log=log: "Registered to" in log.read_text())

    def _start(self, name, python, *arguments, **variables):
        home = self.directory / name
        home.mkdir()
        quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with open(home / "log", "w") as log:
            return subprocess.Popen(
                [python, "-m", "dask", *arguments, *quiet],
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **variables},
            )
