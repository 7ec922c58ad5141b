"""Seconds from a fault to a client's first op on the slot's successor.

NODES=5 tools/on-cluster .venv/bin/python -m benchmarks.recovery pods backoff nodes operator
.venv/bin/python -m benchmarks.recovery local
"""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.baselines import preferring, stateful_set
from benchmarks.figures import Figures
from eagerfleet.lowlevel.kube import Kube
from tests.support.kube import (
    SYSTEM,
    KubeCluster,
    apply,
    cordoned,
    cut_off,
    first_process,
    get,
    install,
    kubectl,
    leader,
    new_namespace,
    nodes,
)
from tests.support.local import LocalCluster, find_task
from tests.support.waiting import eventually

SAMPLES, SLOW_SAMPLES = 10, 3
CLIENT = Path(__file__).with_name("recovery_client.py").read_text()
VICTIMS = ("node3", "node4", "node5")

Timer = Callable[[Callable[[], object]], float]


@contextlib.contextmanager
def timing(command: list[str], env: dict[str, str] | None = None) -> Iterator[Timer]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as client:

        def measure(fault: Callable[[], object]) -> float:
            print(file=client.stdin, flush=True)
            assert client.stdout.readline() == "armed\n"
            began = time.time()
            fault()
            return float(client.stdout.readline()) - began

        try:
            yield measure
        finally:
            client.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                client.wait(5)
            client.kill()


class Lab:
    def __init__(self, namespace: str, figures: Figures) -> None:
        self.namespace, self.figures = namespace, figures
        self.core = Kube("", namespace, None).core
        container = {"name": "client", "image": os.environ["IMAGE"], "command": ["sleep", "7200"]}
        apply(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "client"}, "spec": {"containers": [container]}},
            namespace=namespace,
        )
        kubectl("wait", "--for=condition=Ready", "pod/client", "--timeout=120s", namespace=namespace)

    def _client(self, *arguments: str, env: tuple[str, ...] = ()) -> contextlib.AbstractContextManager[Timer]:
        return timing(
            [
                "kubectl",
                "-n",
                self.namespace,
                "exec",
                "-i",
                "client",
                "--",
                "env",
                *env,
                "python",
                "-c",
                CLIENT,
                *arguments,
            ]
        )

    @contextlib.contextmanager
    def ours(self, victim: dict, **spec: object) -> Iterator[tuple[KubeCluster, Timer]]:
        name = f"c{secrets.token_hex(3)}"
        with KubeCluster(self.namespace, {"victim": victim, "worker": {"replicas": 2}}, name, **spec) as cluster:
            cluster.ready()
            env = (f"EAGERFLEET_ADDRESS={name}-coordinator:7470", f"EAGERFLEET_TOKEN={cluster.endpoint.token}")
            with self._client(env=env) as measure:
                yield cluster, measure
            cluster.kubectl("delete", "efc", name)

    @contextlib.contextmanager
    def baseline(self, placement: dict | None = None) -> Iterator[tuple[str, Timer]]:
        name = f"s{secrets.token_hex(3)}"
        apply(*stateful_set(name, placement or {}), namespace=self.namespace)
        kubectl("rollout", "status", f"statefulset/{name}", "--timeout=120s", namespace=self.namespace)
        with self._client(f"{name}-0.{name}") as measure:
            yield f"{name}-0", measure
        kubectl("delete", f"statefulset/{name}", "--wait=false", namespace=self.namespace)

    def fault(self, kind: str, pod: str) -> Callable[[], object]:
        """Everything that takes time is done beforehand."""
        if kind == "deleted":
            return lambda: self.core.delete_namespaced_pod(pod, self.namespace)
        first = first_process(pod)
        return first.kill if kind == "killed" else eventually(first.children)[0].kill

    def lose_pods(self) -> None:
        for spares, suffix in ((1, "spare ready"), (0, "no spare")):
            with self.ours({"spares": spares}) as (cluster, measure):
                for kind in SAMPLES * ("deleted", "killed"):
                    pod = find_task(cluster.ready(), "victim/0")["pod"]
                    eventually(lambda: len(cluster.pods()) == 4 + spares, pause=0.2)  # noqa: B023
                    self.figures.add(f"Pod {kind}, {suffix}", "ours", measure(self.fault(kind, pod)))
        # Each deletion makes a new pod, so each kill is its first, without back-off.
        with self.baseline() as (pod, measure):
            for kind in SAMPLES * ("killed", "deleted"):
                kubectl("wait", "--for=condition=Ready", f"pod/{pod}", namespace=self.namespace)
                seconds = measure(self.fault(kind, pod))
                for suffix in ("spare ready", "no spare"):
                    self.figures.add(f"Pod {kind}, {suffix}", "baseline", seconds)

    def crash_ours(self) -> None:
        for _ in range(SAMPLES):
            with self.ours({}) as (cluster, measure):
                pod = find_task(cluster.status(), "victim/0")["pod"]
                self.figures.add(
                    "Fifth crash in a row", "ours", [measure(self.fault("crashed", pod)) for _ in range(5)][-1]
                )

    def crash_baseline(self) -> None:
        with self.baseline() as (pod, measure):
            self.figures.add(
                "Fifth crash in a row", "baseline", [measure(self.fault("crashed", pod)) for _ in range(5)][-1]
            )

    def cut_ours(self, node: str, *, with_coordinator: bool) -> None:
        row = "Coordinator's node cut off, no spare" if with_coordinator else "Node cut off, spare ready"
        there = {"template": {"spec": preferring(node)}}
        for _ in range(SAMPLES):
            with (
                self.ours(there, **({"coordinator": there} if with_coordinator else {})) as (cluster, measure),
                contextlib.ExitStack() as cut,
            ):
                if not with_coordinator:
                    with cordoned(node):
                        cluster.edit(jobs={"victim": {"spares": 1}})
                        cluster.ready()
                status = cluster.status()
                assert find_task(status, "victim/0")["node"] == node
                assert (status["coordinator"]["node"] == node) == with_coordinator
                self.figures.add(row, "ours", measure(lambda: cut.enter_context(cut_off(node))))

    def cut_baseline(self, node: str) -> None:
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(SLOW_SAMPLES) as pool:
            sets = [stack.enter_context(self.baseline(preferring(node))) for _ in range(SLOW_SAMPLES)]
            assert all(get("pod", pod, namespace=self.namespace)["spec"]["nodeName"] == node for pod, _ in sets)
            all_armed = threading.Barrier(SLOW_SAMPLES, lambda: stack.enter_context(cut_off(node)))
            for seconds in pool.map(lambda each: each[1](all_armed.wait), sets):
                self.figures.add("Node cut off, spare ready", "baseline", seconds)


def together(*works: Callable[[], None]) -> None:
    """For what spends nearly all its time waiting."""
    with ThreadPoolExecutor(len(works)) as pool:
        for future in [pool.submit(work) for work in works]:
            future.result()


def hang_the_operator(figures: Figures) -> None:
    """Until a standby holds the Lease. There is no baseline."""
    install("replicas=2")
    for _ in range(SLOW_SAMPLES):
        old = leader()
        process, began = first_process(old), time.monotonic()
        process.suspend()
        try:
            eventually(lambda: leader() != old, pause=0.2)  # noqa: B023
            figures.add("Operator hangs", "ours", time.monotonic() - began)
        finally:
            process.resume()


def set_up_lab() -> None:
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM}})
    install()
    for node in set(VICTIMS) & set(nodes()):
        kubectl("taint", "--overwrite", "node", node, f"victim={node}:NoSchedule")


def on_kubernetes(figures: Figures, parts: list[str]) -> None:
    set_up_lab()
    with new_namespace(f"bench-{secrets.token_hex(3)}") as namespace:
        lab = Lab(namespace, figures)
        if "pods" in parts:
            lab.lose_pods()
            lab.crash_ours()
        if "backoff" in parts:
            together(*SLOW_SAMPLES * [lab.crash_baseline])
        if "operator" in parts:
            hang_the_operator(figures)
        if "nodes" in parts:
            together(
                lambda: lab.cut_ours("node3", with_coordinator=False),
                lambda: lab.cut_ours("node4", with_coordinator=True),
                lambda: lab.cut_baseline("node5"),
            )


def locally(figures: Figures) -> None:
    for spares, side in ((1, "ours"), (0, "baseline")):
        with (
            tempfile.TemporaryDirectory() as folder,
            LocalCluster(folder, {"victim": {"spares": spares}, "worker": {"replicas": 2}}) as cluster,
        ):
            cluster.ready()
            with timing([sys.executable, "-c", CLIENT], os.environ | cluster.env) as measure:
                for _ in range(SAMPLES):
                    agent = psutil.Process(find_task(cluster.ready(), "victim/0")["pid"])
                    figures.add("Local task killed, with a spare and without", side, measure(agent.kill))


if __name__ == "__main__":
    results = Figures("recovery")
    if {"pods", "backoff", "nodes", "operator"} & set(sys.argv):
        on_kubernetes(results, sys.argv)
    if "local" in sys.argv:
        locally(results)
    results.print()
