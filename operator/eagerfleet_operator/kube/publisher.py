"""Writes status and Events, behind the loop and with few writes."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from typing import NoReturn

from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of
from eagerfleet_operator.kube.objects.owner import JOB
from eagerfleet_operator.kube.resource import Resource
from eagerfleet_operator.report.conditions import Troubles, conditions_of
from eagerfleet_operator.spec.status import Condition, Status, timestamp
from eagerfleet_operator.state.reasons import Note, Reason
from eagerfleet_runtime.tasks import background, woken
from eagerfleet_runtime.timing import Backoff, Deadline

log = logging.getLogger(__name__)

MAX_QUEUED_EVENTS = 100
MAX_EVENT_LENGTH = 1000
FIRST_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 4.0
# How long a change of status may wait for the next, by phase. A change of phase or of a condition never waits.
LAZY_SECONDS = {"Ready": 0.1, "Pending": 2.0, "Degraded": 2.0}
# It waits longer while the API server is slow.
LAZY_PER_SECOND_TAKEN, MAX_EXTRA_SECONDS = 10, 10.0
# The least time from one write to the next, if only the progress has changed.
PROGRESS_SECONDS = 10.0
BLANK = {"phase": "Pending", "reason": "", "message": "", "epoch": 0, "ready": "0/0", "jobs": {}, "failures": []}


class Publisher:
    """Keeps the latest status and a queue of Events, and writes them as the API server allows."""

    def __init__(self, api: Api, resource: Resource) -> None:
        self._api = api
        self._resource = resource
        self._latest: Object = resource.latest.get("status", {})
        self._written = self._latest
        self._notes: deque[Note] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._has_status = asyncio.Event()
        self._has_notes = asyncio.Event()

    @property
    def status(self) -> Status:
        """The latest status, which at first is what an earlier operator wrote."""
        return Status.model_validate(BLANK | {"name": self._resource.owner.name} | self._latest)

    def completed(self, status: Status, generation: int, troubles: Troubles) -> Object:
        """The status as it is stored, with its conditions."""
        earlier = [Condition.model_validate(each) for each in self._latest.get("conditions", ())]
        labels = self._resource.owner.selector("task") | {JOB: "worker"}
        additions = {
            "conditions": conditions_of(time.time(), status, generation, troubles, earlier),
            "observed_generation": generation,
            "selector": ",".join(f"{key}={value}" for key, value in labels.items()),
        }
        return status.model_copy(update=additions).to_json()

    def set_status(self, status: Object) -> None:
        """Replaces the status that is to be written. A newly refused edit also gets an Event."""
        if status == self._latest:
            return
        if (refusal := _invalidity(status)) and refusal != _invalidity(self._latest) and status["epoch"]:
            self.add_notes([Note(Reason.INVALID_SPEC, refusal, is_warning=True)])
        self._latest = status
        self._has_status.set()

    def add_notes(self, notes: Sequence[Note]) -> None:
        """Queues Events. If too many wait, the oldest are dropped."""
        if notes:
            self._notes.extend(notes)
            self._has_notes.set()

    async def run(self) -> NoReturn:
        """Writes until it is cancelled."""
        async with background() as tasks:
            tasks.start(self._write_events())
            await self._write_statuses()

    async def _write_statuses(self) -> NoReturn:
        resource, backoff, taken = self._resource, Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS), 0.0
        progress_due = Deadline(0)
        while True:
            while self._latest == self._written:
                await woken(self._has_status, None)
            while _has_only_stepped(self._written, self._latest) and not progress_due.has_passed:
                await woken(self._has_status, progress_due.left)
            lazy = LAZY_SECONDS.get(self._latest["phase"], 0)
            due = Deadline(lazy and lazy + min(LAZY_PER_SECOND_TAKEN * taken, MAX_EXTRA_SECONDS))
            while _gist(self._latest) == _gist(self._written) and not due.has_passed:
                await woken(self._has_status, due.left)
            # Until the answer comes, we do not know what is stored.
            status, self._written, began = self._latest, {}, time.monotonic()
            try:
                await self._api.put_field(f"{resource.path}/status", resource.owner.uid, "/status", status)
                self._written, taken, progress_due = status, time.monotonic() - began, Deadline(PROGRESS_SECONDS)
                backoff.reset()
            except ApiError as error:
                log.warning("%s: cannot write status: %s", resource, error)
                await asyncio.sleep(backoff.next())

    async def _write_events(self) -> NoReturn:
        backoff = Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
        while True:
            while not self._notes:
                await woken(self._has_notes, None)
            note = self._notes.popleft()
            try:
                await self._api.create(path_of("v1", "events", self._resource.owner.namespace), self._event(note))
                backoff.reset()
            except ApiError as error:
                log.warning("%s: cannot write an Event: %s", self._resource, error)
                if error.cause.reason is Reason.API_UNAVAILABLE:
                    self._notes.appendleft(note)
                await asyncio.sleep(backoff.next())

    def _event(self, note: Note) -> Object:
        owner, now = self._resource.owner, timestamp(time.time())
        return {
            "metadata": {"generateName": f"{owner.name}."},
            "involvedObject": owner.reference | {"namespace": owner.namespace},
            "type": "Warning" if note.is_warning else "Normal",
            "reason": note.reason,
            "message": note.message[:MAX_EVENT_LENGTH],
            "source": {"component": "eagerfleet"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }


def _has_only_stepped(old: Object, new: Object) -> bool:
    return "progress" in old and old | {"progress": None} == new | {"progress": None}


def _gist(status: Object) -> object:
    truths = [each["status"] for each in status.get("conditions", ())]
    return status.get("phase"), status.get("observedGeneration"), truths


def _invalidity(status: Object) -> str | None:
    conditions = (each for each in status.get("conditions", ()) if each["type"] == "SpecAccepted")
    return next((each["message"] for each in conditions if each["reason"] == Reason.INVALID_SPEC), None)
