"""The two stock training scripts, and the faults that they must survive on either backend."""

import time
from pathlib import Path

from tests.support.local import find_task
from tests.support.waiting import eventually

SCRIPTS = Path(__file__).parents[1] / "conformance"
# Runs a script unmodified, with STEPS from a file: no run ends before all its faults have struck.
LAUNCHER = """
import os, runpy, sys
os.environ["STEPS"] = open(os.environ["CHECKPOINT_DIR"] + "/steps").read()
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def job(python, script, folder, **more):
    (folder / "steps").write_text("10000000")
    # Neither script saves on SIGTERM, and the mirrored one ignores it, so a long grace period would only be a wait.
    env = {"CHECKPOINT_DIR": str(folder), "TF_CPP_MIN_LOG_LEVEL": "2"}
    return {
        "command": [str(python), "-c", LAUNCHER, str(script)],
        "env": env,
        "preload": ["tensorflow"],
        "gracePeriod": "1s",
        **more,
    }


def await_steps(cluster, workers, at_least=0):
    """Waits until each of the first so many workers has made a step from now on."""
    since = time.time()

    def stepping():
        steps = cluster.matches(r"step (\d+) task worker-(\d+) time (\d+\.\d{3})")
        return {int(match[2]) for match in steps if float(match[3]) > since and int(match[1]) >= at_least}

    eventually(lambda: stepping() >= set(range(workers)), 240, f"steps of {workers} workers", pause=0.1)


def survive(cluster, task, workers, process="pid"):
    before = cluster.status()
    after = cluster.recovered(cluster.kill(task, process=process), timeout=240)
    await_steps(cluster, workers)
    return {
        f"{each['job']}/{each['index']}"
        for each in after["tasks"]
        if each["incarnation"] != find_task(before, f"{each['job']}/{each['index']}")["incarnation"]
    }


def finish_at_size(cluster, folder, workers):
    """The resize restarts whoever counts steps, and this time they have an end."""
    last = max(int(match[1]) for match in cluster.matches(r"step (\d+) task"))
    (folder / "steps").write_text(str(last + 300))
    cluster.scale("worker", workers)
    assert float(cluster.wait_for_line(r"done steps \d+ error (\S+)", timeout=300)[1]) < 0.01
    assert cluster.matches(rf"task worker-{workers - 1} ")
