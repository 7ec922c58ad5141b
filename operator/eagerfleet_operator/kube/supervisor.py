"""Runs all that one Cluster needs, and starts it over after any error. No error here reaches another Cluster."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NoReturn

from eagerfleet_operator.control.backend import BackendError
from eagerfleet_operator.control.loop import control
from eagerfleet_operator.control.metrics import ClusterMetrics
from eagerfleet_operator.kube.admission import Admission
from eagerfleet_operator.kube.api import Api, Object
from eagerfleet_operator.kube.backend import KubeBackend
from eagerfleet_operator.kube.client_finder import ClientFinder, SharedLists
from eagerfleet_operator.kube.notices import Notices
from eagerfleet_operator.kube.objects.supporting_objects import secret_place, supporting_objects
from eagerfleet_operator.kube.owned_objects import OwnedObjects
from eagerfleet_operator.kube.pod_events import PodEvents
from eagerfleet_operator.kube.pod_keeper import PodKeeper
from eagerfleet_operator.kube.publisher import Publisher
from eagerfleet_operator.kube.resource import Resource
from eagerfleet_operator.kube.review import Review
from eagerfleet_operator.kube.settings import Settings
from eagerfleet_operator.kube.store import ConflictError, Store
from eagerfleet_operator.kube.support_keeper import SupportKeeper
from eagerfleet_operator.report.conditions import Troubles
from eagerfleet_operator.report.summary import at_standstill
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.model import seconds
from eagerfleet_operator.spec.validation import check_spec
from eagerfleet_operator.state.reasons import Cause, Note, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_operator.state.storage import UnreadableRecordError
from eagerfleet_proto.control import tokens
from eagerfleet_runtime.authority import Authority
from eagerfleet_runtime.tasks import keep_running, race, woken
from eagerfleet_runtime.timing import Backoff

log = logging.getLogger(__name__)

CONFLICT_SECONDS = 0.2
RETRY_SECONDS = 2.0
INVALID_SPEC_SECONDS = 60.0
# If the record was lost, only status tells the last epoch, and status can lag by this many.
LOST_RECORD_EPOCHS = 1000


class Supervisor:
    """Owns one Cluster's loop, its review of edits, its supporting objects and its status."""

    def __init__(self, api: Api, settings: Settings, lists: SharedLists, notices: Notices, first: Object) -> None:
        self.resource = resource = Resource(first)
        # Wakes the loop.
        self.changed = asyncio.Event()
        self._owned = OwnedObjects(api, resource.owner)
        self.keeper = PodKeeper(api, self._owned, resource)
        self._api = api
        self._settings = settings
        self._lists = lists
        self._notices = notices
        self._store = Store(api, self._owned, resource.owner.name)
        self._publisher = Publisher(api, resource)
        # It is known to have no record yet.
        self._is_new = False

    async def run(self, on_workload: Callable[[], None]) -> None:
        """Runs until it is cancelled. `on_workload` is called whenever the Cluster has a Workload to watch."""
        owner, backoff = self.resource.owner, Backoff(RETRY_SECONDS, RETRY_SECONDS)
        with contextlib.closing(ClusterMetrics(owner.namespace, owner.name)) as metrics:
            await race(
                keep_running(f"writing the status of {self.resource}", self._publisher.run, backoff),
                keep_running(
                    f"the supervisor of {self.resource}", partial(self._control, metrics, on_workload), backoff
                ),
            )

    async def _control(self, metrics: ClusterMetrics, on_workload: Callable[[], None]) -> NoReturn:
        while True:
            pause = RETRY_SECONDS
            try:
                backend, record = await self._prepare()
                await race(
                    backend.review.run(),
                    backend.support.run(),
                    backend.clients.run(),
                    backend.admission.run(on_workload),
                    backend.events.run(),
                    control(backend, record, metrics),
                )
            except ConflictError:
                log.info("%s: the record has changed; reading it again", self.resource)
                pause = CONFLICT_SECONDS
            except BadInputError as error:
                self._report_standstill(Cause(Reason.INVALID_SPEC, "; ".join(error.faults)), metrics)
                pause = INVALID_SPEC_SECONDS
            except BackendError as error:
                self._report_standstill(self._overdue(error.cause) or error.cause, metrics)
            except UnreadableRecordError as error:
                self._report_standstill(Cause(Reason.UNREADABLE_RECORD, str(error)), metrics)
                pause = INVALID_SPEC_SECONDS if self._publisher.status.phase in ("Succeeded", "Failed") else pause
            except Exception as error:
                log.exception("%s: starting over", self.resource)
                self._report_standstill(Cause(Reason.INTERNAL_ERROR, repr(error)), metrics)
            await woken(self.resource.is_edited, pause)

    async def _prepare(self) -> tuple[KubeBackend, Record]:
        self._is_new = False
        stored = await self._store.load()
        record = stored or self._first_record()
        review = Review(self.resource, self.keeper, record, self.changed.set)
        # Without a verdict, a Cluster that runs is still repaired, and a new one's pods meet the obstacle themselves.
        with contextlib.suppress(BackendError):
            await review.check()
        if not stored and review.refusal and review.refusal.reason is Reason.INVALID_SPEC:
            raise BadInputError(review.refusal.message)
        record = stored or replace(record, spec=review.spec)
        self._is_new = not stored
        key = await self._owned.read_secret(secret_place(f"{record.name}-key"), "key") or tokens.new_key()
        # A new Cluster has no pods, and a list costs the API server a look at all in the namespace.
        if record.epoch:
            await self.keeper.load(record)
        authority, namespace = Authority(key), self._settings.own_namespace
        wanted = partial(supporting_objects, self.resource.owner, authority=authority, operator_namespace=namespace)
        support = SupportKeeper(self._owned, wanted, record, self.changed)
        if not stored:
            # No pod may start before its NetworkPolicy.
            await support.create()
        parts = (self._api, self.resource, review, self._store, self.keeper, support, self._publisher)
        clients = ClientFinder(self._lists, self.resource.owner, lambda: review.spec, self.changed)
        if stored:
            # Or else a new operator would shut the clients out for a moment.
            await clients.look()
        admission = Admission(self._api, self.resource, lambda: review.spec, record, self.changed)
        events = PodEvents(self._api, self.resource.owner.namespace, self.keeper.cache, self.changed)
        image, node = self._settings.image, self._settings.node
        return KubeBackend(
            *parts, clients, admission, events, self._notices, authority, image, node, self.changed
        ), record

    def _first_record(self) -> Record:
        owner, status = self.resource.owner, self._publisher.status
        if status.phase in ("Succeeded", "Failed"):
            raise UnreadableRecordError("the Cluster has ended, and its record is gone")
        epoch = status.epoch + LOST_RECORD_EPOCHS if status.epoch else 0
        spec = check_spec(self.resource.latest.get("spec"))
        return Record(owner.uid, owner.name, secrets.token_hex(2), self._settings.image, spec, epoch=epoch)

    def _overdue(self, cause: Cause) -> Cause | None:
        """Without a record the planner cannot keep `startTimeout`."""
        resource = self.resource.latest
        limit, created = resource["spec"].get("startTimeout"), resource["metadata"]["creationTimestamp"]
        # A call that got no answer may have stored one, and a later edit may have resumed it.
        if not limit or not self._is_new or cause.reason is Reason.API_UNAVAILABLE or self.resource.generation > 1:
            return None
        if resource["spec"].get("suspend") or time.time() < datetime.fromisoformat(created).timestamp() + seconds(
            limit
        ):
            return None
        return Cause(Reason.START_TIMEOUT, f"it did not start within {limit}: {cause.message}")

    def _report_standstill(self, cause: Cause, metrics: ClusterMetrics) -> None:
        log.warning("%s: %s: %s", self.resource, cause.reason, cause.message)
        publisher, earlier = self._publisher, self._publisher.status
        status = at_standstill(earlier, cause)
        notes = [Note(cause.reason, cause.message, is_warning=True)] if status.reason != earlier.reason else []
        metrics.observe(status, notes)
        if status is not earlier:
            publisher.add_notes(notes)
            publisher.set_status(
                publisher.completed(status, self.resource.generation, Troubles(cause, self._notices.trouble))
            )
