"""The objects that the operator builds. The API server judges them too, in tests/e2e."""

import json
from dataclasses import replace

import pytest

from eagerfleet_operator.kube.objects.owner import Owner
from eagerfleet_operator.kube.objects.pod_building import build_pod
from eagerfleet_operator.kube.objects.supporting_objects import OPERATOR_LABELS, supporting_objects
from eagerfleet_operator.kube.pod_cache import PodCache
from eagerfleet_operator.kube.watch_health import WatchHealth
from eagerfleet_operator.spec.validation import check_spec
from eagerfleet_operator.state.launch import COORDINATOR, launch_of
from eagerfleet_operator.state.members import Member
from eagerfleet_operator.state.record import Record
from eagerfleet_proto.control import ports, tokens
from eagerfleet_runtime.authority import Authority

METADATA = {"namespace": "team", "name": "demo", "uid": "uid", "labels": {"cost": "a"}}
OWNER = Owner.of(
    {"metadata": METADATA | {"annotations": {"note": "b", "kubectl.kubernetes.io/last-applied-configuration": "{}"}}}
)


def record(job=None, **spec):
    checked = check_spec({"jobs": {"worker": job or {}}, **spec})
    launches = {name: launch_of(checked, name) for name in ("worker", COORDINATOR)}
    return Record("uid", "demo", "ab12", "ours", checked, launches=launches)


def pod(job=None, index=0, owner=OWNER, name="worker", avoids=(), **spec):
    return build_pod(owner, record(job, **spec), Member("member", name, name, 0, avoids=avoids), index)


def test_labels_and_annotations_pass_through_but_cannot_override_ours():
    metadata = pod({"template": {"metadata": {"labels": {"own": "c", "eagerfleet.dev/role": "king"}}}})["metadata"]
    assert (
        metadata["labels"].items()
        >= {"cost": "a", "own": "c", "eagerfleet.dev/role": "task", "eagerfleet.dev/index": "0"}.items()
    )
    assert sorted(key for key in metadata["annotations"] if "istio" not in key) == [
        "kubectl.kubernetes.io/default-container",
        "note",
    ]


def test_a_token_is_mounted_only_if_the_template_asks():
    assert (
        pod()["spec"]["automountServiceAccountToken"]
        is pod(name=COORDINATOR)["spec"]["automountServiceAccountToken"]
        is False
    )
    assert "automountServiceAccountToken" not in pod({"template": {"spec": {"serviceAccountName": "mine"}}})["spec"]


def test_the_task_runs_in_the_container_named_tensorflow_or_else_in_the_first():
    for names, expected in ((["proxy", "tensorflow"], "tensorflow"), (["tensorflwo", "proxy"], "tensorflwo")):
        built = pod({"template": {"spec": {"containers": [{"name": name} for name in names]}}})["spec"]
        assert [each["name"] for each in built["containers"] if "command" in each] == [expected]


def test_a_lost_node_is_excluded_from_every_one_of_the_users_terms():
    terms = [{"matchExpressions": [{"key": zone, "operator": "Exists"}]} for zone in "ab"]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    built = pod({"template": {"spec": {"affinity": affinity}}}, avoids=("lost",))["spec"]["affinity"]["nodeAffinity"]
    exclusion = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["lost"]}]}
    assert built["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"] == [
        term | exclusion for term in terms
    ]


def test_spares_prefer_other_nodes_than_their_jobs_tasks():
    (preference,) = pod(index=None)["spec"]["affinity"]["podAntiAffinity"][
        "preferredDuringSchedulingIgnoredDuringExecution"
    ]
    assert preference["podAffinityTerm"]["labelSelector"]["matchLabels"].items() <= pod()["metadata"]["labels"].items()


def test_no_address_assumes_a_dns_domain_and_no_token_is_in_the_pod():
    variables = {each["name"]: each for each in pod()["spec"]["containers"][0]["env"]}
    assert variables["EAGERFLEET_ADDRESS"]["value"] == "demo-coordinator.team.svc:7470"
    assert list(variables["EAGERFLEET_TOKEN"]["valueFrom"]) == ["secretKeyRef"]


def admits(policy, source, port):
    """Whether the policy lets a pod, as (namespace, labels), reach a port of the pods that it selects."""
    namespace, labels = source

    def selects(selector, actual):
        return selector.get("matchLabels", {}).items() <= actual.items()

    def is_peer(peer):
        in_namespace = (
            selects(peer["namespaceSelector"], {"kubernetes.io/metadata.name": namespace})
            if "namespaceSelector" in peer
            else namespace == "team"
        )
        return in_namespace and selects(peer.get("podSelector", {}), labels)

    return any(
        ("from" not in rule or any(map(is_peer, rule["from"])))
        and ("ports" not in rule or port in [each["port"] for each in rule["ports"]])
        for rule in policy["ingress"]
    )


TASK = pod()["metadata"]["labels"]
OTHERS_TASK = pod(owner=Owner("team", "other", "other-uid"))["metadata"]["labels"]
CLIENT = {"eagerfleet.dev/client": "demo"}
ALL = {ports.COORDINATOR, ports.AGENT, ports.ENGINE, ports.FIRST_STABLE, 45678, ports.METRICS, ports.CLOSED}


@pytest.mark.parametrize(
    ("source", "open_ports"),
    [
        (("team", TASK), ALL),
        (("team", pod(index=None)["metadata"]["labels"]), ALL),
        (("team", pod(name=COORDINATOR)["metadata"]["labels"]), ALL),
        (("team", CLIENT), ALL),
        (("notebooks", {}), ALL),
        (("system", OPERATOR_LABELS), {ports.COORDINATOR, ports.AGENT, ports.METRICS, ports.CLOSED}),
        (("team", OPERATOR_LABELS), {ports.METRICS}),
        (("system", {}), {ports.METRICS}),
        (("team", {}), {ports.METRICS}),
        (("team", OTHERS_TASK), {ports.METRICS}),
        (("team", {"eagerfleet.dev/client": "other"}), {ports.METRICS}),
        (("elsewhere", TASK | CLIENT), {ports.METRICS}),
    ],
)
def test_the_network_policy_admits_each_flow_that_must_pass_and_no_other(source, open_ports):
    clients = [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "notebooks"}}}]
    made = supporting_objects(OWNER, record(networkPolicy={"clients": clients}), Authority("key"), "system")
    (policy,) = (content["spec"] for place, content in made.items() if place.kind == "NetworkPolicy")
    for covered in (pod(), pod(index=None), pod(name=COORDINATOR)):
        assert policy["podSelector"]["matchLabels"].items() <= covered["metadata"]["labels"].items()
    assert {port for port in ALL if admits(policy, source, port)} == open_ports


def test_late_or_lost_news_does_not_mislead_the_pod_cache():
    def seen(version, phase):
        whole = json.loads(json.dumps(pod()))
        return whole | {
            "metadata": whole["metadata"] | {"uid": "u", "resourceVersion": str(version)},
            "status": {"phase": phase},
        }

    cache = PodCache()
    assert cache.see(seen(10, "Running"))
    assert not cache.see(seen(9, "Failed"))
    assert not cache.see_all([], version=9)
    assert cache.see_all([], version=11)
    assert cache.pods["member"].ending.reason == "Deleted"
    cache.forget("member")
    assert (cache.see(seen(12, "Running")), cache.pods) == (False, {})


def test_liveness_fails_when_watches_stay_silent_about_changes_or_nothing_can_be_read():
    now = [0.0]
    progress = WatchHealth(lambda: now[0])
    for _ in range(3):
        assert progress.complaint() is None
        progress.listed(found_news=True)
    assert "watches" in progress.complaint()
    progress.watched()
    assert progress.complaint() is None
    now[0] = 181
    assert "API server" in progress.complaint()


def test_what_deployment_tools_track_by_stays_on_the_cluster_unless_the_template_has_it():
    tracking = ["app.kubernetes.io/instance", "argocd.argoproj.io/tracking-id", "helm.toolkit.fluxcd.io/name"]
    tracking += ["kapp.k14s.io/app", "objectset.rio.cattle.io/hash", "config.k8s.io/owning-inventory", "helm.sh/chart"]
    others = ["app.kubernetes.io/name", "example.com/queue-name", "overwhelm.sh/team", "helm.sh"]
    given = dict.fromkeys(tracking + others, "x")
    owner = Owner.of({"metadata": METADATA | {"labels": given, "annotations": given}})
    for kind in ("labels", "annotations"):
        assert pod(owner=owner)["metadata"][kind].keys() & given.keys() == set(others)
        assert pod({"template": {"metadata": {kind: given}}}, owner=owner)["metadata"][kind].keys() >= given.keys()


def test_meshes_and_autoscalers_are_told_what_they_need_unless_the_user_has():
    evictable = "cluster-autoscaler.kubernetes.io/safe-to-evict"
    coordinator, spare, task = (each["metadata"] for each in (pod(name=COORDINATOR), pod(index=None), pod()))
    assert [each["annotations"].get(evictable) for each in (coordinator, spare, task)] == ["true", "true", None]
    assert [each["labels"].get("sidecar.istio.io/inject") for each in (coordinator, task)] == ["false", None]
    assert str(ports.AGENT) in task["annotations"]["traffic.sidecar.istio.io/excludeInboundPorts"]
    own = pod({"template": {"metadata": {"annotations": {evictable: "false"}}}}, index=None)
    assert own["metadata"]["annotations"][evictable] == "false"


def test_the_policy_admits_pods_on_the_host_network_by_their_addresses():
    stored = record({"template": {"spec": {"hostNetwork": True}}})
    member = Member("member", "worker", stored.launches["worker"].digest, 0, agent_address="10.0.0.7:7471")
    objects = supporting_objects(OWNER, replace(stored, members=(member,)), Authority(tokens.new_key()), "system")
    (rules,) = (content["spec"]["ingress"] for place, content in objects.items() if place.kind == "NetworkPolicy")
    assert {"from": [{"ipBlock": {"cidr": "10.0.0.7/32"}}]} in rules
    assert {"ports": [{"protocol": "TCP", "port": ports.COORDINATOR}]} in rules


def test_a_gang_asks_for_what_its_fewest_tasks_need():
    init = {"name": "fetch", "resources": {"requests": {"memory": "2Ki"}}}
    job = {
        "replicas": 3,
        "minReplicas": 2,
        "template": {"spec": {"priorityClassName": "high", "initContainers": [init]}},
    }
    job["resources"] = {"requests": {"cpu": "250m", "memory": "1Ki"}, "limits": {"cpu": 1, "nvidia.com/gpu": 1}}
    objects = supporting_objects(
        OWNER, record(job, gang={"scheduler": "volcano"}), Authority(tokens.new_key()), "system"
    )
    (group,) = (content["spec"] for place, content in objects.items() if place.kind == "PodGroup")
    needs = {"cpu": "0.5", "memory": "4096", "nvidia.com/gpu": "2"}
    assert group == {"minMember": 2, "minResources": needs, "priorityClassName": "high"}
