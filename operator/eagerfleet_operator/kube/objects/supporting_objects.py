"""A Cluster's objects other than pods and its record. Pure."""

import base64
import contextlib
import ipaddress
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from eagerfleet_operator.kube.objects.owner import CLIENT, Owner
from eagerfleet_operator.kube.objects.pod_building import sample_pod
from eagerfleet_operator.kube.objects.requests import total_requests
from eagerfleet_operator.spec.model import Gang, NetworkPolicy
from eagerfleet_operator.state.launch import launch_of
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
            {"spec": network_policy(owner, policy, operator_namespace, _host_network(record))}
            if policy.enabled
            else None
        ),
        Place("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", name): {"spec": _budget(owner, record)},
    }
    if gang := spec.gang:
        wanted[Place(POD_GROUPS[gang.scheduler], "PodGroup", "podgroups", name)] = {"spec": _group(owner, record, gang)}
    return wanted


def _unfinished(record: Record, sizes: dict[str, int]) -> dict[str, int]:
    """Of so many tasks of each job, how many have yet to finish."""
    finished = Counter(slot.job for slot in record.slots if slot.is_finished and not slot.is_leaving)
    is_over = record.outcome or record.spec.suspend
    return {job: 0 if is_over else max(size - finished[job], 0) for job, size in sizes.items()}


def _group(owner: Owner, record: Record, gang: Gang) -> Object:
    spec = record.spec
    counts = _unfinished(record, {name: job.min_replicas or job.replicas for name, job in spec.jobs.items()})
    pods = {job: sample_pod(owner, record, job, launch_of(spec, job))["spec"] for job in counts}
    group: Object = {"minMember": max(sum(counts.values()), 1), "queue": gang.queue}
    # The review of the spec reports an amount that is no quantity.
    with contextlib.suppress(ValueError, ArithmeticError):
        group["minResources"] = total_requests((pods[job], count) for job, count in counts.items())
    if gang.scheduler == "volcano":
        group["priorityClassName"] = next(filter(None, (each.get("priorityClassName") for each in pods.values())), None)
    return {key: value for key, value in group.items() if value}


def _budget(owner: Owner, record: Record) -> Object:
    """One task at a time. `maxUnavailable` would be measured against the `worker` job alone."""
    sizes = {job: record.size_of(job) for job in record.spec.jobs}
    return {
        "selector": {"matchLabels": owner.selector("task")},
        "minAvailable": max(sum(_unfinished(record, sizes).values()) - 1, 0),
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }


def _tcp(port: int) -> Object:
    return {"protocol": "TCP", "port": port}


def _host_network(record: Record) -> Sequence[Object]:
    """Rules for pods that call from their node's address, which no selector matches."""
    launches = (*record.launches.values(), *(launch_of(record.spec, job) for job in record.spec.jobs))
    digests = {each.digest for each in launches if ((each.template or {}).get("spec") or {}).get("hostNetwork")}
    if not digests:
        return []
    known = (each.agent_address for each in record.members if each.launch in digests and each.agent_address)
    hosts = sorted({str(ipaddress.ip_network(each.rpartition(":")[0].strip("[]"))) for each in known})
    # An address is known only once its agent has registered, for which it needs its token.
    registering = {"ports": [_tcp(ports.COORDINATOR)]}
    return [registering, *([{"from": [{"ipBlock": {"cidr": each}} for each in hosts]}] if hosts else [])]


def network_policy(owner: Owner, policy: NetworkPolicy, operator_namespace: str, more: Sequence[Object] = ()) -> Object:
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
            *more,
        ],
    }
