"""The backend for one Cluster on Kubernetes."""

import asyncio
import logging
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eagerfleet_operator.control.backend import BackendError
from eagerfleet_operator.control.loop import Loop
from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of
from eagerfleet_operator.kube.objects.owner import Owner
from eagerfleet_operator.kube.objects.supporting_objects import secret_place, supporting_objects
from eagerfleet_operator.kube.owned_objects import OwnedObjects
from eagerfleet_operator.kube.pod_keeper import PodKeeper
from eagerfleet_operator.kube.publisher import Publisher, completed
from eagerfleet_operator.kube.settings import Settings
from eagerfleet_operator.kube.store import ConflictError, Store
from eagerfleet_operator.planner.actions import Action, Create, Delete, Expire, Label, Note, Stop
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.model import API_VERSION, PLURAL, Spec
from eagerfleet_operator.spec.status import Status
from eagerfleet_operator.spec.validation import check_spec
from eagerfleet_operator.state.observed import Pod
from eagerfleet_operator.state.record import COORDINATOR, Cause, Record, UnreadableRecordError
from eagerfleet_operator.state.view import template_of
from eagerfleet_proto.control import ports, tokens
from eagerfleet_runtime.tasks import race, woken

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0
FIXTURE_CHECK_SECONDS = 60.0
# If the record was lost, status is the only witness of the last epoch, and it can lag.
LOST_RECORD_EPOCHS = 1000


class KubeBackend:
    is_local = False
    key: str
    spec: Spec
    _record: Record

    def __init__(self, api: Api, settings: Settings, resource: Object) -> None:
        owner = Owner.of(resource)
        self.changed = asyncio.Event()
        self._api = api
        self._settings = settings
        self._resource = resource
        self._path = path_of(API_VERSION, PLURAL, owner.namespace, owner.name)
        self._owned = OwnedObjects(api, owner)
        self.keeper = PodKeeper(api, self._owned, owner)
        self._store = Store(api, self._owned, owner.name)
        self._publisher = Publisher(api, owner, resource.get("status", {}))
        self._is_edited = asyncio.Event()
        self._is_committed = asyncio.Event()
        self._reviewing = asyncio.Lock()
        # The latest generation that was reviewed, and why it or one of the Cluster's objects is not in force.
        self._generation = 0
        self._refusal: Cause | None = None
        self._fixture_trouble: Cause | None = None

    def offer(self, resource: Object) -> None:
        generation = resource["metadata"]["generation"]
        if generation >= self._resource["metadata"]["generation"]:
            self._resource, self.keeper.owner = resource, Owner.of(resource)
        if generation > self._generation:
            self._is_edited.set()

    async def run(self) -> None:
        await race(self._publisher.run(), self._keep_running())

    async def _keep_running(self) -> None:
        """Whatever goes wrong here, it is this Cluster's trouble alone."""
        owner = self.keeper.owner
        while True:
            try:
                await self._prepare()
                loop = Loop(self, self._record, owner.namespace)
                await race(loop.run(), self._review_edits(), self._keep_fixtures())
            except ConflictError:
                log.info("%s/%s: the record has changed; reading it again", owner.namespace, owner.name)
                await asyncio.sleep(RETRY_SECONDS / 10)
                continue
            except BadInputError as error:
                self._report_standstill(Cause("InvalidSpec", "; ".join(error.faults)))
                await woken(self._is_edited, FIXTURE_CHECK_SECONDS)
                continue
            except BackendError as error:
                self._report_standstill(error.cause)
            except UnreadableRecordError as error:
                self._report_standstill(Cause("UnreadableRecord", str(error)))
            except Exception as error:
                log.exception("%s/%s: starting over", owner.namespace, owner.name)
                self._report_standstill(Cause("InternalError", repr(error)))
            await woken(self._is_edited, RETRY_SECONDS)

    async def _prepare(self) -> None:
        stored = await self._store.load()
        self._record = stored or self._first_record()
        self.spec, self._generation = self._record.spec, 0
        await self._review()
        if not stored:
            if self._refusal:
                raise BadInputError(self._refusal.message)
            self._record = replace(self._record, spec=self.spec)
        self.key = await self._owned.read_secret(secret_place(f"{self._record.name}-key"), "key") or tokens.new_key()
        await self.keeper.load(self._record)
        # No pod may start before its NetworkPolicy. But repairs must not wait for an object that has become troubled.
        if not stored:
            await self._owned.keep(self._fixtures(), is_thorough=True)

    def _first_record(self) -> Record:
        owner, status = self.keeper.owner, self._publisher.latest
        if status.get("phase") in ("Succeeded", "Failed"):
            raise UnreadableRecordError("the Cluster has ended, and its record is gone")
        epoch = status["epoch"] + LOST_RECORD_EPOCHS if status.get("epoch") else 0
        spec = check_spec(self._resource.get("spec"))
        return Record(owner.uid, owner.name, secrets.token_hex(2), self._settings.image, spec, epoch=epoch)

    def _report_standstill(self, cause: Cause) -> None:
        owner, earlier = self.keeper.owner, self._publisher.latest
        log.warning("%s/%s: %s: %s", owner.namespace, owner.name, cause.reason, cause.message)
        if cause.reason == "ApiUnavailable" or earlier.get("phase") in ("Succeeded", "Failed"):
            return
        if earlier.get("reason") != cause.reason:
            self._publisher.add_notes([Note(cause.reason, cause.message, is_warning=True)])
        blank = {"name": owner.name, "epoch": 0, "ready": "0/0", "jobs": {}, "failures": []}
        phase = "Degraded" if earlier.get("phase") in ("Ready", "Degraded") else "Pending"
        status = Status.model_validate(
            blank | earlier | {"phase": phase, "reason": cause.reason, "message": cause.message}
        )
        self._publisher.set_status(completed(status, owner, self._resource["metadata"]["generation"], cause, earlier))

    async def _review_edits(self) -> None:
        pause = None
        while True:
            await woken(self._is_edited, pause)
            try:
                await self._review()
                pause = None
            except BackendError:
                pause = RETRY_SECONDS

    async def _review(self) -> None:
        """An edit that cannot be carried out leaves the last accepted spec in force."""
        async with self._reviewing:
            resource = self._resource
            if resource["metadata"]["generation"] <= self._generation:
                return
            try:
                spec = check_spec(resource.get("spec"))
                await self._try_templates(spec)
                self.spec, self._refusal = spec, None
            except BadInputError as error:
                self._refusal = Cause("InvalidSpec", "; ".join(error.faults))
                if self._record.revision:
                    self._publisher.add_notes([Note("InvalidSpec", self._refusal.message, is_warning=True)])
            self._generation = resource["metadata"]["generation"]
            self.changed.set()

    async def _try_templates(self, spec: Spec) -> None:
        old = self._record
        jobs = [name for name, job in spec.jobs.items() if job.template or job.resources or job.image or job.env]
        for job in [*jobs, *[COORDINATOR] * bool(spec.coordinator)]:
            if (
                old.revision
                and job in (*old.spec.jobs, COORDINATOR)
                and template_of(old.spec, job) == template_of(spec, job)
            ):
                continue
            try:
                await self.keeper.try_out(replace(old, spec=spec), job)
            except ApiError as error:
                # Quota and admission can change without an edit, so they are reported when a real pod meets them.
                if error.status in (400, 422):
                    where = "spec.coordinator" if job == COORDINATOR else f"spec.jobs.{job}"
                    raise BadInputError(f"{where}: {error}") from None
                if error.status != 403:
                    raise

    def _fixtures(self) -> dict[Any, Object | None]:
        return supporting_objects(self.keeper.owner, self._record, self.key, self._settings.own_namespace)

    async def _keep_fixtures(self) -> None:
        is_thorough = False
        while True:
            trouble = None
            try:
                await self._owned.keep(self._fixtures(), is_thorough=is_thorough)
            except BackendError as error:
                trouble = error.cause
            if trouble != self._fixture_trouble:
                self._fixture_trouble = trouble
                self.changed.set()
            is_thorough = not await woken(self._is_committed, RETRY_SECONDS if trouble else FIXTURE_CHECK_SECONDS)

    def pods(self) -> Mapping[str, Pod]:
        return self.keeper.cache.pods

    def ports(self, count: int) -> Sequence[int]:
        return range(ports.FIRST_STABLE, ports.FIRST_STABLE + count)

    async def commit(self, record: Record) -> None:
        await self._store.save(record)
        self._record = record
        self._is_committed.set()

    async def perform(self, action: Action, record: Record) -> None:
        match action:
            case Create(member, index):
                await self.keeper.create(record, member, index, self.key)
            case Label(name, index):
                await self.keeper.label(name, next(each.job for each in record.members if each.name == name), index)
            case Stop(name):
                await self.keeper.stop(name)
            case Delete(name, is_forced):
                await self.keeper.delete(name, is_forced=is_forced)
            case Expire():
                await self._api.delete(self._path, record.uid)
                # Nothing is left to do. The watch will end us.
                await asyncio.sleep(RETRY_SECONDS)

    async def scale(self, job: str, replicas: int) -> None:
        self.offer(await self._api.put_field(self._path, self.keeper.owner.uid, f"/spec/jobs/{job}/replicas", replicas))
        await self._review()
        if self._refusal:
            raise BadInputError(self._refusal.message)

    def describe(self, status: Status) -> dict[str, Any]:
        refusal = self._refusal or self._fixture_trouble
        return completed(status, self.keeper.owner, self._generation, refusal, self._publisher.latest)

    def publish(self, record: Record, status: Status, notes: Sequence[Note]) -> None:
        self._publisher.add_notes(notes)
        # A status must not claim a generation that it was not planned from.
        if record.outcome or record.spec == self.spec:
            self._publisher.set_status(self.describe(status))
