"""The operator beside a test that plays Kueue's part."""

import json
import time

import pytest

from eagerfleet_operator.spec.status import timestamp
from tests.support.kube import KubeCluster, apply, get, kubectl, stand_in
from tests.support.local import manifest
from tests.support.simulated_nodes import UNSCHEDULED
from tests.support.waiting import eventually

API, QUEUE = "kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/queue-name"
TOLERATION = {"key": "spot", "operator": "Exists"}


class Kueue:
    def __init__(self, namespace):
        self.namespace = namespace

    def workloads(self):
        return get("workloads.kueue.x-k8s.io", namespace=self.namespace)

    def wait(self, condition=bool):
        return eventually(lambda: next(filter(condition, self.workloads()), None), pause=0.2)

    def holds(self, kind, truth="True"):
        return self.wait(lambda found: truths(found).get(kind) == truth)

    def admit(self):
        sets = [{"name": each["name"], "flavors": {"cpu": "spot"}} for each in self.wait()["spec"]["podSets"]]
        self._set({"admission": {"podSetAssignments": sets}}, QuotaReserved="True", Admitted="True", Evicted="False")

    def evict(self):
        self._set({}, Evicted="True")

    def _set(self, fields, **wanted):
        def write():
            found = self.wait()
            status = found.setdefault("status", {})
            common = {"reason": "Preempted", "message": "for another", "lastTransitionTime": timestamp(time.time())}
            kept = [each for each in status.get("conditions", ()) if each["type"] not in wanted]
            status |= fields | {"conditions": kept + [{"type": k, "status": v} | common for k, v in wanted.items()]}
            return not kubectl(
                "replace", "--subresource=status", "-f", "-", input=json.dumps(found), check=False
            ).returncode

        eventually(write)


def truths(workload):
    return {each["type"]: each["status"] for each in workload.get("status", {}).get("conditions", ())}


def counts(workload):
    return {each["name"]: each["count"] for each in workload["spec"]["podSets"]}


@pytest.fixture
def kueue(namespace):
    with (
        stand_in(API, "Workload", "workloads"),
        stand_in(API, "ResourceFlavor", "resourceflavors", "Cluster"),
        stand_in(API, "WorkloadPriorityClass", "workloadpriorityclasses", "Cluster"),
    ):
        flavor = {"nodeLabels": {"pool": "spot"}, "tolerations": [TOLERATION]}
        apply({"apiVersion": API, "kind": "ResourceFlavor", "metadata": {"name": "spot"}, "spec": flavor})
        apply({"apiVersion": API, "kind": "WorkloadPriorityClass", "metadata": {"name": "high"}, "value": 7})
        yield Kueue(namespace)


@pytest.fixture
def cluster(operator, nodes, namespace):
    document = manifest({"worker": UNSCHEDULED | {"replicas": 2, "spares": 1}}, "c0", coordinator=UNSCHEDULED)
    document["metadata"]["labels"] = {"scene": namespace, QUEUE: "team", "kueue.x-k8s.io/priority-class": "high"}
    apply(document, namespace=namespace)
    with KubeCluster(namespace, name="c0") as started:
        yield started


def is_whole(status):
    worker = status["jobs"].get("worker", {})
    return status["phase"] == "Ready" and (worker["sparesReady"], worker["updated"]) == (
        worker["spares"],
        worker["replicas"],
    )


def test_without_kueue_status_says_so_and_without_the_label_it_runs(cluster):
    status = cluster.stored(lambda status: status["reason"] == "QueueUnavailable")
    assert (status["phase"], "is not installed" in status["message"], cluster.pods()) == ("Pending", True, {})
    cluster.kubectl("label", "efc/c0", f"{QUEUE}-")
    cluster.stored(is_whole)


def test_it_runs_only_while_it_is_admitted_and_gives_its_quota_back(kueue, cluster):
    first = kueue.wait()
    assert (counts(first), first["spec"]["queueName"], first["spec"]["priority"]) == (
        {"worker": 3, "coordinator": 1},
        "team",
        7,
    )
    assert cluster.stored(lambda status: "waits in the queue team" in status["message"])["phase"] == "Pending"
    assert not cluster.pods()

    for _ in range(2):
        kueue.admit()
        cluster.stored(is_whole)
        kueue.holds("PodsReady")
        for pod in cluster.pods().values():
            assert (pod["spec"]["nodeSelector"], TOLERATION in pod["spec"]["tolerations"]) == ({"pool": "spot"}, True)
            assert QUEUE not in pod["metadata"]["labels"]
        kueue.evict()
        released = kueue.holds("QuotaReserved", "False")
        assert not cluster.pods()
        assert ("admission" in released["status"], released["metadata"]["uid"]) == (False, first["metadata"]["uid"])
        assert truths(released).items() >= {"Admitted": "False", "Requeued": "True", "PodsReady": "False"}.items()

    kueue.admit()
    cluster.stored(is_whole)
    cluster.edit(suspend=True)
    eventually(lambda: not kueue.workloads(), pause=0.2)
    cluster.edit(suspend=False, activeDeadline="2s")
    kueue.admit()
    kueue.holds("Finished")


def test_rolls_and_fewer_tasks_keep_the_admission_and_more_tasks_queue_again(kueue, cluster):
    first = kueue.wait()["metadata"]["uid"]
    kueue.admit()
    for spares in (1, 0):
        cluster.edit(jobs={"worker": {"spares": spares}})
        cluster.stored(is_whole)
        cluster.edit(jobs={"worker": {"env": {"VERSION": str(spares)}}})
        cluster.stored(is_whole)
    kept = kueue.wait(lambda found: found["status"].get("reclaimablePods") == [{"name": "worker", "count": 1}])
    assert (kept["metadata"]["uid"], len(cluster.pods())) == (first, 3)

    cluster.kubectl("scale", "efc/c0", "--replicas=4")
    assert counts(kueue.wait(lambda found: found["metadata"]["uid"] != first))["worker"] == 4
    assert not cluster.pods()
    kueue.admit()
    assert cluster.stored(is_whole)["ready"] == "4/4"


def test_a_cluster_that_runs_goes_on_while_its_workload_cannot_be_read(kueue, cluster, proxy):
    kueue.admit()
    cluster.stored(is_whole)
    before, outage = cluster.pods("task").keys(), proxy.refuse(r"GET \S+/workloads/", 500, "etcd is slow")
    cluster.kubectl("label", "efc/c0", "touched=yes")
    eventually(lambda: outage.hits > 1)
    assert (cluster.stored(bool)["phase"], cluster.pods("task").keys()) == ("Ready", before)
