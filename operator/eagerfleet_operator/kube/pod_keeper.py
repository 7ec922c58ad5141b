"""Carries out actions on one Cluster's pods."""

from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of
from eagerfleet_operator.kube.objects.owner import UID, Owner
from eagerfleet_operator.kube.objects.pod_building import build_pod, role_labels
from eagerfleet_operator.kube.objects.supporting_objects import secret, secret_place
from eagerfleet_operator.kube.owned_objects import NameTakenError, OwnedObjects
from eagerfleet_operator.kube.pod_cache import PodCache, version_of
from eagerfleet_operator.state.record import COORDINATOR, Member, Record
from eagerfleet_proto.control import tokens

# A member that we delete has been replaced already.
GRACE_SECONDS = 2


class PodKeeper:
    def __init__(self, api: Api, owned: OwnedObjects, owner: Owner) -> None:
        self.owner = owner
        self.cache = PodCache()
        self._api = api
        self._owned = owned

    def _path(self, name: str = "") -> str:
        return path_of("v1", "pods", self.owner.namespace, name)

    async def load(self, record: Record) -> None:
        listed = await self._api.list(self._path(), labelSelector=f"{UID}={self.owner.uid}")
        self.cache.see_all(filter(self.owner.owns, listed["items"]), version_of(listed))
        # One may have existed and still run, so its name is not used again.
        for member in record.members:
            if member.name not in self.cache.pods:
                self.cache.bury(member.name)

    async def try_out(self, record: Record, job: str) -> None:
        """Has the API server judge the job's pod, without creating one."""
        member = Member(f"{self.owner.name}-{record.salt}-trial", job, template="", created_at=0)
        await self._api.create(
            self._path(), build_pod(self.owner, record, member, 0), dryRun="All", fieldValidation="Strict"
        )

    async def create(self, record: Record, member: Member, index: int | None, key: str) -> None:
        """The token's Secret comes first, so that the kubelet finds it. The pod then inherits it."""
        place = secret_place(member.name)
        try:
            held = None
            if member.job != COORDINATOR:
                whole = self._owned.whole(place, secret(token=tokens.mint(key, member.name)) | {"immutable": True})
                held = await self._create_once(self._owned.path(place, is_named=False), whole)
            try:
                pod = await self._create_once(self._path(), build_pod(self.owner, record, member, index))
            except (ApiError, NameTakenError) as error:
                if held and error.cause.reason != "ApiUnavailable":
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
            return await self._api.create(path, whole)
        except ApiError as error:
            name = whole["metadata"]["name"]
            found = await self._api.get(f"{path}/{name}") if error.status == 409 else None
            if not found:
                raise
        if not self.owner.owns(found):
            raise NameTakenError(whole["kind"], name)
        return found

    async def label(self, name: str, job: str, index: int | None) -> None:
        await self._merge(name, {"labels": role_labels(job, index)}, {})

    async def stop(self, name: str) -> None:
        await self._merge(name, {}, {"activeDeadlineSeconds": 1})

    async def _merge(self, name: str, metadata: Object, spec: Object) -> None:
        # A UID cannot be changed, so naming ours makes the patch fail on any other pod of that name.
        if uid := self.cache.uids.get(name):
            self.cache.see(await self._api.merge(self._path(name), {"metadata": metadata | {"uid": uid}, "spec": spec}))

    async def delete(self, name: str, *, is_forced: bool) -> None:
        if uid := self.cache.uids.get(name):
            await self._api.delete(self._path(name), uid, gracePeriodSeconds=0 if is_forced else GRACE_SECONDS)
        self.cache.forget(name)
