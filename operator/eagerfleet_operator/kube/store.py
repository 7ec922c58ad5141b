"""The record, in a ConfigMap."""

import base64

from eagerfleet_operator.kube.api import Api, ApiError
from eagerfleet_operator.kube.objects.supporting_objects import Place
from eagerfleet_operator.kube.owned_objects import OwnedObjects
from eagerfleet_operator.state.record import Record
from eagerfleet_operator.state.storage import RECORD_KEY, pack, record_name, unpack


class ConflictError(Exception):
    """The stored record is not the one that we planned from."""


class Store:
    """Writes by compare-and-swap, so that two operators can never both act on their own decisions."""

    def __init__(self, api: Api, owned: OwnedObjects, cluster: str) -> None:
        self._api = api
        self._owned = owned
        self._place = Place("v1", "ConfigMap", "configmaps", record_name(cluster))
        self._version: str | None = None

    async def load(self) -> Record | None:
        """The stored record, if there is one."""
        found = await self._owned.read(self._place)
        self._version = found["metadata"]["resourceVersion"] if found else None
        return unpack(base64.b64decode(found.get("binaryData", {}).get(RECORD_KEY, ""))) if found else None

    async def save(self, record: Record) -> None:
        """Stores a record. Raises `ConflictError` if another was stored since our last load or save."""
        owned, place = self._owned, self._place
        whole = owned.whole(place, {"binaryData": {RECORD_KEY: base64.b64encode(pack(record)).decode()}})
        try:
            if self._version:
                whole["metadata"]["resourceVersion"] = self._version
                stored = await self._api.replace(owned.path(place), whole)
            else:
                stored = await self._api.create(owned.collection(place), whole)
        except ApiError as error:
            if error.status == 409:
                raise ConflictError(str(error)) from None
            if error.status == 404:
                # Someone deleted it. The next try puts it back.
                self._version = None
            raise
        self._version = stored["metadata"]["resourceVersion"]
