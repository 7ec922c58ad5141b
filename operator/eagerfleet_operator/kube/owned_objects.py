"""Reads and writes objects by name, and refuses to touch one that the Cluster does not own."""

import base64

from eagerfleet_operator.control.backend import BackendError
from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of
from eagerfleet_operator.kube.objects.digest import DIGEST, digest_of
from eagerfleet_operator.kube.objects.owner import Owner
from eagerfleet_operator.kube.objects.supporting_objects import Place
from eagerfleet_operator.state.reasons import Reason


class NameTakenError(BackendError):
    """An object that we need to create exists, and has another owner."""

    def __init__(self, kind: str, name: str) -> None:
        super().__init__(Reason.NAME_TAKEN, f"the {kind} {name} exists, and does not belong to this Cluster")


class OwnedObjects:
    """One Cluster's objects other than pods."""

    def __init__(self, api: Api, owner: Owner) -> None:
        self._api = api
        self._owner = owner
        self._kept: dict[Place, Object | None] = {}

    def collection(self, place: Place) -> str:
        """The path at which such an object is created."""
        return path_of(place.api_version, place.plural, self._owner.namespace)

    def path(self, place: Place) -> str:
        """The object's own path."""
        return f"{self.collection(place)}/{place.name}"

    def whole(self, place: Place, content: Object) -> Object:
        """The object with this content, and with our metadata."""
        return {
            "apiVersion": place.api_version,
            "kind": place.kind,
            "metadata": self._owner.metadata(place.name),
        } | content

    async def read(self, place: Place) -> Object | None:
        """The object, or None if there is none."""
        found = await self._api.get(self.path(place))
        if found and not self._owner.owns(found):
            raise NameTakenError(place.kind, place.name)
        return found

    async def read_secret(self, place: Place, key: str) -> str | None:
        """One value of a Secret, or None."""
        found = await self.read(place)
        return base64.b64decode(found["data"][key]).decode() if found and key in found.get("data", {}) else None

    async def keep(self, wanted: dict[Place, Object | None], *, is_thorough: bool) -> None:
        """Creates, updates and removes objects. Unless `is_thorough`, only those that changed since the last call."""
        for place, content in (dict.fromkeys(self._kept) | wanted).items():
            if is_thorough or place not in self._kept or self._kept[place] != content:
                await (self._ensure(place, content) if content else self._remove(place))
                self._kept[place] = content

    async def create_all(self, wanted: dict[Place, Object | None]) -> None:
        """Creates the objects of a new Cluster, without a look first. One that exists after all is kept as usual."""
        for place, content in wanted.items():
            try:
                if content:
                    await self._create(place, content)
            except ApiError as error:
                # Admission, a quota for one, comes before the check of the name.
                if not content or error.cause.reason is Reason.API_UNAVAILABLE:
                    raise
                await self._ensure(place, content)
            self._kept[place] = content

    async def _create(self, place: Place, content: Object) -> None:
        whole = self.whole(place, content)
        whole["metadata"]["annotations"] = {DIGEST: digest_of(content)}
        try:
            await self._api.create(self.collection(place), whole, fieldValidation="Strict")
        except ApiError as error:
            if error.is_unknown_kind:
                raise ApiError(404, f"this cluster has no {place.kind} of {place.api_version}; install it") from None
            raise

    async def _ensure(self, place: Place, content: Object) -> None:
        if not (found := await self.read(place)):
            await self._create(place, content)
        elif (annotations := found["metadata"].get("annotations", {})).get(DIGEST) != (digest := digest_of(content)):
            metadata = found["metadata"] | {"annotations": annotations | {DIGEST: digest}}
            await self._api.replace(self.path(place), self.whole(place, content) | {"metadata": metadata})

    async def _remove(self, place: Place) -> None:
        found = await self._api.get(self.path(place))
        if found and self._owner.owns(found):
            await self._api.delete(self.path(place), found["metadata"]["uid"])
