"""The whole operator as a process, with an API server that is slow, loses answers or refuses."""

import pytest

from tests.support.kube import KubeCluster, apply
from tests.support.local import manifest
from tests.support.simulated_nodes import UNSCHEDULED
from tests.support.waiting import eventually

RECORD = r"PUT \S+/configmaps/c0-membership"


@pytest.fixture
def cluster(operator, nodes, namespace):
    document = manifest({"worker": UNSCHEDULED | {"replicas": 2, "spares": 1}}, "c0", coordinator=UNSCHEDULED)
    document["metadata"]["labels"] = {"scene": namespace}
    apply(document, namespace=namespace)
    with KubeCluster(namespace, name="c0") as started:
        started.stored(is_whole)
        yield started


def is_whole(status):
    return status["phase"] == "Ready" and status["jobs"]["worker"]["sparesReady"] == 1


def is_repaired(status):
    return status["phase"] == "Ready" and status["failures"] and "recoverySeconds" in status["failures"][-1]


def lose_a_task(cluster):
    victim = min(cluster.pods("task"))
    cluster.kubectl("delete", "pod", victim)
    return victim


def test_a_record_that_cannot_be_stored_is_reported_and_nothing_is_done_before_it_is(cluster, proxy):
    before, refusal = cluster.pods().keys(), proxy.refuse(RECORD, 403, "the webhook says no")
    victim = lose_a_task(cluster)
    status = cluster.stored(lambda status: status["reason"] == "Refused")
    assert (status["phase"], status["ready"]) == ("Degraded", "1/2")
    assert "the webhook says no" in status["message"]
    assert "the webhook says no" in cluster.event("Refused")
    assert (cluster.pods().keys(), len(cluster.pods("task"))) == (before - {victim}, 1)
    refusal.lift()
    cluster.stored(lambda status: is_repaired(status) and is_whole(status))


def test_an_edit_that_cannot_be_stored_is_not_reported_as_in_force(cluster, proxy):
    refusal = proxy.refuse(RECORD, 500, "etcd is full")
    cluster.kubectl("scale", "efc/c0", "--replicas=3")
    truths = {each["type"]: each["status"] for each in cluster.stored(lambda _: True)["conditions"]}
    assert (truths["Ready"], truths["SpecAccepted"]) == ("False", "False")
    refusal.lift()
    cluster.stored(lambda status: status["ready"] == "3/3")


@pytest.mark.parametrize("call", [RECORD, r"POST \S+/pods", r"POST \S+/secrets", r"PATCH \S+/status"])
def test_a_write_whose_answer_is_lost_is_not_made_twice(cluster, proxy, call):
    before, fault = cluster.pods().keys(), proxy.fault(call, drops="answer", times=2)
    victim = lose_a_task(cluster)
    status = cluster.stored(lambda status: is_repaired(status) and is_whole(status))
    assert fault.hits
    assert len(status["failures"]) == 1
    after = cluster.pods().keys()
    assert (before - after, len(after)) == ({victim}, len(before))


def test_pods_that_take_for_ever_to_create_hold_up_no_repair(cluster, proxy):
    stall = proxy.fault(r"POST \S+/secrets")
    cluster.edit(jobs={"worker": {"spares": 2}})
    eventually(lambda: stall.hits)
    lose_a_task(cluster)
    assert cluster.stored(is_repaired)["jobs"]["worker"]["sparesReady"] == 0


def test_repairs_resume_after_nothing_but_garbage_has_come_back(cluster, proxy):
    garbage = proxy.fault("configmaps|/status|events", answer={"text": "{", "content_type": "application/json"})
    lose_a_task(cluster)
    eventually(lambda: garbage.hits > 5)
    garbage.lift()
    cluster.stored(is_repaired)


def test_on_sigterm_it_stops_deciding_and_hands_the_lease_over(cluster, operator, proxy):
    operator.terminate()
    eventually(lambda: not cluster.kubectl("get", "lease", "-o", "jsonpath={..holderIdentity}").stdout)
    released_at = len(proxy.calls)
    assert (operator.wait(60), proxy.calls[released_at:]) == (0, [])
