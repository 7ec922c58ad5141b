"""One Cluster's pods, from watches, lists and the answers to our own writes, which arrive in any order."""

from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Any

from eagerfleet_operator.kube.objects.pod_reading import DELETED, read_pod
from eagerfleet_operator.state.observed import Pod
from eagerfleet_operator.state.reasons import Cause

Object = dict[str, Any]

MAX_FORGOTTEN = 8192


def version_of(found: Object) -> int:
    """The resourceVersion of an object or a list."""
    return int(found["metadata"]["resourceVersion"])


class PodCache:
    """The newest known version of each pod."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        # Only of those that exist.
        self.uids: dict[str, str] = {}
        self._versions: dict[str, int] = {}
        # So that late news of a pod that is gone does not bring it back. Oldest first.
        self._forgotten: dict[str, None] = {}

    def see(self, found: Object) -> bool:
        """Takes in a version of a pod. True if the planner would notice the change."""
        name = found["metadata"]["name"]
        is_gone = name in self._forgotten or (name in self.pods and name not in self.uids)
        if is_gone or version_of(found) <= self._versions.get(name, 0):
            return False
        before = self.pods.get(name)
        self.pods[name], self.uids[name], self._versions[name] = (
            read_pod(found),
            found["metadata"]["uid"],
            version_of(found),
        )
        return self.pods[name] != before

    def see_all(self, found: Iterable[Object], version: int) -> bool:
        """Takes in a whole list, as of that version. True if the planner would notice."""
        listed = {each["metadata"]["name"]: each for each in found}
        return any([self.bury_missing(listed, version), *map(self.see, listed.values())])

    def bury_missing(self, listed: Container[str], version: int) -> bool:
        """Takes in the names in a whole list, as of that version. True if it lacks a pod that it should have."""
        missing = [name for name, seen in self._versions.items() if name not in listed and seen <= version]
        for name in missing:
            self.bury(name)
        return bool(missing)

    def bury(self, name: str, cause: Cause = DELETED) -> None:
        """Marks a pod as gone. It stays here until the planner has seen that and asks for its deletion."""
        if name not in self._forgotten:
            pod = self.pods.get(name, Pod())
            self.pods[name] = replace(pod, ending=pod.ending or pod.eviction or cause, is_stopped=True)
            self.uids.pop(name, None)
            self._versions.pop(name, None)

    def forget(self, name: str) -> None:
        """Drops a pod that we have deleted, for good."""
        for table in (self.pods, self.uids, self._versions):
            table.pop(name, None)
        self._forgotten[name] = None
        if len(self._forgotten) > MAX_FORGOTTEN:
            del self._forgotten[next(iter(self._forgotten))]
