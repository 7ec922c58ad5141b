"""Lost nodes, drains, and the loss of the operator and the API server, on real kubelets."""

import signal
import time

import psutil
import pytest

import eagerfleet as ef
from tests.support.kube import (
    PATIENCE,
    SYSTEM,
    KubeCluster,
    cordoned,
    cut_off,
    first_process,
    install,
    kubectl,
    leader,
)
from tests.support.local import find_task, is_alive, is_ready
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("lab")
TIMEOUT = "4s"


def changed(before, after):
    return [
        new["index"]
        for old, new in zip(before["tasks"], after["tasks"], strict=True)
        if old["incarnation"] != new["incarnation"]
    ]


def started_off_node3(namespace, jobs, **spec):
    with cordoned("node3"):
        cluster = KubeCluster(namespace, jobs, failureTimeout=TIMEOUT, backoffLimit=0, **spec)
        cluster.ready()
    return cluster


def test_a_task_on_a_lost_node_is_replaced_elsewhere_and_fenced_when_the_node_comes_back(namespace):
    with started_off_node3(namespace, {"worker": {"replicas": 3}}) as cluster:
        cluster.move("worker/1", "node3")
        before = cluster.ready()
        old = find_task(before, "worker/1")
        agent = first_process(old["pod"])
        with cut_off("node3"):
            after = cluster.recovered(old)
            assert (changed(before, after), after["failures"][-1]["reason"]) == ([1], "NodeLost")
            assert "node3" in str(cluster.pods()[find_task(after, "worker/1")["pod"]]["spec"]["affinity"])
            eventually(lambda: old["pod"] not in cluster.pods())
            assert is_alive(agent)
        eventually(lambda: not is_alive(agent), PATIENCE)
        assert cluster.ready()["tasks"] == after["tasks"]


def test_the_coordinators_node_is_lost_with_a_task_on_it(namespace):
    with started_off_node3(namespace, {"worker": {"replicas": 3}}) as cluster:
        cluster.move("worker/1", "node3")
        with cordoned("node1", "node2"):
            cluster.kubectl("delete", "pod", cluster.status()["coordinator"]["pod"])
            before = cluster.wait(lambda status: is_ready(status) and status["coordinator"]["node"] == "node3")
        with cut_off("node3"):
            cluster.stored(lambda status: status["failures"] and status["failures"][-1]["reason"] == "NodeLost")
            after = cluster.recovered(find_task(before, "worker/1"))
            assert changed(before, after) == [1]
            assert after["coordinator"]["node"] != "node3"


def test_a_drain_finishes_one_task_at_a_time_and_keeps_variables_that_have_copies(namespace):
    with cordoned("node1", "node2"):
        cluster = KubeCluster(namespace, {"worker": {"replicas": 2}}, backoffLimit=0)
        cluster.ready()
    with cluster, ef.connect("test", namespace=namespace) as context:
        kept = context.variable(7, name="kept", device="/job:worker/task:0", copies=2)
        cluster.kubectl("wait", "--for=condition=Ready", "pods", "--all", f"--timeout={PATIENCE}s")
        try:
            kubectl("drain", "node3", "--pod-selector=eagerfleet.dev/cluster=test", f"--timeout={PATIENCE}s")
        finally:
            kubectl("uncordon", "node3")
        status = cluster.ready()
        assert "node3" not in {task["node"] for task in status["tasks"]}
        cluster.stored(lambda status: [failure["reason"] for failure in status["failures"]] == ["Evicted", "Evicted"])
        assert kept.numpy() == 7


def test_a_pod_that_cannot_go_does_not_hold_its_slot(namespace):
    with KubeCluster(namespace, {"worker": {}}, backoffLimit=0) as cluster:
        old = find_task(cluster.ready(), "worker/0")
        cluster.kubectl("patch", "pod", old["pod"], "-p", '{"metadata": {"finalizers": ["example.com/stuck"]}}')
        try:
            status = cluster.recovered(cluster.kill("worker/0"))
            assert old["pod"] in cluster.pods()
            assert "SIGKILL" in cluster.event("Killed")
            assert status["tasks"][0]["pod"] != old["pod"]
        finally:
            cluster.kubectl("patch", "pod", old["pod"], "--type=merge", "-p", '{"metadata": {"finalizers": null}}')


def test_running_out_of_memory_is_named_and_counted(namespace):
    job = {"command": ["python", "-c", "print('eating'); b'x' * 2**30"], "resources": {"limits": {"memory": "200Mi"}}}
    with KubeCluster(namespace, {"worker": job}, backoffLimit=1) as cluster:
        status = cluster.stored(lambda status: status["phase"] == "Failed")
        assert [(each["reason"], each["lastLines"]) for each in status["failures"]] == 2 * [("OOMKilled", "eating")]
        assert "eating" in cluster.cli("logs")


def test_an_outage_of_the_api_server_restarts_nothing_healthy_and_repairs_resume(namespace):
    with KubeCluster(namespace, {"worker": {"replicas": 3}}, failureTimeout=TIMEOUT) as cluster:
        before = cluster.ready()
        victim, operator = first_process(find_task(before, "worker/1")["pod"]), first_process(leader())
        (server,) = (process for process in psutil.process_iter(["name"]) if process.info["name"] == "kube-apiserver")
        server.suspend()
        try:
            victim.kill()
            time.sleep(14)  # the length of the outage: more than the Lease, and three failure timeouts
        finally:
            server.resume()
        after = cluster.recovered(find_task(before, "worker/1"))
        assert (changed(before, after), after["coordinator"]) == ([1], before["coordinator"])
        assert after["epoch"] > before["epoch"]
        assert is_alive(operator)


def test_a_standby_operator_takes_over_from_one_that_hangs_and_the_old_one_does_no_harm(namespace):
    install("replicas=2")
    try:
        with KubeCluster(namespace, {"worker": {"replicas": 2}}, failureTimeout=TIMEOUT) as cluster:
            before, old = cluster.ready(), leader()
            process = first_process(old)
            process.suspend()
            try:
                first_process(find_task(before, "worker/1")["pod"]).kill()
                eventually(lambda: leader() != old, PATIENCE, pause=0.3)
                after = cluster.recovered(find_task(before, "worker/1"))
            finally:
                process.resume()
            eventually(lambda: "lost the Lease" in kubectl("logs", old, namespace=SYSTEM).stdout, pause=0.3)
            assert (changed(before, after), cluster.ready()["tasks"]) == ([1], after["tasks"])

            first_process(leader()).send_signal(signal.SIGKILL)
            cluster.kubectl("scale", "efc/test", "--replicas=3")
            grown = cluster.ready()
            assert [task["incarnation"] for task in grown["tasks"][:2]] == [
                task["incarnation"] for task in after["tasks"]
            ]
            assert grown["epoch"] > after["epoch"]
    finally:
        install()
