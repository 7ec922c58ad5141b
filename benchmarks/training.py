"""Seconds from a fault to worker 1's next training step, beside the plain pods that a TFJob makes.

tools/on-cluster .venv/bin/python -m benchmarks.training [ps] [mirrored]
"""

import contextlib
import itertools
import os
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.baselines import preferring, tf_job
from benchmarks.figures import Figures
from benchmarks.recovery import set_up_lab
from tests.support.kube import (
    KubeCluster,
    apply,
    cordoned,
    cut_off,
    first_process,
    kubectl,
    new_namespace,
    nodes,
    with_files,
)
from tests.support.local import find_task
from tests.support.training import SCRIPTS, job
from tests.support.waiting import eventually

SAMPLES, SLOW_SAMPLES = 5, 2
STALL_SECONDS = 60
STEADY_STEPS = 400
NODE = "node3"
SIZES = {"ps": {"chief": 1, "ps": 1, "worker": 2}, "mirrored": {"worker": 2}}
SCRIPT = {"ps": "train_ps.py", "mirrored": "train_mwms.py"}


class Steps:
    """Read from the lab's log files, which costs the measured processes nothing."""

    def __init__(self, namespace: str) -> None:
        self._pattern = f"node*/pod-logs/{namespace}_*/task/*.log"
        self._seen: set[tuple[int, float]] = set()

    def of(self, worker: int, since: float = 0) -> list[float]:
        for file in Path(os.environ["KUBELAB_DIR"]).glob(self._pattern):
            with contextlib.suppress(OSError):
                self._seen |= {
                    (int(index), float(at)) for index, at in re.findall(r"worker-(\d+) time (\S+)\n", file.read_text())
                }
        return sorted(at for index, at in self._seen if index == worker and at > since)

    def await_steady(self, count: int = 50) -> list[float]:
        since = time.time()
        return eventually(lambda: len(times := self.of(1, since)) >= count and times, 300, pause=1)

    def time_to_next(self, fault: Callable[[], object]) -> tuple[float, float]:
        """Until worker 1 steps again, and worker 0's longest pause meanwhile."""
        began = time.time()
        fault()
        # A step that was under way may still end.
        while not (after := self.of(1, began + 0.05)) and time.time() < began + STALL_SECONDS:
            time.sleep(0.5)
        end = after[0] if after else began + STALL_SECONDS
        other = [began, *(at for at in self.of(0, began) if at < end), end]
        return end - began, max(later - earlier for earlier, later in itertools.pairwise(other))


@contextlib.contextmanager
def scene(kind: str) -> Iterator[tuple[str, dict, Steps]]:
    with (
        new_namespace(f"bench-{secrets.token_hex(3)}") as namespace,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        each = job("python", f"/scripts/{SCRIPT[kind]}", Path(folder), image=os.environ["TENSORFLOW_IMAGE"])
        yield namespace, with_files(namespace, each, [SCRIPTS / SCRIPT[kind]], folder), Steps(namespace)


def note_steady(figures: Figures, kind: str, side: str, steps: Steps) -> None:
    times = steps.await_steady(STEADY_STEPS)[-STEADY_STEPS:]
    figures.add(
        f"{kind}: milliseconds a step, no fault",
        side,
        1000 * (times[-1] - times[0]) / (len(times) - 1),
    )


def note_kill(figures: Figures, kind: str, side: str, steps: Steps, fault: Callable[[], object]) -> None:
    seconds, pause = steps.time_to_next(fault)
    figures.add(f"{kind}: worker killed", side, seconds)
    if kind == "ps":
        figures.add("ps: the other worker's longest pause", side, pause)


def note_cut(figures: Figures, kind: str, side: str, steps: Steps) -> None:
    steps.await_steady()
    with contextlib.ExitStack() as cut:
        figures.add(f"{kind}: node cut off", side, steps.time_to_next(lambda: cut.enter_context(cut_off(NODE)))[0])


def ours(figures: Figures, kind: str, *, with_kills: bool) -> None:
    with scene(kind) as (namespace, each, steps):
        each["template"]["spec"]["tolerations"] = preferring(NODE)["tolerations"]
        jobs = {name: each | {"replicas": size} for name, size in SIZES[kind].items()}
        with cordoned(NODE):
            cluster = KubeCluster(namespace, jobs, restartScope="Task" if kind == "ps" else "Cluster")
            cluster.ready()
        with cluster:
            cluster.move("worker/1", NODE)
            with cordoned(NODE):
                cluster.edit(jobs={"worker": {"spares": 1}})
                cluster.ready()
            note_steady(figures, kind, "ours", steps)
            note_cut(figures, kind, "ours", steps)
            for _ in range(SAMPLES * with_kills):
                agent = first_process(find_task(cluster.ready(), "worker/1")["pod"])
                steps.await_steady()
                note_kill(
                    figures, kind, "ours", steps, agent.kill if kind == "ps" else agent.children()[0].children()[0].kill
                )


def baseline(figures: Figures, kind: str, *, with_cut: bool) -> None:
    """New pods each time, so that the kubelet's back-off never counts against it."""
    with scene(kind) as (namespace, each, steps):
        objects = tf_job(namespace, SIZES[kind], each, preferring(NODE))
        apply(*objects, namespace=namespace)
        note_steady(figures, kind, "baseline", steps)

        def lose_pod(process: Callable[[], object]) -> None:
            process()
            kubectl("delete", "pod", "worker-1", "--force", namespace=namespace)
            apply(*objects, namespace=namespace)

        process = first_process("worker-1")
        note_kill(figures, kind, "baseline", steps, (lambda: lose_pod(process.kill)) if kind == "ps" else process.kill)
        if with_cut:
            note_cut(figures, kind, "baseline", steps)


if __name__ == "__main__":
    results = Figures("training")
    set_up_lab()
    for strategy in sys.argv[1:] or SIZES:
        for sample in range(SLOW_SAMPLES):
            kubectl("wait", "--for=condition=Ready", "nodes", *nodes(), "--timeout=120s")
            ours(results, strategy, with_kills=not sample)
            baseline(results, strategy, with_cut=sample == SLOW_SAMPLES - 1)
    results.print()
