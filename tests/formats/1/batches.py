"""The workflow stored in `batches/`: a page of paths, and outputs that share a prelude."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

import queuety_mp as qmp


def measure(state, path, index):
    return SimpleNamespace(grid=np.full((1, 2), index), half=np.float64(index / 2))


flow = (
    qmp.workflow("batches")
    .then(lambda state: {"paths": [Path(f"pages/{n}") for n in range(40)]}, "plan")
    .for_each("paths", measure, "out")
)
