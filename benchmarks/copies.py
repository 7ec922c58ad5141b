"""What a second copy adds to the update of a variable. The target is at most 2.5 times one copy.

Usage: python -m benchmarks.copies
"""

import statistics
import tempfile
import time

import numpy as np

from tests.support.local import LocalCluster

SIZES = {"4 B": 4, "4 KiB": 4 << 10, "256 KiB": 256 << 10, "4 MiB": 4 << 20, "64 MiB": 64 << 20}
SECONDS_PER_ROW = 6
MIN_UPDATES = 7
DEVICE = "/job:ps/task:0"


def median_seconds(ctx, size):
    """For one copy and for two, whose updates take turns."""
    delta = np.ones(size // 4, np.float32)
    variables = [ctx.variable(delta, device=DEVICE, copies=copies) for copies in (1, 2)]
    samples = [[], []]
    end = time.monotonic() + SECONDS_PER_ROW
    while time.monotonic() < end or len(samples[0]) < MIN_UPDATES:
        for variable, seconds in zip(variables, samples, strict=True):
            started = time.perf_counter()
            variable.assign_add(delta)
            seconds.append(time.perf_counter() - started)
    for variable in variables:
        if not (variable.numpy() == len(samples[0]) + 1).all():
            raise AssertionError(f"{variable} has the wrong value")
        variable.delete()
    return [statistics.median(seconds) for seconds in samples]


def main():
    with tempfile.TemporaryDirectory() as directory, LocalCluster(directory, {"ps": {"replicas": 2}}) as cluster:
        cluster.ready()
        with cluster.connect() as ctx:
            rows = {label: median_seconds(ctx, size) for label, size in SIZES.items()}
    print("| `assign_add` of | One copy | Two copies | Ratio |\n|---|---|---|---|")
    for label, (one, two) in rows.items():
        print(f"| {label} | {one * 1e3:.2f} ms | {two * 1e3:.2f} ms | {two / one:.2f} |")


if __name__ == "__main__":
    main()
