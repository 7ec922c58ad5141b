"""Reads what a cluster's administrators have set up for Kueue: flavors and priorities."""

from collections.abc import Mapping

from eagerfleet_operator.kube.api import Api, Object, path_of
from eagerfleet_operator.kube.objects.owner import KUEUE
from eagerfleet_operator.kube.objects.workload import API, PRIORITY, Placement

SCHEDULING = "scheduling.k8s.io"


async def read_placements(api: Api, status: Object) -> dict[str, Placement]:
    """By pod set, for the status of a Workload that has been admitted."""
    assignments = status["admission"]["podSetAssignments"]
    names = {each["name"]: sorted(set(each.get("flavors", {}).values())) for each in assignments}
    flavors = {}
    for name in set().union(*names.values()):
        flavors[name] = (await api.read(path_of(API, "resourceflavors", None, name))).get("spec", {})
    updates = [each for check in status.get("admissionChecks") or () for each in check.get("podSetUpdates") or ()]
    return {
        pod_set: Placement([flavors[each] for each in own], [each for each in updates if each["name"] == pod_set])
        for pod_set, own in names.items()
    }


async def read_priority(api: Api, labels: Mapping[str, str], pod_sets: list[Object]) -> Object:
    """Fields of a Workload's spec. As for a Job: by the label, or else the pods' class, or else the default class."""
    if name := labels.get(PRIORITY):
        found = await api.read(path_of(API, "workloadpriorityclasses", None, name))
        return _fields(KUEUE, "WorkloadPriorityClass", found)
    name = next(filter(None, (each["template"]["spec"].get("priorityClassName") for each in pod_sets)), None)
    for found in (await api.list(path_of(f"{SCHEDULING}/v1", "priorityclasses", None)))["items"]:
        if found["metadata"]["name"] == name or (not name and found.get("globalDefault")):
            return _fields(SCHEDULING, "PriorityClass", found)
    return {}


def _fields(group: str, kind: str, found: Object) -> Object:
    reference = {"group": group, "kind": kind, "name": found["metadata"]["name"]}
    return {"priority": found.get("value", 0), "priorityClassRef": reference}
