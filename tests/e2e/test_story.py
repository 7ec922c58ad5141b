"""The main job on real kubelets, in a namespace that enforces the `restricted` level."""

import base64
import contextlib
import json
import os
import subprocess
import urllib.request
from pathlib import Path

import pytest

import eagerfleet as ef
from eagerfleet_operator.kube.objects.pod_building import RESTRICTED
from tests.support.kube import PATIENCE, ROOT, SYSTEM, KubeCluster, apply, get, install, kubectl
from tests.support.local import find_task
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("namespace", ["restricted"], indirect=True)
KINDS = "pods,secrets,configmaps,services,endpointslices,poddisruptionbudgets,networkpolicies"


@contextlib.contextmanager
def client_pod(namespace):
    env = [
        {"name": "EAGERFLEET_ADDRESS", "value": "demo-coordinator:7470"},
        {"name": "EAGERFLEET_TOKEN", "valueFrom": {"secretKeyRef": {"name": "demo-token", "key": "token"}}},
    ]
    container = {
        "name": "client",
        "image": os.environ["IMAGE"],
        "command": ["sleep", "3600"],
        "env": env,
        "securityContext": RESTRICTED,
    }
    metadata = {"name": "client", "labels": {"eagerfleet.dev/client": "demo"}}
    apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}},
        namespace=namespace,
    )
    kubectl("wait", "--for=condition=Ready", "pod/client", f"--timeout={PATIENCE}s", namespace=namespace)
    command = [
        "kubectl",
        "-n",
        namespace,
        "exec",
        "-i",
        "client",
        "--",
        "python",
        "-c",
        Path(__file__).with_name("client.py").read_text(),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def compute(status, index):
            print(status["epoch"], index, file=process.stdin, flush=True)
            return int(process.stdout.readline())

        try:
            yield compute
        finally:
            process.kill()


def pods_of(status):
    return {task["index"]: task["pod"] for task in status["tasks"]}


@pytest.fixture
def demo(namespace):
    """The example Cluster, applied as in the README, and a function that computes on it from a client's pod."""
    kubectl("apply", "-f", ROOT / "examples/cluster.yaml", namespace=namespace)
    kubectl("wait", "--for=condition=Ready", "efc/demo", f"--timeout={PATIENCE}s", namespace=namespace)
    with KubeCluster(namespace, name="demo") as cluster, client_pod(namespace) as compute:
        assert compute(cluster.ready(), 1) == 4
        yield cluster, compute


def test_the_example_becomes_ready(demo):
    assert demo[0].kubectl("get", "efc").stdout.splitlines()[1].split()[:3] == ["demo", "Ready", "3/3"]


def test_the_spare_takes_the_place_of_a_deleted_pod(demo):
    cluster, compute = demo
    first = cluster.ready()
    old = find_task(first, "worker/1")
    cluster.kubectl("delete", "pod", old["pod"])
    second = cluster.recovered(old)
    assert second["epoch"] > first["epoch"]
    assert pods_of(second) == pods_of(first) | {1: first["spares"][0]["pod"]}
    new = find_task(second, "worker/1")
    assert new["address"] != old["address"]
    assert new["address"] in cluster.cli("serverdef", "--task", "worker/2")
    assert cluster.pods("task")[new["pod"]]["metadata"]["labels"]["eagerfleet.dev/index"] == "1"
    assert compute(second, 1) == 9
    assert "deleted" in cluster.event("Deleted")
    assert " s after" in cluster.event("Recovered")


def test_scaling_up_and_down_keeps_the_other_pods(demo):
    cluster, compute = demo
    first = cluster.ready()
    for size, expected in ((5, 9), (2, 16)):
        cluster.kubectl("scale", "efc/demo", f"--replicas={size}")
        status = cluster.ready()
        assert len(status["tasks"]) == size
        assert all(pods_of(first).get(index, pod) == pod for index, pod in pods_of(status).items())
        assert compute(status, size - 1) == expected


def test_helm_upgrade_updates_the_crd_and_the_operator_and_restarts_no_task(demo):
    cluster, compute = demo
    status, change = cluster.ready(), '[{"op": "remove", "path": "/spec/names/shortNames"}]'
    cluster.kubectl("patch", "crd", "clusters.eagerfleet.dev", "--type=json", "-p", change)
    # Also under another name for the image, which existing Clusters must not follow.
    install("logFormat=json", f"image.repository={long_name()}")
    try:
        assert get("crd", "clusters.eagerfleet.dev")["spec"]["names"]["shortNames"] == ["efc"]
        upgraded = cluster.ready()
        assert all(upgraded[part] == status[part] for part in ("tasks", "spares", "coordinator"))
        cluster.cli("replace", "worker/1")
        assert compute(cluster.recovered(find_task(upgraded, "worker/1")), 1) == 9
        logs = kubectl("logs", "-l", "app.kubernetes.io/name=eagerfleet", "--tail=1", namespace=SYSTEM).stdout
        assert any("message" in json.loads(line) for line in logs.splitlines() if line.startswith("{"))
        for pod in cluster.pods().values():
            assert all(each["restartCount"] == 0 for each in pod["status"].get("containerStatuses", ()))
            assert pod["spec"]["containers"][0]["image"] == os.environ["IMAGE"]
            assert not pod["spec"].get("volumes")
    finally:
        install()


def test_without_the_operator_tasks_run_on_and_deleting_the_cluster_leaves_nothing(demo, namespace):
    cluster, _ = demo
    subprocess.run(["helm", "uninstall", "eagerfleet", "-n", SYSTEM], check=True)
    try:
        eventually(lambda: not get("pods", namespace=SYSTEM), PATIENCE, pause=0.5)
        assert len(cluster.pods("task")) == 3
        cluster.kubectl("delete", "efc", "demo", "--timeout=60s")
        left = {"client", "kube-root-ca.crt"}
        eventually(
            lambda: {each["metadata"]["name"] for each in get(KINDS, namespace=namespace)} <= left, PATIENCE, pause=0.5
        )
    finally:
        install()


def long_name():
    repository = os.environ["IMAGE"].rpartition(":")[0]
    return repository if "/" in repository else f"docker.io/library/{repository}"


def test_a_cluster_is_easy_to_reach_and_see_into_from_outside(namespace):
    with KubeCluster(namespace, {"worker": {"replicas": 2}}) as cluster:
        status = cluster.ready()
        with ef.connect("test", namespace=namespace) as context:
            a = context.constant([[2.0]], device="/job:worker/task:0")
            with context.device("/job:worker/task:1"):
                assert (a @ a).numpy() == [[4.0]]
        shown = json.loads(cluster.cli("status", "-o", "json"))
        assert [(task["pod"], task["pid"]) for task in shown["tasks"]] == [
            (task["pod"], None) for task in status["tasks"]
        ]
        assert {each["type"]: each["status"] for each in shown["conditions"]}.items() >= {
            "Ready": "True",
            "Failed": "False",
        }.items()
        logs = cluster.cli("logs")
        assert all(f"[worker/{index}] " in logs for index in range(2))
        token = base64.b64decode(get("secret", "test-token", namespace=namespace)["data"]["token"]).decode()
        assert token not in logs + json.dumps(get("efc,pods,events,configmaps", namespace=namespace))

        def metrics(address):
            with contextlib.suppress(OSError):
                route = cluster.endpoint.route(f"{address}:7472")
                return urllib.request.urlopen(f"http://{route}/metrics", timeout=30).read().decode()
            return ""

        pods = cluster.pods()
        task, coordinator = (
            pods[each["pod"]]["status"]["podIP"] for each in (status["tasks"][1], status["coordinator"])
        )
        assert "eagerfleet_engine_" in eventually(
            lambda: "eagerfleet_agent_engine_up 1.0" in (text := metrics(task)) and text
        )
        assert 'eagerfleet_coordinator_members{contact="heard"} 2.0' in metrics(coordinator)

        cluster.cli("scale", "worker=1")
        assert len(cluster.ready()["tasks"]) == 1
        target = {"apiVersion": "eagerfleet.dev/v1", "kind": "Cluster", "name": "test"}
        scaler = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 3}
        apply(
            {
                "apiVersion": "autoscaling/v2",
                "kind": "HorizontalPodAutoscaler",
                "metadata": {"name": "test"},
                "spec": scaler,
            },
            namespace=namespace,
        )
        selector = cluster.stored(lambda status: status["ready"] == "2/2")["selector"]
        eventually(lambda: len(get("pods", "-l", selector, namespace=namespace)) == 2)
        cluster.kubectl("delete", "efc", "test")
        eventually(lambda: not cluster.pods(), PATIENCE, pause=0.5)
