"""Keeps one Cluster's Workload, and tells the loop whether Kueue lets the Cluster run."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NoReturn

from eagerfleet_operator.control.backend import BackendError
from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of
from eagerfleet_operator.kube.objects import workload
from eagerfleet_operator.kube.objects.owner import QUEUE
from eagerfleet_operator.kube.objects.workload import Placement
from eagerfleet_operator.kube.queue_settings import read_placements, read_priority
from eagerfleet_operator.kube.resource import Resource
from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.state import lifecycle
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_runtime.tasks import woken

RETRY_SECONDS = 2.0
# In case the watch of Workloads has missed something.
CHECK_SECONDS = 30.0


class Admission:
    """A Workload is made, replaced and deleted only while the Cluster has no pods, so it always covers them."""

    def __init__(
        self, api: Api, resource: Resource, spec: Callable[[], Spec], record: Record, changed: asyncio.Event
    ) -> None:
        self._api = api
        self._resource = resource
        self._spec = spec
        self._record = record
        self._changed = changed
        self._collection = path_of(workload.API, "workloads", resource.owner.namespace)
        self._path = f"{self._collection}/{workload.name_for(resource.owner)}"
        self._found: Object | None = None
        self._has_read = False
        # By pod set, for the admission that `_found` has.
        self._placements: dict[str, Placement] = {}
        self._trouble: Cause | None = None
        self._wish: tuple[Spec, Mapping[str, str], Object] | None = None

    @property
    def is_queued(self) -> bool:
        """Whether the Cluster has the queue's label, or may still have a Workload."""
        return QUEUE in self._labels or bool(self._found) or (self._record.is_queued and not self._has_read)

    @property
    def halt(self) -> Cause | None:
        """Why the Cluster may have no tasks. One that runs goes on while its Workload cannot be read."""
        found, queue = self._found, self._labels.get(QUEUE)
        if queue is None or (self._record.is_queued and self._record.is_active and not self._has_read):
            return None
        why = workload.why_not_admitted(found, self._wanted) if found else f"it waits to enter the queue {queue}"
        if not why and not self._placements and not self._record.is_active:
            why = "it has just been admitted"
        return (self._trouble or Cause(Reason.QUEUED, why)) if why else None

    def placement(self, job: str) -> Placement:
        """For a new pod of the job. Raises BackendError if that is not known yet."""
        if QUEUE not in self._labels:
            return Placement()
        if self.halt or not (known := self._placements.get(workload.pod_set_name(job))):
            cause = self.halt or self._trouble or Cause(Reason.QUEUED, "its admission has not been read yet")
            raise BackendError(cause.reason, cause.message)
        return known

    def follow(self, record: Record) -> None:
        """Takes in a record that has been committed."""
        self._record = record
        found = self._found
        if record.is_queued and (not found or not record.members or self._next_status() != found.get("status", {})):
            self._resource.has_queue_news.set()

    async def run(self, on_use: Callable[[], None]) -> NoReturn:
        """Runs until it is cancelled. `on_use` is called whenever there is a Workload to watch."""
        while True:
            await self.look()
            if self._found:
                on_use()
            pause = RETRY_SECONDS if self._trouble else CHECK_SECONDS if self.is_queued else None
            await woken(self._resource.has_queue_news, pause)

    async def look(self) -> None:
        """Reads the Workload, and makes the one change to it that is due."""
        if not self.is_queued:
            return
        try:
            await self._read()
            await self._write()
            self._trouble = None
        except ApiError as error:
            # Kueue has written it meanwhile.
            if error.status == 409:
                self._resource.has_queue_news.set()
            elif error.is_unknown_kind:
                self._trouble = Cause(
                    Reason.QUEUE_UNAVAILABLE, f"it has a queue's label, but Kueue ({workload.API}) is not installed"
                )
            else:
                self._trouble = Cause(Reason.QUEUE_UNAVAILABLE, f"its Workload for Kueue cannot be kept: {error}")
        self._changed.set()

    @property
    def _labels(self) -> Mapping[str, str]:
        return self._resource.latest["metadata"].get("labels") or {}

    @property
    def _wanted(self) -> Object:
        """Every pass of the loop asks, so it is worked out only when the spec or the labels change."""
        spec, labels = self._spec(), self._labels
        if not self._wish or self._wish[0] is not spec or self._wish[1] != labels:
            wanted = workload.workload_for(self._resource.owner, labels, replace(self._record, spec=spec))
            self._wish = (spec, labels, wanted)
        return self._wish[2]

    def _next_status(self) -> Object | None:
        if not self._found or QUEUE not in self._labels:
            return None
        # Quota goes back only for a smaller spec that the planner has carried out.
        wanted = self._wanted if self._record.spec == self._spec() else self._found
        return workload.next_status(self._found, wanted, self._record, time.time())

    async def _read(self) -> None:
        before, found = self._found, await self._api.get(self._path)
        self._found, self._has_read = found, True
        grant = workload.grant_in(found)
        if grant != workload.grant_in(before):
            self._placements = {}
        if grant and not self._placements:
            self._placements = await read_placements(self._api, grant)

    async def _write(self) -> None:
        found, record = self._found, self._record
        if found and self._has_to_go(found):
            await self._api.delete(self._path, found["metadata"]["uid"])
            self._found, self._placements = None, {}
            self._resource.has_queue_news.set()
        elif found and (status := self._next_status()) not in (None, found.get("status", {})):
            self._found = await self._api.replace(f"{self._path}/status", found | {"status": status})
        # The record says so first, so that a later operator looks for the Workload whatever the labels are then.
        elif not found and self._is_needed and record.is_queued and isinstance(record.state, lifecycle.Queued):
            wanted = self._wanted
            priority = await read_priority(self._api, self._labels, wanted["spec"]["podSets"])
            self._found = await self._api.create(self._collection, wanted | {"spec": wanted["spec"] | priority})

    @property
    def _is_needed(self) -> bool:
        return QUEUE in self._labels and not self._spec().suspend

    def _has_to_go(self, found: Object) -> bool:
        record = self._record
        is_idle = not record.is_active and not record.members and not record.outcome
        return QUEUE not in self._labels or (
            is_idle and not (self._is_needed and workload.is_same(found, self._wanted))
        )
