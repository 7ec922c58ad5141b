"""What a notice and a dead node cost, and that a bad network or a busy machine costs nothing.

tools/on-cluster .venv/bin/python -m benchmarks.spot [notice] [nodes] [noise]
"""

import contextlib
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.baselines import preferring
from benchmarks.figures import Figures
from benchmarks.recovery import set_up_lab
from benchmarks.training import NODE, scene
from tests.support.kube import (
    KubeCluster,
    apply,
    cordoned,
    cut_off,
    get,
    kubectl,
    new_namespace,
    nodes,
    shared_folder,
    tainted,
    with_files,
)
from tests.support.local import find_task
from tests.support.polite import POLITE, Journal

SAMPLES = 5
NOISE_SECONDS, CUT_EVERY_SECONDS = 600, 5
THERE = preferring(NODE)
LOSS = "table ip noise { chain loss { type filter hook prerouting priority 0; numgen random mod 100 < 2 drop; }; }"


@contextlib.contextmanager
def polite() -> Iterator[tuple[str, dict, Journal]]:
    with new_namespace(f"bench-{secrets.token_hex(3)}") as namespace, shared_folder() as folder:
        journal = Journal(folder)
        job = with_files(namespace, {"command": ["python", "/scripts/polite.py"], "env": journal.env}, [POLITE], folder)
        yield namespace, job, journal


def note_stop(figures: Figures, side: str, journal: Journal, starts: int) -> None:
    journal.wait("resumed", starts)
    told, resumed = (journal.entries(what, "worker-0")[-1] for what in ("told", "resumed"))
    figures.add("Notice: seconds down, with a save of 1 s", side, float(resumed.time) - float(told.time))
    figures.add("Notice: steps redone", side, int(told.step) - int(resumed.step))


def notice(figures: Figures) -> None:
    with (
        polite() as (namespace, job, journal),
        KubeCluster(namespace, {"worker": job | {"replicas": 2}}, restartScope="Cluster") as cluster,
    ):
        for sample in range(SAMPLES):
            with tainted(find_task(cluster.ready(), "worker/0")["node"], "karpenter.sh/disrupted:NoSchedule"):
                note_stop(figures, "ours", journal, 2 * sample + 4)
    # Plain pods take no notice, so theirs is the drain that follows it.
    with polite() as (namespace, job, journal):
        variables = job["env"] | {"TF_CONFIG": '{"task": {"type": "worker", "index": 0}}'}
        pod, labels = job["template"]["spec"], {"app": "plain"}
        pod["containers"][0] |= {
            "image": os.environ["IMAGE"],
            "command": job["command"],
            "env": [{"name": name, "value": value} for name, value in variables.items()],
        }
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        apply(
            {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "plain"}, "spec": spec},
            namespace=namespace,
        )
        journal.wait("resumed", 1)
        for sample in range(SAMPLES):
            kubectl("wait", "--for=condition=Ready", "pod/plain-0", namespace=namespace)
            kubectl("delete", "pod", "plain-0", "--wait=false", namespace=namespace)
            note_stop(figures, "baseline", journal, sample + 2)
        kubectl("delete", "statefulset", "plain", namespace=namespace)


def dead_node(figures: Figures, *, with_coordinator: bool) -> None:
    row = f"Node cut off{', with the coordinator' * with_coordinator}: seconds to the next step"
    with scene("mirrored") as (namespace, each, steps):
        each["template"]["spec"]["tolerations"] = THERE["tolerations"]
        spec = {
            "restartScope": "Cluster",
            "nodeTimeout": "2s",
            "coordinator": {"template": {"spec": THERE}} if with_coordinator else None,
        }
        with cordoned(NODE):
            cluster = KubeCluster(
                namespace, {"worker": each | {"replicas": 2, "gracePeriod": "0s"}}, **spec | {"coordinator": None}
            )
            cluster.ready()
        cluster.move("worker/1", NODE)
        cluster.edit(**spec)
        cluster.stored(
            lambda _: (
                [pod["spec"].get("nodeName") == NODE for pod in cluster.pods("coordinator").values()]
                == [with_coordinator]
            )
        )
        with cluster, cordoned(NODE), contextlib.ExitStack() as cut:
            cluster.edit(jobs={"worker": {"spares": 1}})
            cluster.ready()
            steps.await_steady()
            figures.add(row, "ours", steps.time_to_next(lambda: cut.enter_context(cut_off(NODE)))[0])


def noise(figures: Figures) -> None:
    """All three kinds at once, which is harder than each alone."""
    with new_namespace(f"bench-{secrets.token_hex(3)}") as namespace, contextlib.ExitStack() as stack:
        spread = {"template": {"spec": {"tolerations": THERE["tolerations"], "containers": [{"name": "task"}]}}}
        jobs = {"ps": spread | {"replicas": 2}, "worker": spread | {"replicas": 4, "command": ["sleep", "9999"]}}
        cluster = stack.enter_context(KubeCluster(namespace, jobs, nodeTimeout="2s"))
        cluster.ready()
        for number, node in enumerate(nodes()):
            cluster.move(f"worker/{number}", node)
        before = cluster.ready()
        with contextlib.ExitStack() as noisy:
            for _ in range(2 * os.cpu_count()):
                spinner = noisy.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                noisy.callback(spinner.kill)
            subprocess.run(["nft", LOSS], check=True)
            noisy.callback(subprocess.run, ["nft", "delete table ip noise"], check=True)
            end, victims = time.monotonic() + NOISE_SECONDS, nodes()
            while time.monotonic() < end:
                with cut_off(secrets.choice(victims)):
                    time.sleep(0.5)
                time.sleep(CUT_EVERY_SECONDS)
        after = cluster.ready()
        pairs = zip(before["tasks"], after["tasks"], strict=True)
        replaced = sum(old["incarnation"] != new["incarnation"] for old, new in pairs)
        figures.add("Noise: members replaced", "ours", replaced + (before["coordinator"] != after["coordinator"]))
        figures.add("Noise: pauses", "ours", len(get("events", "--field-selector=reason=CutOff", namespace=namespace)))


if __name__ == "__main__":
    results, parts = Figures("spot"), sys.argv[1:] or ["notice", "nodes", "noise"]
    set_up_lab()
    if "notice" in parts:
        notice(results)
    for _ in range(SAMPLES * ("nodes" in parts)):
        dead_node(results, with_coordinator=False)
        dead_node(results, with_coordinator=True)
    if "noise" in parts:
        noise(results)
    results.print()
