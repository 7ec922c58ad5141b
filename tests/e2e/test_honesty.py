"""What status and the command line say when something between them and the tasks is broken."""

import json
import os
import subprocess

import pytest

from tests.support.kube import PATIENCE, SYSTEM, KubeCluster, apply, cordoned, first_process, get, kubectl, leader
from tests.support.local import EAGERFLEET
from tests.support.waiting import eventually

COUNTER = "import itertools, time\nfor n in itertools.count(): print('count', n); time.sleep(0.05)"


def test_with_no_operator_a_stored_ready_is_not_believed(namespace):
    with KubeCluster(namespace, {"worker": {}}) as cluster:
        cluster.ready()
        kubectl("scale", "deployment/eagerfleet", "--replicas=0", namespace=SYSTEM)
        try:
            eventually(lambda: not get("pods", namespace=SYSTEM), PATIENCE, pause=0.3)

            def reason():
                status = json.loads(cluster.cli("status", "-o", "json"))
                assert status["phase"] == "Unknown"
                return status["reason"]

            # On a busy machine the coordinator's answer can come too late, which gives a vaguer reason.
            eventually(lambda: reason() == "OperatorUnavailable")
            eventually(lambda: "Check the operator's pods" in cluster.cli("explain"))
        finally:
            kubectl("scale", "deployment/eagerfleet", "--replicas=1", namespace=SYSTEM)
        assert cluster.ready()["reason"] == "Ready"


@pytest.mark.usefixtures("lab")
def test_an_operator_that_cannot_reach_the_pods_says_so_and_harms_nothing(namespace):
    with cordoned("node3"):
        cluster = KubeCluster(namespace, {"worker": {"replicas": 2}}, failureTimeout="2s")
        cluster.ready()
    with cluster:
        cluster.move("worker/1", "node3")
        before = cluster.ready()
        route = ["nsenter", "--net", f"--target={first_process(leader()).pid}", "ip", "route"]
        # A new pod's address shows in its status only after a while.
        addresses = [task["address"].rpartition(":")[0] for task in before["tasks"]]
        addresses += [pod["status"]["podIP"] for pod in cluster.pods("coordinator").values()]
        for address in addresses:
            subprocess.run([*route, "add", "blackhole", address], check=True)
        try:
            assert cluster.stored(lambda status: status["reason"] == "CoordinatorUnreachable")["phase"] == "Degraded"
            assert "cannot reach" in cluster.event("CoordinatorUnreachable")
        finally:
            for address in addresses:
                subprocess.run([*route, "del", "blackhole", address], check=True)
        after = cluster.ready()
        assert (after["tasks"], after["coordinator"]) == (before["tasks"], before["coordinator"])
        assert not get("events", "--field-selector=reason=AvoidingNode", namespace=namespace)


@pytest.mark.usefixtures("lab")
def test_following_logs_resumes_after_the_stream_breaks_with_no_line_lost_or_repeated(namespace):
    with KubeCluster(namespace, {"worker": {"command": ["python", "-c", COUNTER]}}) as cluster:
        cluster.ready()
        cluster.follow_logs()
        cluster.wait_for_line("count 5$")
        # The API server's connections to the kubelets, which carry the streams.
        cut = subprocess.run(["ss", "--kill", "--tcp", "dport", "10250"], capture_output=True, text=True, check=True)
        assert "10250" in cut.stdout
        cluster.wait_for_line(r"count \d+$", count=len(cluster.matches("count")) + 60)
        counts = [int(match[1]) for match in cluster.matches(r"count (\d+)$")]
        assert counts == list(range(len(counts)))


def test_a_user_who_may_not_port_forward_is_told_so(namespace, tmp_path):
    rules = [
        {"apiGroups": ["eagerfleet.dev"], "resources": ["clusters"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["secrets", "configmaps", "pods"], "verbs": ["get", "list"]},
    ]
    role = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "Role",
        "metadata": {"name": "reader"},
        "rules": rules,
    }
    apply(role, namespace=namespace)
    kubectl(
        "create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={namespace}:default", namespace=namespace
    )
    config = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json").stdout)
    config["users"][0]["user"] = {"token": kubectl("create", "token", "default", namespace=namespace).stdout.strip()}
    (tmp_path / "config").write_text(json.dumps(config))
    with KubeCluster(namespace, {"worker": {}}) as cluster:
        cluster.ready()

        def as_reader(*words):
            env = os.environ | {"KUBECONFIG": str(tmp_path / "config")}
            return subprocess.run([EAGERFLEET, *words, "-n", namespace], env=env, capture_output=True, text=True)

        result = as_reader("replace", "test", "worker/0")
        assert (result.returncode, "pods/portforward" in result.stderr) == (1, True)
        status = json.loads(as_reader("status", "test", "-o", "json").stdout)
        assert (status["phase"], status["reason"]) == ("Unknown", "Unconfirmed")
        assert "pods/portforward" in status["message"]
