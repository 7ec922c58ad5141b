"""From the last release to this one, as the changelog describes it."""

import json
import os

import pytest

from tests.support.kube import PATIENCE, SYSTEM, KubeCluster, get, install, kubectl
from tests.support.local import find_task
from tests.support.waiting import eventually

JOBS = {"ps": {"spares": 1}, "worker": {"replicas": 2, "command": ["sleep", "9999"]}}


def running(cluster):
    """Each pod's container, which a restart or a replacement would change."""
    return {name: pod["status"]["containerStatuses"][0]["state"] for name, pod in cluster.pods().items()}


def truths(status):
    return {each["type"]: each["status"] for each in status["conditions"]}


def operator_metrics():
    (pod,) = (each for each in get("pods", namespace=SYSTEM) if "deletionTimestamp" not in each["metadata"])
    path = f"/api/v1/namespaces/{SYSTEM}/pods/{pod['metadata']['name']}:8080/proxy/metrics"
    return kubectl("get", "--raw", path).stdout


@pytest.fixture
def last_release():
    install(image=os.environ["RELEASE_IMAGE"], chart=f"{os.environ['RELEASE_TREE']}/charts/eagerfleet")
    yield
    install()


def test_a_cluster_runs_on_untouched_and_is_looked_after_again_once_it_was_suspended(namespace, last_release):
    with KubeCluster(namespace, JOBS) as cluster:
        old = cluster.stored(lambda status: status["phase"] == "Ready" and status["jobs"]["ps"]["sparesReady"])
        cluster.kubectl("wait", "--for=condition=Ready", "pods", "--all", f"--timeout={PATIENCE}s")
        before, record = running(cluster), get("configmap", "test-membership", namespace=namespace)["binaryData"]
        logs = cluster.cli("logs", "--task", "worker/0")

        install()
        status = cluster.stored(lambda status: status["reason"] == "UpgradeNeeded")
        assert (status["phase"], status["epoch"]) == ("Unknown", old["epoch"])
        assert (truths(status)["UpgradeNeeded"], truths(status)["Ready"]) == ("True", "Unknown")
        assert "neither see nor repair" in cluster.event("UpgradeNeeded")
        assert f'eagerfleet_cluster_upgrade_needed{{cluster="test",namespace="{namespace}"}} 1.0' in operator_metrics()
        assert "spec.suspend" in cluster.cli("explain")
        assert {task["state"] for task in json.loads(cluster.cli("status", "-o", "json"))["tasks"]} == {"Unknown"}
        assert (running(cluster), cluster.cli("logs", "--task", "worker/0")) == (before, logs)
        assert get("configmap", "test-membership", namespace=namespace)["binaryData"] == record

        cluster.edit(suspend=True)
        cluster.stored(lambda status: status["phase"] == "Suspended")
        cluster.edit(suspend=False)
        upgraded = cluster.ready()
        assert (truths(upgraded)["UpgradeNeeded"], upgraded["epoch"] > old["epoch"]) == ("False", True)
        eventually(lambda: not cluster.pods().keys() & before.keys(), PATIENCE)
        assert {pod["spec"]["containers"][0]["image"] for pod in cluster.pods().values()} == {os.environ["IMAGE"]}

        for name in ("ps/0", "worker/1"):
            lost = find_task(cluster.ready(), name)
            cluster.kubectl("delete", "pod", lost["pod"], "--wait=false")
            assert find_task(cluster.recovered(lost), name)["pod"] != lost["pod"]
        cluster.kubectl("scale", "efc/test", "--replicas=3")
        assert cluster.ready()["ready"] == "4/4"
