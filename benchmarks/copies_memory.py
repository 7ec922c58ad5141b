"""How much memory a variable with two copies takes on its holders, as a multiple of its size. The target is about 3.

Usage: python -m benchmarks.copies_memory [MIB]
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.support.local import LocalCluster

DEVICE = "/job:ps/task:0"
UPDATES = 5


def resident(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def measure(ctx, pids, size):
    """For each stage, the factor on each of those processes. The first should be the home's engine."""
    ctx.variable(0, device=DEVICE, copies=2).delete()
    before = [resident(pid) for pid in pids]

    def factors(field="VmRSS"):
        # The answer to a later call shows that the task has finished with the earlier one.
        for index in range(len(pids)):
            ctx.constant(0, device=f"/job:ps/task:{index}").numpy()
        return [(resident(pid, field) - base) / size for pid, base in zip(pids, before, strict=True)]

    delta = np.ones(size // 4, np.float32)
    variable = ctx.variable(delta, device=DEVICE, copies=2)
    for _ in range(UPDATES):
        variable.assign_add(delta)
    if not (variable.numpy() == UPDATES + 1).all():
        raise AssertionError(f"{variable} has the wrong value")
    stages = {"At the peak": factors("VmHWM"), "Between calls": factors()}
    variable.delete()
    return stages | {"After delete": factors()}


def main(mebibytes=200):
    with tempfile.TemporaryDirectory() as directory, LocalCluster(directory, {"ps": {"replicas": 2}}) as cluster:
        pids = [task["enginePid"] for task in cluster.ready()["tasks"]]
        with cluster.connect() as ctx:
            stages = measure(ctx, pids, int(mebibytes) << 20)
    print(f"| {mebibytes} MiB | Leader | Other holder |\n|---|---|---|")
    for stage, (leader, other) in stages.items():
        print(f"| {stage} | {leader:.1f} | {other:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
