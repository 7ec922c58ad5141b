"""Carries out actions on one Cluster's pods."""

import math
import time

from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of
from eagerfleet_operator.kube.objects.neighbours import SAFE_TO_EVICT
from eagerfleet_operator.kube.objects.owner import UID, Owner
from eagerfleet_operator.kube.objects.pod_building import build_pod, role_annotations, role_labels, sample_pod
from eagerfleet_operator.kube.objects.supporting_objects import secret, secret_place
from eagerfleet_operator.kube.objects.workload import Placement
from eagerfleet_operator.kube.owned_objects import NameTakenError, OwnedObjects
from eagerfleet_operator.kube.pod_cache import PodCache, version_of
from eagerfleet_operator.kube.resource import Resource
from eagerfleet_operator.planner.actions import Delete
from eagerfleet_operator.state.launch import Launch
from eagerfleet_operator.state.members import Member
from eagerfleet_operator.state.reasons import Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_runtime.authority import Authority


class PodKeeper:
    """Writes pods, and puts each answer into the cache, so that the planner sees its own actions at once."""

    def __init__(self, api: Api, owned: OwnedObjects, resource: Resource) -> None:
        self.cache = PodCache()
        self._api = api
        self._owned = owned
        self._resource = resource

    @property
    def _owner(self) -> Owner:
        return self._resource.owner

    def _path(self, name: str = "") -> str:
        return path_of("v1", "pods", self._owner.namespace, name)

    async def load(self, record: Record) -> None:
        """Fills the cache."""
        listed = await self._api.list(self._path(), labelSelector=f"{UID}={self._owner.uid}")
        self.cache.see_all(filter(self._owner.owns, listed["items"]), version_of(listed))
        # A missing pod may have existed and still run on a lost node, so it is not created again under that name.
        for member in record.members:
            if member.name not in self.cache.pods:
                self.cache.bury(member.name)

    async def try_out(self, record: Record, job: str, launch: Launch) -> None:
        """Has the API server judge the job's pod, without creating one."""
        pod = sample_pod(self._owner, record, job, launch)
        await self._api.create_pod(self._path(), pod, dryRun="All", fieldValidation="Strict")

    async def create(
        self, record: Record, member: Member, index: int | None, authority: Authority, placement: Placement
    ) -> None:
        """Creates a member's pod and the Secret with its token and identity.

        The Secret comes first, so that the kubelet finds it. The pod then becomes its owner, so that both go together.
        """
        place, wanted = secret_place(member.name), placement.applied_to(build_pod(self._owner, record, member, index))
        try:
            held = None
            if not member.is_coordinator:
                content = secret(token=authority.token(member.name), identity=authority.identity(member.name))
                whole = self._owned.whole(place, content | {"immutable": True})
                held = await self._create_once(self._owned.collection(place), whole)
            try:
                pod = await self._create_once(self._path(), wanted)
            except (ApiError, NameTakenError) as error:
                if held and error.cause.reason is not Reason.API_UNAVAILABLE:
                    await self._api.delete(self._owned.path(place), held["metadata"]["uid"])
                raise
        except NameTakenError as error:
            self.cache.bury(member.name, error.cause)
            return
        self.cache.see(pod)
        if held:
            heir = {"apiVersion": "v1", "kind": "Pod", "name": member.name, "uid": pod["metadata"]["uid"]}
            await self._api.put_field(
                self._owned.path(place), held["metadata"]["uid"], "/metadata/ownerReferences", [heir]
            )

    async def _create_once(self, path: str, whole: Object) -> Object:
        try:
            return await (self._api.create_pod if whole["kind"] == "Pod" else self._api.create)(path, whole)
        except ApiError as error:
            name = whole["metadata"]["name"]
            found = await self._api.get(f"{path}/{name}") if error.status == 409 else None
            if not found:
                raise
        if not self._owner.owns(found):
            raise NameTakenError(whole["kind"], name)
        return found

    async def label(self, record: Record, name: str, index: int | None) -> None:
        """Gives a pod the labels of a slot, or of a spare, and tells autoscalers which it is."""
        member = next(each for each in record.members if each.name == name)
        annotations = role_annotations(self._owner, record, member, index)
        marks = {
            "labels": role_labels(member.job, index),
            "annotations": {SAFE_TO_EVICT: annotations.get(SAFE_TO_EVICT)},
        }
        await self._merge(name, marks, {})

    async def stop(self, name: str) -> None:
        """Has the kubelet end a pod's containers, which keeps their logs."""
        await self._merge(name, {}, {"activeDeadlineSeconds": 1})

    async def _merge(self, name: str, metadata: Object, spec: Object) -> None:
        # A UID cannot be changed, so naming ours makes the patch fail on any other pod of that name.
        if uid := self.cache.uids.get(name):
            self.cache.see(await self._api.merge(self._path(name), {"metadata": metadata | {"uid": uid}, "spec": spec}))

    async def terminate(self, name: str, grace_seconds: int) -> None:
        """Begins a pod's deletion, and keeps it in the cache until it has ended."""
        uid = self.cache.uids.get(name)
        if uid and (pod := await self._api.delete(self._path(name), uid, gracePeriodSeconds=grace_seconds)):
            self.cache.see(pod)
        else:
            self.cache.bury(name)

    async def delete(self, action: Delete) -> None:
        """Deletes a pod, with the time until the action's deadline as its grace period."""
        if uid := self.cache.uids.get(action.member):
            # A grace period of zero would remove the pod without waiting for its node.
            grace = 0 if action.is_forced else max(math.ceil((action.deadline or 0) - time.time()), 1)
            await self._api.delete(self._path(action.member), uid, gracePeriodSeconds=grace)
        self.cache.forget(action.member)
