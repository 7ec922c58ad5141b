"""Training through killed workers: recovery from memory, beside the default recovery and plain pods.

tools/on-cluster .venv/bin/python -m benchmarks.memory [resnet] [goodput] [SIDE...]
"""

import contextlib
import itertools
import json
import os
import re
import secrets
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.baselines import tf_job
from benchmarks.figures import BUILD, Figures
from tests.support.kube import (
    SYSTEM,
    KubeCluster,
    apply,
    first_process,
    install,
    new_namespace,
    shared_folder,
    with_files,
)
from tests.support.local import find_task
from tests.support.waiting import eventually

WORKLOADS = Path(__file__).with_name("workloads")
# The value of `recoverFrom`, which plain pods lack.
SIDES = {"ours": "Memory", "baseline": "Checkpoint", "plain pods": None}
STEADY_STEPS, KILLS = 20, 2
RUN_SECONDS, EPOCH = 600, 60
# Out of phase, so that a kill comes about half a period after the last save on average.
KILL_AT, SAVE_AT = range(60, RUN_SECONDS, 120), range(90, RUN_SECONDS, 180)

Step = tuple[float, int]


class Job:
    """Two workers of one script, and the steps that worker 0 prints."""

    def __init__(self, namespace: str, folder: Path, cluster: KubeCluster | None) -> None:
        self.folder = folder
        self._cluster = cluster
        self._logs = f"node*/pod-logs/{namespace}_*/task/*.log"
        self._seen: set[Step] = set()

    def steps(self, since: float = 0) -> list[Step]:
        for file in Path(os.environ["KUBELAB_DIR"]).glob(self._logs):
            with contextlib.suppress(OSError):
                self._seen |= {
                    (float(at), int(step)) for step, at in re.findall(r"STEP (\d+) at (\S+)\n", file.read_text())
                }
        return sorted(each for each in self._seen if each[0] > since)

    def await_step(self, number: int, since: float = 0) -> Step:
        return eventually(lambda: next((each for each in self.steps(since) if each[1] >= number), None), 600, pause=1)

    def first_process(self, index: int) -> psutil.Process:
        task = find_task(self._cluster.status(), f"worker/{index}")["pod"] if self._cluster else f"worker-{index}"
        return first_process(task)

    def steps_redone(self) -> int:
        """As status has it."""
        return self._cluster.wait(lambda status: "stepsRedone" in status["failures"][-1])["failures"][-1]["stepsRedone"]

    def kill(self) -> float:
        """Kills worker 1's container, and returns the time."""
        victim = self.first_process(1)
        victim.kill()
        return time.time()


@contextlib.contextmanager
def running(script: str, side: str, keras: str) -> Iterator[Job]:
    with new_namespace(f"bench-{secrets.token_hex(3)}") as namespace, shared_folder() as folder:
        env = {"WORK": str(folder), "TF_CPP_MIN_LOG_LEVEL": "2", "TF_USE_LEGACY_KERAS": str(int(keras == "tf_keras"))}
        job = {"image": os.environ["TENSORFLOW_IMAGE"], "command": ["python", f"/scripts/{script}"], "env": env}
        job = with_files(namespace, job, [WORKLOADS / script], folder)
        if not SIDES[side]:
            apply(*tf_job(namespace, {"worker": 2}, job, {}), namespace=namespace)
            yield Job(namespace, folder, None)
            return
        job |= {"replicas": 2, "spares": 1, "preload": ["tensorflow", keras], "gracePeriod": "0s"}
        with KubeCluster(namespace, {"worker": job}, restartScope="Cluster", recoverFrom=SIDES[side]) as cluster:
            cluster.ready()
            yield Job(namespace, folder, cluster)


def resnet(figures: Figures, side: str) -> None:
    with running("resnet.py", side, "keras") as job:
        job.await_step(STEADY_STEPS + 2)
        for (before, _), (after, _) in itertools.pairwise(job.steps()[1:]):
            figures.add("ResNet-50: seconds a step", side, after - before)
        first = job.first_process(0)
        script = max(each.memory_info().rss for each in (first, *first.children(recursive=True)))
        figures.add("ResNet-50: MiB of the script", side, script / 2**20)
        # A second kill would add the kubelet's back-off.
        for _ in range(KILLS if SIDES[side] else 1):
            killed = job.kill()
            # A step that was under way may still end.
            job.await_step(1, killed + 2)
            last = max(step for at, step in job.steps() if at <= killed + 2)
            # A replay prints the steps that it skips.
            at, step = job.await_step(last + 1 if side == "ours" else 1, killed + 2)
            figures.add("ResNet-50: seconds from a kill to the first step that is computed", side, at - killed)
            figures.add("ResNet-50: steps redone", side, job.steps_redone() if side == "ours" else last + 1 - step)
            job.await_step(step + 1, at)


def goodput(steps: list[Step], kills: list[float], end: float) -> float:
    """The share of the time that went into steps which were kept."""
    highs = list(steps[:1])
    for each in steps:
        if each[1] > highs[-1][1]:
            highs.append(each)
    pairs = [(before, after) for (before, _), (after, _) in itertools.pairwise(highs)]
    usual = statistics.median(after - before for before, after in pairs)
    broken = [after - before for before, after in pairs if any(before - usual < kill < after for kill in kills)]
    lost = sum(max(seconds - usual, 0) for seconds in broken)
    # What was still to be made up for at the end.
    lost += end - highs[-1][0] + (highs[-1][1] - steps[-1][1]) * usual
    return 1 - lost / (end - steps[0][0])


def ten_minutes(figures: Figures, side: str) -> None:
    with running("mwms_fit.py", side, "tf_keras") as job:
        began, kills = job.await_step(1)[0], []
        for seconds in sorted([*KILL_AT, *SAVE_AT, RUN_SECONDS]):
            time.sleep(max(began + seconds - time.time(), 0))
            last = job.steps()[-1][1]
            if seconds in KILL_AT:
                # Plain pods may be backing off, with nothing to kill.
                with contextlib.suppress(StopIteration):
                    kills.append(job.kill())
            elif seconds in SAVE_AT:
                (job.folder / f"save-{(last + EPOCH // 2) // EPOCH}").touch()
        steps, end = job.steps(), time.time()
    figures.add("fit: goodput", side, goodput(steps, kills, end))
    figures.add("fit: steps after ten minutes", side, steps[-1][1])
    trace = {"steps": [(at - began, step) for at, step in steps]}
    (BUILD / f"goodput-{side}.json").write_text(json.dumps(trace))


PARTS = {"resnet": resnet, "goodput": ten_minutes}

if __name__ == "__main__":
    results, parts = Figures("memory"), [each for each in PARTS if each in sys.argv] or PARTS
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM}})
    install()
    for part, side in itertools.product(parts, [each for each in SIDES if each in sys.argv] or SIDES):
        PARTS[part](results, side)
    results.print()
