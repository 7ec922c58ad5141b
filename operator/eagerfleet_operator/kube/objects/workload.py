"""The Workload by which Kueue admits a Cluster as a whole, and what its status asks of us. Pure."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from eagerfleet_operator.kube.objects.digest import DIGEST, digest_of
from eagerfleet_operator.kube.objects.own_containers import INJECTOR, UNPACKER, resources_like
from eagerfleet_operator.kube.objects.owner import KUEUE, QUEUE, Owner
from eagerfleet_operator.kube.objects.pod_building import MAIN_CONTAINER, sample_pod
from eagerfleet_operator.spec.status import timestamp
from eagerfleet_operator.state import lifecycle
from eagerfleet_operator.state.launch import COORDINATOR, launch_of
from eagerfleet_operator.state.record import Record

Object = dict[str, Any]

API = f"{KUEUE}/v1beta2"
PRIORITY, MAX_SECONDS = f"{KUEUE}/priority-class", f"{KUEUE}/max-exec-time-seconds"
# All that Kueue goes by. So a roll that changes anything else keeps its admission.
SCHEDULING = (
    "affinity",
    "nodeSelector",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "runtimeClassName",
    "tolerations",
)


@dataclass(frozen=True)
class Placement:
    """What an admission adds to a job's pods."""

    flavors: list[Object] = field(default_factory=list)
    # Those of admission checks, such as one that has provisioned nodes.
    updates: list[Object] = field(default_factory=list)

    def applied_to(self, pod: Object) -> Object:
        """Changes the pod, and returns it."""
        spec, metadata = pod["spec"], pod["metadata"]
        for each in (*self.flavors, *self.updates):
            if selector := each.get("nodeLabels") or each.get("nodeSelector"):
                spec["nodeSelector"] = spec.get("nodeSelector", {}) | selector
            for toleration in each.get("tolerations", ()):
                if toleration not in spec.setdefault("tolerations", []):
                    spec["tolerations"].append(toleration)
            for kind in ("labels", "annotations"):
                metadata[kind] |= each.get(kind, {})
        return pod


def pod_set_name(job: str) -> str:
    """A job's name as a DNS label, which no other job's becomes."""
    if job == COORDINATOR:
        return "coordinator"
    name = re.sub("_+", "-", job.lower())[:50].rstrip("-")
    return name if name == job and name != "coordinator" else f"{name}-{digest_of(job)[:6]}"


def workload_for(owner: Owner, labels: Mapping[str, str], record: Record) -> Object:
    """For the record's spec, and without its priority. `labels` are the Cluster's."""
    spec = record.spec
    counts = {name: job.replicas + job.spares for name, job in spec.jobs.items()} | {COORDINATOR: 1}
    sets = [
        _pod_set(job, count, sample_pod(owner, record, job, launch_of(spec, job)))
        for job, count in counts.items()
        if count
    ]
    content: Object = {"queueName": labels[QUEUE], "podSets": sets}
    if labels.get(MAX_SECONDS, "").isdecimal():
        content["maximumExecutionTimeSeconds"] = int(labels[MAX_SECONDS])
    metadata = owner.metadata(name_for(owner)) | {"annotations": {DIGEST: digest_of([content, labels.get(PRIORITY)])}}
    return {"apiVersion": API, "kind": "Workload", "metadata": metadata, "spec": content}


def name_for(owner: Owner) -> str:
    """That of the Cluster's Workload. An earlier Cluster of the same name is never in the way."""
    return f"cluster-{owner.name}-{owner.uid[:4]}"


def is_same(found: Object, wanted: Object) -> bool:
    """Whether the stored Workload still asks for just what is wanted now."""
    if holds(found, "Finished") or found.get("status", {}).get("reclaimablePods"):
        return False
    return bool(found["metadata"].get("annotations", {}).get(DIGEST) == wanted["metadata"]["annotations"][DIGEST])


def why_not_admitted(found: Object, wanted: Object) -> str:
    """Empty if the stored Workload lets the Cluster run as it is wanted."""
    has_quota = holds(found, "QuotaReserved")
    if has_quota and holds(found, "Evicted"):
        return f"Kueue has evicted it: {condition(found, 'Evicted').get('message')}"
    if surplus(found, wanted) is None:
        return "it asks for more than, or other than, what Kueue has admitted"
    if holds(found, "Admitted") and not holds(found, "Finished") and found["spec"].get("active", True):
        return ""
    why = "its admission checks have yet to pass" if has_quota else condition(found, "QuotaReserved").get("message")
    return ": ".join(filter(None, (f"it waits in the queue {found['spec']['queueName']}", why)))


def grant_in(found: Object | None) -> Object:
    """The part of its status that says where pods go. Empty unless it is admitted."""
    is_admitted = found and holds(found, "Admitted")
    return {key: found["status"].get(key) for key in ("admission", "admissionChecks")} if found and is_admitted else {}


def surplus(found: Object, wanted: Object) -> dict[str, int] | None:
    """By pod set, the pods that the stored Workload has beyond what is wanted. None if it does not cover that."""
    given_back = {each["name"]: each["count"] for each in found.get("status", {}).get("reclaimablePods") or ()}
    stored = {each["name"]: each for each in found["spec"]["podSets"]}
    left = {name: each["count"] for name, each in stored.items()}
    for each in wanted["spec"]["podSets"]:
        if each["name"] not in stored or _shape(stored[each["name"]]) != _shape(each):
            return None
        left[each["name"]] -= each["count"]
    is_covered = all(count >= given_back.get(name, 0) for name, count in left.items())
    is_same_queue = found["spec"].get("queueName") == wanted["spec"]["queueName"]
    return {name: count for name, count in left.items() if count} if is_covered and is_same_queue else None


def condition(found: Object, kind: str) -> Object:
    """One of its conditions. Empty if it has none of that type."""
    return next((each for each in found.get("status", {}).get("conditions") or () if each["type"] == kind), {})


def holds(found: Object, kind: str) -> bool:
    """Whether that condition is true."""
    return condition(found, kind).get("status") == "True"


def next_status(found: Object, wanted: Object, record: Record, now: float) -> Object:
    """The Workload's status with our part of it brought up to date."""
    status, changes = dict(found.get("status", {})), list[tuple[str, bool, str, str]]()
    if outcome := record.outcome:
        changes += [("Finished", True, outcome.phase, outcome.cause.message)]
    elif holds(found, "Evicted") and holds(found, "QuotaReserved") and not record.members:
        # Kueue hands the quota on only when we say that the pods have gone.
        eviction = condition(found, "Evicted")
        reason, message = eviction["reason"], eviction.get("message", "")
        changes += [("Requeued", reason in ("Preempted", "NodeFailures"), reason, message)]
        changes += [("QuotaReserved", False, "Pending", message), ("Admitted", False, "NoReservation", message)]
        status.pop("admission", None)
        if holds(found, "Admitted"):
            ran = now - datetime.fromisoformat(condition(found, "Admitted")["lastTransitionTime"]).timestamp()
            status["accumulatedPastExecutionTimeSeconds"] = status.get("accumulatedPastExecutionTimeSeconds", 0) + int(
                ran
            )
    elif holds(found, "Admitted") and record.is_active:
        has_run = not isinstance(record.state, lifecycle.Starting)
        is_whole = has_run and all(slot.member for slot in record.slots if slot.is_active)
        reason = "Started" if is_whole else "WaitForRecovery" if has_run else "WaitForStart"
        changes += [("PodsReady", is_whole, reason, "all tasks have pods" if is_whole else "a task has no pod yet")]
        if (left := surplus(found, wanted)) and not any(slot.is_leaving for slot in record.slots):
            status["reclaimablePods"] = [{"name": name, "count": count} for name, count in left.items()]
    if holds(found, "PodsReady") and not record.is_active and not outcome:
        changes += [("PodsReady", False, "WaitForStart", "its tasks are stopped")]
    return status | {"conditions": _with(found, changes, now)} if changes else status


def _with(found: Object, changes: Iterable[tuple[str, bool, str, str]], now: float) -> list[Object]:
    conditions = {each["type"]: each for each in found.get("status", {}).get("conditions") or ()}
    for kind, is_true, reason, message in changes:
        new = {"type": kind, "status": str(is_true), "reason": reason, "message": message}
        if conditions.get(kind, {}).get("status") != new["status"]:
            new |= {"lastTransitionTime": timestamp(now), "observedGeneration": found["metadata"]["generation"]}
        conditions[kind] = conditions.get(kind, {}) | new
    return list(conditions.values())


def _pod_set(job: str, count: int, pod: Object) -> Object:
    def slim(container: Object) -> Object:
        return {key: container[key] for key in ("name", "resources", "restartPolicy") if key in container}

    spec = pod["spec"]
    main = next(each for each in spec["containers"] if each["name"] == pod["metadata"]["annotations"][MAIN_CONTAINER])
    # These come and go with the image and the source, and ask for no more than the task does.
    free = [{"name": name, "resources": resources_like(main)} for name in (INJECTOR, UNPACKER)]
    template = {key: spec[key] for key in SCHEDULING if key in spec} | {
        "containers": [slim(each) for each in spec["containers"]],
        "initContainers": [slim(each) for each in spec.get("initContainers", ()) if slim(each) not in free],
    }
    metadata = {"annotations": {DIGEST: digest_of(template)}}
    return {"name": pod_set_name(job), "count": count, "template": {"metadata": metadata, "spec": template}}


def _shape(pod_set: Object) -> object:
    return pod_set["template"].get("metadata", {}).get("annotations", {}).get(DIGEST)
