"""Random faults under a working client. CI runs the short versions, and `make soak` the long."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import eagerfleet as ef
from tests.support.local import is_ready
from tests.support.waiting import eventually


def work(context, is_over):
    """The number of right results. A lost task is the only error allowed."""
    chance, right = np.random.default_rng(0), 0
    while not is_over.is_set() or right < 20:
        matrix = chance.integers(-9, 9, (4, 4)).astype(float)
        with contextlib.suppress(ef.TaskLostError):
            a = context.constant(matrix, device="/job:worker/task:0")
            with context.device("/job:worker/task:1"):
                np.testing.assert_array_equal((a @ a).numpy(), matrix @ matrix)
            right += 1
        is_over.wait(0.02)
    return right


@pytest.mark.parametrize("count", [pytest.param(15, marks=pytest.mark.slow), pytest.param(200, marks=pytest.mark.soak)])
def test_random_faults_under_a_working_client(run, count):
    cluster = run({"worker": {"replicas": 3, "spares": 1}}, failureTimeout="2s", backoffLimit=1000)
    chance, is_over, epochs = random.Random(1), threading.Event(), [cluster.ready()["epoch"]]
    operator = psutil.Process(cluster.process.pid)

    def pipes_and_connections():
        # Not all descriptors: gRPC keeps a pool of pollers, whose size is its own affair.
        links = []
        for name in os.listdir(f"/proc/{operator.pid}/fd"):
            with contextlib.suppress(OSError):
                links.append(os.readlink(f"/proc/{operator.pid}/fd/{name}"))
        return sum(link.startswith(("pipe:", "socket:")) for link in links)

    def signal_a_task(number, process):
        status = cluster.wait(lambda status: any(task["state"] == "Ready" for task in status["tasks"]))
        pid = chance.choice([task for task in status["tasks"] if task["state"] == "Ready"])[process]
        with contextlib.suppress(psutil.Error):
            victim = psutil.Process(pid)
            victim.send_signal(number)
            if number == signal.SIGSTOP:
                time.sleep(chance.choice([0.2, 1, 3]))  # the length of the fault, on either side of the timeout
                victim.resume()

    def kill_the_coordinator():
        with contextlib.suppress(psutil.Error):
            cluster.coordinator().kill()

    faults = [
        lambda: signal_a_task(signal.SIGKILL, "pid"),
        lambda: signal_a_task(signal.SIGKILL, "enginePid"),
        lambda: signal_a_task(signal.SIGSTOP, chance.choice(["pid", "enginePid"])),
        kill_the_coordinator,
        lambda: cluster.scale("worker", chance.randint(2, 5)),
    ]
    held = pipes_and_connections()
    with cluster.connect(timeout=150) as context, ThreadPoolExecutor(1) as pool:
        working = pool.submit(work, context, is_over)
        try:
            for _ in range(count):
                chance.choice(faults)()
                # Every other fault strikes while the last is still being repaired.
                epochs.append((cluster.status() if chance.random() < 0.5 else cluster.wait(is_ready, 150))["epoch"])
            cluster.scale("worker", 3)
            cluster.ready(150)
        finally:
            is_over.set()
        assert working.result(150) >= 20
    assert epochs == sorted(epochs)
    eventually(
        lambda: len(cluster.processes()) == 10, what="the janitor, the coordinator, and four agents with their engines"
    )
    eventually(lambda: pipes_and_connections() <= held, what="no leaked pipe or socket")


@pytest.mark.parametrize(
    "seconds", [pytest.param(8, marks=pytest.mark.slow), pytest.param(300, marks=pytest.mark.soak)]
)
def test_saturated_cores_replace_nothing(run, seconds):
    cluster = run({"worker": {"replicas": 3, "spares": 1}}, failureTimeout="3s")
    first = cluster.ready()
    spin = f"import time\nend = time.monotonic() + {seconds}\nwhile time.monotonic() < end: pass"
    for spinner in [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(2 * len(os.sched_getaffinity(0)))]:
        spinner.wait()
    last = cluster.ready()
    assert [last[part] for part in ("tasks", "spares", "coordinator")] == [
        first[part] for part in ("tasks", "spares", "coordinator")
    ]
