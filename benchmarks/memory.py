"""ResNet-50 through a killed worker, with recovery from memory and from its checkpoint.

python -m benchmarks.memory
"""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.figures import Figures
from tests.support.local import LocalCluster, find_task

STEPS, KILLS = 12, 2
COMMAND = [sys.executable, str(Path(__file__).with_name("workloads") / "resnet.py")]
STEP = r"worker/0\] STEP (\d+) at (\S+)"


def measure(figures: Figures, side: str, source: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        job = {
            "replicas": 2,
            "spares": 1,
            "command": COMMAND,
            "preload": ["tensorflow", "keras"],
            "env": {"WORK": folder},
        }
        with LocalCluster(folder, {"worker": job}, restartScope="Cluster", recoverFrom=source) as cluster:
            cluster.wait_for_line(STEP, 600, count=STEPS)
            times = [float(match[2]) for match in cluster.matches(STEP)[2:]]
            figures.add("Seconds a step", side, statistics.median(b - a for a, b in itertools.pairwise(times)))
            program = psutil.Process(find_task(cluster.status(), "worker/0")["enginePid"])
            figures.add("MiB of the script", side, program.memory_info().rss / 2**20)
            for kill in range(KILLS):
                cluster.ready()
                began, old = time.time(), cluster.kill("worker/1")
                cluster.recovered(old)
                before = cluster.matches(STEP)
                first = cluster.wait_for_line(STEP, 600, count=len(before) + 1)
                last = int(before[-1][1])
                if source == "Memory":
                    # A replay prints the steps that it skips, too.
                    resumed = int(cluster.wait_for_line(r"goes on after step (\d+)", 600, count=kill + 1)[1])
                    first = cluster.wait_for_line(STEP, 600, count=len(before) + resumed + 1)
                figures.add("Seconds to the first step that is computed", side, float(first[2]) - began)
                figures.add("Steps redone", side, max(last + 1 - int(first[1]), 0))
                cluster.wait_for_line(STEP, 600, count=len(cluster.matches(STEP)) + 2)


if __name__ == "__main__":
    results = Figures("memory")
    measure(results, "baseline", "Checkpoint")
    measure(results, "ours", "Memory")
    results.print()
