"""Runs benchmarks/workloads/recsys.py."""

import sys
from pathlib import Path

from tests.support.local import find_task
from tests.support.waiting import eventually

RECSYS = Path(__file__).parents[2] / "benchmarks/workloads/recsys.py"
STEP = r"chief/0\] STEP (\d+) auc (\S+) workers (\d+)"


def jobs(folder, ps_engine="command", spares=1, **env):
    env = {"WORK": str(folder), "TF_USE_LEGACY_KERAS": "1", "TF_CPP_MIN_LOG_LEVEL": "2"} | env
    task = {"command": [sys.executable, str(RECSYS)], "preload": ["tensorflow", "tf_keras"], "env": env}
    ps = {"command": task, "numpy": {"fileRoots": [str(folder)]}, "tensorflow": {"engine": "tensorflow"}}[ps_engine]
    return {"chief": task, "ps": ps | {"replicas": 2, "spares": spares}, "worker": task | {"replicas": 2}}


def await_steps(cluster, workers=None):
    """Waits until the script has reported twice more, so that a whole batch of steps is new."""
    before = len(cluster.matches(STEP))
    eventually(
        lambda: len(found := cluster.matches(STEP)) > before + 1 and workers in (None, int(found[-1][3])), 300, "steps"
    )


def finish(cluster, folder):
    """The AUC at the end."""
    (folder / "stop").touch()
    cluster.wait_for_line(r"chief/0\] ALL DONE", 300)
    return float(cluster.matches(STEP)[-1][2])


def assert_one_chief(cluster):
    assert find_task(cluster.status(), "chief/0")["restarts"] == 0
