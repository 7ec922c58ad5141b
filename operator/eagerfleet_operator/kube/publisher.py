"""Writes status and Events, behind the loop and with few writes."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence

from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of
from eagerfleet_operator.kube.objects.owner import JOB, Owner
from eagerfleet_operator.planner.actions import Note
from eagerfleet_operator.spec.model import API_VERSION, PLURAL
from eagerfleet_operator.spec.status import Condition, Status, timestamp
from eagerfleet_operator.state.record import Cause
from eagerfleet_runtime.tasks import race, woken

log = logging.getLogger(__name__)

MAX_QUEUED_EVENTS = 100
MAX_EVENT_LENGTH = 1000
RETRY_SECONDS = 1.0
# How long a change may wait for the next. One of phase or of a condition's truth never does.
LAZY_SECONDS = {"Ready": 0.1, "Pending": 2.0, "Degraded": 2.0}


def completed(status: Status, owner: Owner, generation: int, refusal: Cause | None, earlier: Object) -> Object:
    """The status with its conditions. Those whose truth is as in `earlier` keep their time."""
    present, accepted = Cause(status.reason, status.message), Cause("Accepted", "the spec is in force")
    truths = {phase: (status.phase == phase, present) for phase in ("Ready", "Succeeded", "Failed")}
    times = {(each["type"], each["status"]): each["lastTransitionTime"] for each in earlier.get("conditions", ())}
    conditions = [
        Condition(
            type=kind,
            status="True" if holds else "False",
            reason=cause.reason,
            message=cause.message if holds or kind in ("Ready", "SpecAccepted") else "",
            last_transition_time=times.get((kind, str(holds))) or timestamp(time.time()),
            observed_generation=generation,
        )
        for kind, (holds, cause) in (truths | {"SpecAccepted": (refusal is None, refusal or accepted)}).items()
    ]
    selector = ",".join(f"{key}={value}" for key, value in (owner.selector("task") | {JOB: "worker"}).items())
    return status.model_copy(
        update={"conditions": conditions, "observed_generation": generation, "selector": selector}
    ).to_json()


def _gist(status: Object) -> object:
    return (
        status.get("phase"),
        status.get("observedGeneration"),
        [each["status"] for each in status.get("conditions", ())],
    )


class Publisher:
    def __init__(self, api: Api, owner: Owner, written: Object) -> None:
        self.latest = written
        self._api = api
        self._owner = owner
        self._written = written
        self._notes: deque[Note] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._has_status = asyncio.Event()
        self._has_notes = asyncio.Event()

    def set_status(self, status: Object) -> None:
        if status != self.latest:
            self.latest = status
            self._has_status.set()

    def add_notes(self, notes: Sequence[Note]) -> None:
        if notes:
            self._notes.extend(notes)
            self._has_notes.set()

    async def run(self) -> None:
        await race(self._write_statuses(), self._write_events())

    async def _write_statuses(self) -> None:
        path = f"{path_of(API_VERSION, PLURAL, self._owner.namespace, self._owner.name)}/status"
        while True:
            while self.latest == self._written:
                await woken(self._has_status, None)
            due = time.monotonic() + LAZY_SECONDS.get(self.latest["phase"], 0)
            while _gist(self.latest) == _gist(self._written) and (left := due - time.monotonic()) > 0:
                await woken(self._has_status, left)
            status = self.latest
            try:
                await self._api.put_field(path, self._owner.uid, "/status", status)
                self._written = status
            except ApiError as error:
                log.warning("%s: cannot write status: %s", self._owner.name, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _write_events(self) -> None:
        while True:
            while not self._notes:
                await woken(self._has_notes, None)
            note = self._notes.popleft()
            try:
                await self._api.create(path_of("v1", "events", self._owner.namespace), self._event(note))
            except ApiError as error:
                log.warning("%s: cannot write an Event: %s", self._owner.name, error)
                if error.cause.reason == "ApiUnavailable":
                    self._notes.appendleft(note)
                await asyncio.sleep(RETRY_SECONDS)

    def _event(self, note: Note) -> Object:
        owner, now = self._owner, timestamp(time.time())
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
