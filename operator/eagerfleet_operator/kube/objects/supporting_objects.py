"""A Cluster's objects other than pods and its record. Pure."""

import base64
from typing import Any, NamedTuple

from eagerfleet_operator.kube.objects.owner import CLIENT, Owner
from eagerfleet_operator.spec.model import NetworkPolicy
from eagerfleet_operator.state.record import Record
from eagerfleet_proto.control import ports, tokens
from eagerfleet_proto.control.version import PROTOCOL
from eagerfleet_runtime.authority import Authority

Object = dict[str, Any]

OPERATOR_LABELS = {"app.kubernetes.io/name": "eagerfleet", "app.kubernetes.io/component": "operator"}
POD_GROUPS = {"volcano": "scheduling.volcano.sh/v1beta1", "scheduler-plugins": "scheduling.x-k8s.io/v1alpha1"}


class Place(NamedTuple):
    """The kind and name of an object in the Cluster's namespace."""

    api_version: str
    kind: str
    plural: str
    name: str


def secret_place(name: str) -> Place:
    """The place of a Secret."""
    return Place("v1", "Secret", "secrets", name)


def secret(**values: str) -> Object:
    """The content of a Secret with these values."""
    return {"data": {name: base64.b64encode(value.encode()).decode() for name, value in values.items()}}


def supporting_objects(
    owner: Owner, record: Record, authority: Authority, operator_namespace: str
) -> dict[Place, Object | None]:
    """The content of each object, or None for one that must not exist."""
    # Pods of another release, and their clients, may need these as they are.
    if record.protocol != PROTOCOL:
        return {}
    spec, name = record.spec, owner.name
    policy = spec.network_policy or NetworkPolicy()
    service = {"selector": owner.selector("coordinator"), "ports": [_tcp(ports.COORDINATOR) | {"name": "grpc"}]}
    wanted: dict[Place, Object | None] = {
        secret_place(f"{name}-key"): secret(key=authority.key),
        secret_place(f"{name}-token"): secret(token=authority.token(tokens.CLIENT)),
        Place("v1", "Service", "services", f"{name}-coordinator"): {"spec": service},
        Place("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", name): (
            {"spec": network_policy(owner, policy, operator_namespace)} if policy.enabled else None
        ),
        Place("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", name): {"spec": _budget(owner, record)},
    }
    if gang := spec.gang:
        group = {"minMember": max(_unfinished(record), 1)} | ({"queue": gang.queue} if gang.queue else {})
        wanted[Place(POD_GROUPS[gang.scheduler], "PodGroup", "podgroups", name)] = {"spec": group}
    return wanted


def _unfinished(record: Record) -> int:
    finished = sum(slot.is_finished and not slot.is_leaving for slot in record.slots)
    return 0 if record.outcome or record.spec.suspend else max(record.spec.task_count - finished, 0)


def _budget(owner: Owner, record: Record) -> Object:
    """One task at a time. `maxUnavailable` would be measured against the `worker` job alone."""
    return {
        "selector": {"matchLabels": owner.selector("task")},
        "minAvailable": max(_unfinished(record) - 1, 0),
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }


def _tcp(port: int) -> Object:
    return {"protocol": "TCP", "port": port}


def network_policy(owner: Owner, policy: NetworkPolicy, operator_namespace: str) -> Object:
    """Admits the Cluster's own pods and its clients, the operator to the control ports, and anyone to metrics."""
    own = {"matchLabels": owner.selector()}
    operator = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": operator_namespace}},
        "podSelector": {"matchLabels": OPERATOR_LABELS},
    }
    clients = [{"podSelector": {"matchLabels": {CLIENT: owner.name}}}, *(policy.clients or ())]
    return {
        "podSelector": own,
        "policyTypes": ["Ingress"],
        "ingress": [
            {"from": [{"podSelector": own}, *clients]},
            {"from": [operator], "ports": [_tcp(ports.COORDINATOR), _tcp(ports.AGENT), _tcp(ports.CLOSED)]},
            {"ports": [_tcp(ports.METRICS)]},
        ],
    }
