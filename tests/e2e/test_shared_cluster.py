"""What a real cluster has and a lab lacks: quotas, probes, tenants, and too few nodes."""

import os

import pytest

from tests.support import frameworks
from tests.support.kube import PATIENCE, SYSTEM, KubeCluster, cordoned, get, kubectl, nodes, shared_folder, with_files
from tests.support.local import find_task
from tests.support.waiting import eventually

SLEEPER = {"command": ["sleep", "9999"], "gracePeriod": "1s"}
RESOURCES = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}
FICKLE = """
import socket, time
with socket.create_server(("", 8000)), open("/tmp/up", "w"):
    time.sleep(3)
time.sleep(600)
"""
THEN = {"name": "THEN", "value": "sleep 9999"}
EVICTABLE = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def template(pod=None, **container):
    return {"template": {"spec": (pod or {}) | {"containers": [{"name": "task", **container}]}}}


def test_what_only_the_kubelet_knows_reaches_status(namespace):
    volume = template(
        {"volumes": [{"name": "a", "configMap": {"name": "absent"}}]}, volumeMounts=[{"name": "a", "mountPath": "/a"}]
    )
    init = {"name": "fetch", "image": os.environ["IMAGE"], "command": ["sh", "-c", "echo no such bucket; exit 7"]}
    unmounted = KubeCluster(namespace, {"worker": SLEEPER | volume}, "unmounted")
    with KubeCluster(namespace, {"worker": SLEEPER | template({"initContainers": [init]})}, backoffLimit=0) as failing:
        message = failing.stored(lambda status: status["phase"] == "Failed")["message"]
        assert "its init container fetch exited with code 7: no such bucket" in message
        assert (
            'configmap "absent" not found' in unmounted.stored(lambda status: status["reason"] == "PodSetup")["message"]
        )
        unmounted.kubectl("create", "configmap", "absent")


def test_probes_leave_spares_alone_and_a_program_that_fails_them_pays(namespace):
    probe = {"tcpSocket": {"port": 8000}, "periodSeconds": 1, "failureThreshold": 1}
    started = {"exec": {"command": ["sh", "-c", "test -e /tmp/$MARK"]}, "periodSeconds": 1, "failureThreshold": 60}
    job = {"command": ["python", "-c", FICKLE], "spares": 1, "env": {"MARK": "up"}}
    with KubeCluster(
        namespace, {"worker": job | template(livenessProbe=probe, startupProbe=started)}, backoffLimit=1
    ) as cluster:
        status = cluster.stored(lambda status: status["phase"] == "Failed")
        assert "failed its liveness probe" in status["message"]
        assert [each["reason"] for each in status["failures"]] == ["Unhealthy"] * 2
        assert not get("events", "--field-selector=involvedObject.kind=Cluster,reason=Terminated", namespace=namespace)


@pytest.mark.usefixtures("lab")
def test_a_container_with_a_memory_limit_pays_for_being_killed_without_a_word(namespace):
    with KubeCluster(namespace, {"worker": SLEEPER | {"resources": RESOURCES}}, backoffLimit=0) as cluster:
        cluster.ready()
        cluster.kill("worker/0")
        assert (
            "most likely by its memory limit" in cluster.stored(lambda status: status["phase"] == "Failed")["message"]
        )


def test_all_our_containers_have_limits_which_the_user_can_set(namespace):
    hard = "limits.cpu=20,limits.memory=20Gi,requests.cpu=20,requests.memory=20Gi"
    kubectl("create", "quota", "q", "--hard", hard, namespace=namespace)
    eventually(lambda: get("quota", "q", namespace=namespace)["status"].get("used"), pause=0.2)
    own = {"initContainers": [{"name": "eagerfleet-agent", "resources": RESOURCES}]}
    busybox = {"image": os.environ["BUSYBOX_IMAGE"], "resources": RESOURCES, "gracePeriod": "1s"}
    entrypoint = busybox | {"engine": "command"}
    jobs = {"injected": busybox | SLEEPER | {"env": {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "cpp"}}}
    jobs |= {
        "plain": entrypoint | template(env=[THEN]),
        "own": entrypoint | template(own, env=[THEN]),
    }
    with KubeCluster(namespace, jobs) as cluster:
        pod = get("pod", find_task(cluster.ready(), "own/0")["pod"], namespace=namespace)
        assert [each["resources"] for each in pod["spec"]["initContainers"]] == [RESOURCES]


def test_a_task_on_the_host_network_finds_its_coordinator(namespace):
    with KubeCluster(namespace, {"worker": template({"hostNetwork": True})}) as cluster:
        cluster.stored(lambda status: status["phase"] == "Ready")


def test_tenants_roles_cover_clusters_and_the_operators_covers_kueue(namespace):
    def can(user, verb, resource):
        return (
            kubectl("auth", "can-i", verb, resource, f"--as={user}", namespace=namespace, check=False).stdout == "yes\n"
        )

    for role in ("admin", "view"):
        kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}", namespace=namespace)
    eventually(lambda: can("admin", "create", "efc") and can("admin", "list", "efc") and can("view", "list", "efc"))
    assert not can("view", "create", "efc")
    rights = kubectl("auth", "can-i", "--list", f"--as=system:serviceaccount:{SYSTEM}:eagerfleet", namespace=namespace)
    assert all(f"{each}.kueue.x-k8s.io" in rights.stdout for each in ("workloads", "resourceflavors"))


@pytest.mark.usefixtures("lab")
def test_pytorch_finishes_through_a_shrink_and_a_growth(namespace):
    (packages,) = frameworks.ENVIRONMENT.glob("lib/python3*/site-packages")
    with shared_folder() as folder:
        job = frameworks.job("pytorch", folder, replicas=3, minReplicas=2, command=["python", "/scripts/ddp.py"])
        job["env"] |= {"PYTHONPATH": "/torch", "USER": "trainer", "HOME": "/tmp"}
        job = with_files(namespace, job, [frameworks.SCRIPTS["pytorch"]], folder)
        job["template"]["spec"]["volumes"].append({"name": "torch", "hostPath": {"path": str(packages)}})
        job["template"]["spec"]["containers"][0]["volumeMounts"].append(
            {"name": "torch", "mountPath": "/torch", "readOnly": True}
        )
        with KubeCluster(namespace, {"worker": job}, framework="pytorch", resizeDelay="3s") as cluster:
            first = cluster.ready()
            cluster.follow_logs()
            frameworks.await_steps(cluster, 3, past=21)
            with cordoned(*nodes()):
                cluster.kill("worker/1")
                frameworks.await_steps(cluster, 2, past=21)
                status = cluster.stored(lambda status: status["reason"] == "Shrunk")
                assert (status["jobs"]["worker"]["replicas"], status["jobs"]["worker"]["size"]) == (3, 2)
                assert find_task(cluster.status(), "worker/1")["pod"] == find_task(first, "worker/2")["pod"]
                assert [pod["metadata"]["annotations"].get(EVICTABLE) for pod in cluster.pods("spare").values()] == [
                    "true"
                ]
            frameworks.await_steps(cluster, 3, past=21)
            assert find_task(cluster.ready(), "worker/0")["restarts"] == 2
            assert not any(EVICTABLE in pod["metadata"]["annotations"] for pod in cluster.pods("task").values())
            (folder / "stop").touch()
            cluster.stored(lambda status: status["phase"] == "Succeeded", PATIENCE)
