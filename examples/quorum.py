"""A write is done once two of four simulated replicas hold it. One hangs and one is full."""

import time
from pathlib import Path

import queuety_mp as qmp


def replicate(state, replica, index):
    if replica == "hung":
        time.sleep(3600)
    if replica == "full":
        raise OSError("no space left")
    return Path(f"{replica}.txt").write_text(state["document"])


flow = qmp.workflow("replicate").for_each("replicas", replicate, "copies", mode="quorum", quorum=2)
copies = flow.run({"document": "hello", "replicas": ["hung", "east", "full", "west"]})["copies"]
print("Stored on", " and ".join(result["item"] for result in copies["results"]))
