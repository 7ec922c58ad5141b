"""Keeps a Cluster's Secrets, Service, NetworkPolicy and the like in line with its record."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from eagerfleet_operator.control.backend import BackendError
from eagerfleet_operator.kube.api import Object
from eagerfleet_operator.kube.objects.supporting_objects import Place
from eagerfleet_operator.kube.owned_objects import OwnedObjects
from eagerfleet_operator.state.reasons import Cause
from eagerfleet_operator.state.record import Record
from eagerfleet_runtime.tasks import woken

RETRY_SECONDS = 2.0
# How soon an object that someone has deleted is put back.
CHECK_SECONDS = 60.0

Wanted = Callable[[Record], dict[Place, Object | None]]


class SupportKeeper:
    """Works beside the loop, so that trouble with one of these objects never holds up a repair."""

    def __init__(self, owned: OwnedObjects, wanted: Wanted, record: Record, changed: asyncio.Event) -> None:
        # Why one of the objects is not as it should be.
        self.trouble: Cause | None = None
        self._owned = owned
        self._wanted = wanted
        self._record = record
        self._changed = changed
        self._is_committed = asyncio.Event()

    def follow(self, record: Record) -> None:
        """Takes in a record that has been committed."""
        self._record = record
        self._is_committed.set()

    async def create(self) -> None:
        """Makes the objects of a new Cluster."""
        await self._owned.create_all(self._wanted(self._record))

    async def run(self) -> NoReturn:
        """Keeps the objects after each commit, and thoroughly now and then."""
        is_thorough = False
        while True:
            trouble = None
            try:
                await self._owned.keep(self._wanted(self._record), is_thorough=is_thorough)
            except BackendError as error:
                trouble = error.cause
            if trouble != self.trouble:
                self.trouble = trouble
                self._changed.set()
            is_thorough = not await woken(self._is_committed, RETRY_SECONDS if trouble else CHECK_SECONDS)
