"""What the API server refuses, and what the operator says when pods cannot start."""

import json
import os

import pytest

from eagerfleet_operator.kube.objects.pod_building import RESTRICTED
from tests.spec.cases import FAULTS, HEAD
from tests.support.kube import KubeCluster, apply, get, kubectl, stand_in
from tests.support.local import manifest
from tests.support.waiting import eventually


def condition(status, kind):
    return next(each for each in status["conditions"] if each["type"] == kind)


def test_the_api_server_refuses_what_validate_does(namespace):
    documents = [HEAD.replace("demo", f"case{number}x") + spec for number, (spec, _, _) in enumerate(FAULTS)]
    documents += [HEAD.replace("demo", name) + "{jobs: {worker: {}}}" for name in ("d" * 52, "a.b", "good")]
    result = kubectl(
        "create",
        "--dry-run=server",
        "-f",
        "-",
        "-o",
        "name",
        namespace=namespace,
        check=False,
        input="\n---\n".join(documents),
    )
    assert result.stdout.split() == ["cluster.eagerfleet.dev/good"]
    # kubectl itself would keep the last of two keys.
    twice = json.dumps(manifest({"worker": {"replicas": 1, "spares": 2}})).replace("spares", "replicas")
    path = f"/apis/eagerfleet.dev/v1/namespaces/{namespace}/clusters?fieldValidation=Strict&dryRun=All"
    assert "duplicate field" in kubectl("create", "--raw", path, "-f", "-", check=False, input=twice).stderr


@pytest.mark.parametrize("namespace", ["restricted"], indirect=True)
def test_each_obstacle_is_named_and_none_holds_up_another_cluster(namespace):
    stranger = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "taken-token"}, "stringData": {"mine": "x"}}
    apply(stranger, namespace=namespace)
    before = get("secret", "taken-token", namespace=namespace)
    pulled = {"spec": {"containers": [{"name": "task", "imagePullPolicy": "Never", "securityContext": RESTRICTED}]}}
    cases = {
        "huge": ({"resources": {"requests": {"cpu": 9999}}}, "Unschedulable", "cpu"),
        "absent": ({"image": "no-such-image:1", "template": pulled}, "ImagePull", "no-such-image"),
        "root": ({"image": os.environ["BUSYBOX_IMAGE"]}, "Refused", "PodSecurity"),
        "typo": ({"template": {"spec": {"nodeSelecter": {}}}}, "InvalidSpec", "nodeSelecter"),
        "taken": ({}, "NameTaken", "Secret taken-token"),
    }
    clusters = {name: KubeCluster(namespace, {"worker": job}, name) for name, (job, _, _) in cases.items()}
    with KubeCluster(namespace, {"worker": {}}) as sound:
        sound.ready()
        for name, (_, reason, words) in cases.items():
            status = clusters[name].stored(lambda status: status["reason"] == reason)  # noqa: B023
            assert status["phase"] == "Pending"
            assert words in condition(status, "Ready")["message"]
            assert words in clusters[name].event(reason)
        assert "What to do: Free or add nodes" in clusters["huge"].cli("explain")
        clusters["taken"].kubectl("delete", "efc", "taken", "--cascade=foreground")
        assert get("secret", "taken-token", namespace=namespace) == before


def test_a_quota_is_reported_and_repairs_resume_once_there_is_room(namespace):
    apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}, "spec": {"hard": {"pods": "0"}}},
        namespace=namespace,
    )
    eventually(lambda: get("resourcequota", "few", namespace=namespace).get("status"))
    with KubeCluster(namespace, {"worker": {}}) as cluster:
        assert "exceeded quota: few" in cluster.stored(lambda status: status["reason"] == "QuotaExceeded")["message"]
        assert "exceeded quota" in cluster.event("QuotaExceeded")
        cluster.kubectl("delete", "resourcequota", "few")
        cluster.ready()


def test_bad_edits_change_nothing_good_ones_roll_and_suspend_frees_all(namespace):
    with KubeCluster(namespace, {"worker": {"replicas": 2}}) as cluster:
        first = cluster.ready()
        salt, serial = max((name.split("-")[-2:] for name in cluster.pods()), key=lambda parts: int(parts[1]))
        # Somebody else's pod, under the very name that the next member will get.
        name, parked = (
            f"test-worker-{salt}-{int(serial) + 1}",
            {"schedulerName": "none", "containers": [{"name": "c", "image": "x"}]},
        )
        labels = next(iter(cluster.pods("coordinator").values()))["metadata"]["labels"]
        apply(
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": name, "labels": labels | {"eagerfleet.dev/role": "none"}},
                "spec": parked,
            },
            namespace=namespace,
        )
        stranger = get("pod", name, namespace=namespace)

        cluster.edit(jobs={"worker": {"replicas": 1, "resources": {"limits": {"memory": "lots"}}}})
        status = cluster.stored(lambda status: condition(status, "SpecAccepted")["status"] == "False")
        assert (status["phase"], cluster.status()["tasks"]) == ("Ready", first["tasks"])
        assert "not applied" in cluster.cli("explain")

        cluster.edit(jobs={"worker": {"replicas": 2, "resources": None, "env": {"VERSION": "2"}}})
        status = cluster.stored(lambda status: status["jobs"]["worker"]["updated"] == 2 and status["phase"] == "Ready")
        assert [(each["task"], each["reason"]) for each in status["failures"]] == [
            ("worker/1", "Rolled"),
            ("worker/0", "Rolled"),
        ]
        assert name in cluster.event("NameTaken")

        cluster.edit(suspend=True)
        eventually(lambda: list(cluster.pods()) == [name], 120, pause=0.5)
        assert json.loads(cluster.cli("status", "-o", "json"))["phase"] == "Suspended"
        cluster.edit(suspend=False)
        assert cluster.ready()["epoch"] > status["epoch"]
        assert get("pod", name, namespace=namespace) == stranger


def test_gang_scheduling_makes_a_pod_group_and_names_its_scheduler(namespace):
    group, worker = "scheduling.x-k8s.io", {"replicas": 2, "spares": 1, "resources": {"requests": {"cpu": "10m"}}}
    with KubeCluster(namespace, {"ps": {}, "worker": worker}, gang={"scheduler": "scheduler-plugins"}) as cluster:
        cluster.stored(lambda status: f"has no PodGroup of {group}" in status["message"])
        with stand_in(f"{group}/v1alpha1", "PodGroup", "podgroups"):
            pods = eventually(lambda: len(found := cluster.pods("task")) == 3 and found, 120, pause=0.3).values()
            stored = get(f"podgroups.{group}", "test", namespace=namespace)
        assert (stored["spec"], cluster.pods("spare")) == ({"minMember": 3, "minResources": {"cpu": "0.02"}}, {})
        assert {(pod["spec"]["schedulerName"], pod["metadata"]["labels"][f"{group}/pod-group"]) for pod in pods} == {
            ("scheduler-plugins-scheduler", "test")
        }
