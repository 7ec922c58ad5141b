"""A new Cluster against quotas and webhooks that are down."""

import socket

import pytest

from tests.support.kube import IN_LAB, KubeCluster, applied, apply, get
from tests.support.simulated_nodes import UNSCHEDULED
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")


@pytest.fixture
def listener():
    """A socket of this test's, at which a webhook would be."""
    if not IN_LAB:
        pytest.skip("the API server has to share this machine's loopback")
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def webhook(namespace, listener, policy):
    hook = {
        "name": "dead.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{listener.getsockname()[1]}"},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "failurePolicy": policy,
        "timeoutSeconds": 11,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return applied(kind | {"metadata": {"name": namespace}, "webhooks": [hook]})


def assert_named_and_then_given_up(cluster, words):
    assert cluster.stored(lambda status: words in status["message"])["phase"] == "Pending"
    status = cluster.stored(lambda status: status["phase"] == "Failed")
    assert (status["reason"], words in status["message"]) == ("StartTimeout", True)


def test_a_quota_that_refuses_the_record_is_named_and_the_start_timeout_fires(namespace):
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "q"},
        "spec": {"hard": {"configmaps": 0}},
    }
    apply(quota, namespace=namespace)
    eventually(lambda: get("quota", "q", namespace=namespace)["status"].get("used"), pause=0.2)
    with KubeCluster(namespace, {"worker": {}}, startTimeout="12s") as cluster:
        assert_named_and_then_given_up(cluster, "exceeded quota")


def test_so_it_is_with_a_webhook_that_refuses_all_pods(namespace, listener):
    with (
        webhook(namespace, listener, "Fail"),
        KubeCluster(namespace, {"worker": UNSCHEDULED}, startTimeout="6s") as cluster,
    ):
        assert_named_and_then_given_up(cluster, "dead.example.com")


def test_pods_are_created_past_a_webhook_that_hangs_and_fails_open(namespace, listener):
    listener.listen()
    with webhook(namespace, listener, "Ignore"), KubeCluster(namespace, {"worker": {}}) as cluster:
        eventually(lambda: len(cluster.pods()) == 2, 90, pause=0.5)
        assert not get("events", "--field-selector=reason=ApiUnavailable", namespace=namespace)
