"""Step time and bandwidth between the tasks of a local Cluster. It also runs in the tree of an earlier release.

python -m benchmarks.between_tasks
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.figures import Figures
from tests.support.local import LocalCluster
from tests.support.training import SCRIPTS, job

STEPS, WARM_STEPS, TRANSFERS = 300, 50, 25
MEBIBYTES = 64
# Worker 1 sends to worker 0, at the address that TF_CONFIG names.
STREAM = f"""
import json, os, socket, time
config = json.loads(os.environ["TF_CONFIG"])
host, _, port = config["cluster"]["worker"][0].rpartition(":")
data = bytearray({MEBIBYTES} << 20)
if config["task"]["index"] == 0:
    peer = socket.create_server(("", int(port))).accept()[0]
    while peer.recv_into(data, len(data), socket.MSG_WAITALL):
        peer.sendall(b".")
else:
    time.sleep(1)
    peer = socket.create_connection((host, int(port)))
    for _ in range({TRANSFERS}):
        began = time.perf_counter()
        peer.sendall(data)
        peer.recv(1)
        print("sent in", time.perf_counter() - began)
"""


def step_seconds(folder: Path, script: str, sizes: dict[str, int], scope: str) -> float:
    each = job(sys.executable, SCRIPTS / script, folder)
    jobs = {name: each | {"replicas": size} for name, size in sizes.items()}
    with LocalCluster(folder, jobs, restartScope=scope) as cluster:
        time.sleep(STEPS * 0.02)
        last, first = (
            cluster.wait_for_line(r"worker-1 time (\S+)", count=count) for count in (STEPS + WARM_STEPS, WARM_STEPS)
        )
        return (float(last[1]) - float(first[1])) / STEPS


def stream_seconds(folder: Path, addressing: str) -> float:
    jobs = {"worker": {"replicas": 2, "command": [sys.executable, "-c", STREAM]}}
    with LocalCluster(folder, jobs, addressing=addressing) as cluster:
        cluster.end()
        return statistics.median(float(match[1]) for match in cluster.matches(r"sent in (\S+)"))


def tensor_seconds(folder: Path) -> float:
    with LocalCluster(folder, {"worker": {"replicas": 2}}) as cluster, cluster.connect() as context:
        cluster.ready()
        source = context.variable(np.ones(MEBIBYTES << 18, np.float32), device="/job:worker/task:0")
        samples = []
        for _ in range(TRANSFERS):
            began = time.perf_counter()
            with context.device("/job:worker/task:0"):
                there = source + 0
            with context.device("/job:worker/task:1"):
                there.sum().numpy()
            samples.append(time.perf_counter() - began)
        return statistics.median(samples)


CASES = {
    "A mirrored step": lambda folder: step_seconds(folder, "train_mwms.py", {"worker": 2}, "Cluster"),
    "A parameter-server step": lambda folder: step_seconds(
        folder, "train_ps.py", {"chief": 1, "ps": 1, "worker": 2}, "Task"
    ),
    "64 MiB to a direct address": lambda folder: stream_seconds(folder, "Direct"),
    "64 MiB to a stable address": lambda folder: stream_seconds(folder, "Stable"),
    "64 MiB between `numpy` tasks": tensor_seconds,
}

if __name__ == "__main__":
    results = Figures("between_tasks")
    for title, measure in CASES.items():
        with tempfile.TemporaryDirectory() as directory:
            results.add(title, "ours", measure(Path(directory)))
