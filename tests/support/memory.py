"""Runs tests/memory/scripts/parts.py, with faults and without."""

import functools
import json
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.support.local import LocalCluster, find_task
from tests.support.waiting import eventually

PARTS = Path(__file__).parents[1] / "memory/scripts/parts.py"
OLDEST = str(Path(__file__).parents[2] / ".venv-oldest/bin/python")
# A Python, its variables, and what it preloads.
KERASES = {
    "keras 3": (sys.executable, {}, ["tensorflow", "keras"]),
    "tf_keras": (sys.executable, {"TF_USE_LEGACY_KERAS": "1"}, ["tensorflow", "tf_keras"]),
    "tensorflow 2.15": (OLDEST, {}, ["tensorflow", "keras"]),
}
MEMORY = {"restartScope": "Cluster", "recoverFrom": "Memory", "failureTimeout": "3s", "backoffLimit": 20}


class Limit:
    """The step at which the script waits."""

    def __init__(self, folder, step=15):
        self.folder, self.step = folder, 0
        self.add(step)

    def add(self, steps):
        self.step += steps
        (draft := self.folder / "limit.new").write_text(str(self.step))
        draft.replace(self.folder / "limit")

    def lift(self):
        (self.folder / "limit").unlink()


def job(folder, keras="keras 3", **parts):
    python, env, preload = KERASES[keras]
    env = env | {"PARTS": json.dumps(parts), "WORK": str(folder), "TF_CPP_MIN_LOG_LEVEL": "2"}
    return {"replicas": 2, "command": [python, str(PARTS)], "preload": preload, "env": env}


def weights_of(cluster):
    """At the end, which both workers must agree on."""
    (weights,) = {cluster.wait_for_line(rf"worker/{index}\] weights (\w+)", 300)[1] for index in (0, 1)}
    return weights


@functools.cache
def undisturbed(keras="keras 3", **parts):
    """The final weights without faults. Also without hooks, but for the `fit` that works only with them."""
    needs_hooks = keras == "keras 3" and parts.get("loop") == "fit"
    with tempfile.TemporaryDirectory() as folder:
        worker = job(folder, keras, **parts | {"pause": 0})
        with LocalCluster(folder, {"worker": worker}, restartScope="Cluster", trackSteps=needs_hooks) as cluster:
            return weights_of(cluster)


def resumption(cluster, failures):
    """The latest of so many failures, once training has gone on after it."""

    def has_resumed(status):
        return len(status["failures"]) >= failures and "resumedFrom" in status["failures"][-1]

    return cluster.wait(has_resumed, 300)["failures"][-1]


def await_step(cluster, step):
    eventually(
        lambda: any(int(match[1]) >= step for match in cluster.matches(r"worker/0\] step (\d+)")), 300, f"step {step}"
    )


def _place(task):
    return task["pid"] or task["pod"]


def strike(cluster, chance, limit):
    """One fault of a random kind, while the script makes steps. Returns how many failures it makes."""
    await_step(cluster, limit.step)
    earlier = cluster.ready()["failures"]
    limit.add(10)
    task = f"worker/{chance.randrange(2)}"
    time.sleep(chance.random() * 0.15)
    kind = chance.choice(["pod", "program", "frozen", "notice", "replace", "twice"])
    if kind == "replace":
        cluster.replace(task)
    elif kind == "frozen":
        cluster.kill(task, signal.SIGSTOP, "enginePid")
    else:
        old = cluster.kill(
            task, signal.SIGTERM if kind == "notice" else signal.SIGKILL, "enginePid" if kind == "program" else "pid"
        )
    if kind == "twice":
        # During the hand-over, or else during the start or the replay.
        if chance.random() < 0.5:
            cluster.wait(lambda status: _place(find_task(status, task)) not in (None, _place(old)))
        else:
            cluster.recovered(old)
            task = f"worker/{chance.randrange(2)}"
        cluster.kill(task)
    # Not sooner: the script may run up to the limit before a move begins, and then needs room for a new step.
    cluster.wait(lambda status: len(status["failures"]) > len(earlier), 300)
    limit.add(10)
    return 2 if kind == "twice" else 1
