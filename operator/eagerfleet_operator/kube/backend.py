"""The backend for one Cluster on Kubernetes."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eagerfleet_operator.kube.admission import Admission
from eagerfleet_operator.kube.api import Api
from eagerfleet_operator.kube.client_finder import ClientFinder
from eagerfleet_operator.kube.notices import Notices
from eagerfleet_operator.kube.pod_events import PodEvents
from eagerfleet_operator.kube.pod_keeper import PodKeeper
from eagerfleet_operator.kube.publisher import Publisher
from eagerfleet_operator.kube.resource import Resource
from eagerfleet_operator.kube.review import Review
from eagerfleet_operator.kube.store import Store
from eagerfleet_operator.kube.support_keeper import SupportKeeper
from eagerfleet_operator.planner.actions import Action, Create, Delete, Expire, Label, Stop, Terminate
from eagerfleet_operator.report.conditions import Troubles
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.spec.status import Status
from eagerfleet_operator.state.observed import Observed, Pod
from eagerfleet_operator.state.reasons import Cause, Note, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_proto.control import ports
from eagerfleet_runtime.authority import Authority

# For the watch to show that an expired Cluster is gone, before its deletion is asked for again.
EXPIRY_SECONDS = 2.0


@dataclass
class KubeBackend:
    """Gives the loop the interface `Backend`, by handing each call to the part whose job it is."""

    api: Api
    resource: Resource
    review: Review
    store: Store
    keeper: PodKeeper
    support: SupportKeeper
    publisher: Publisher
    clients: ClientFinder
    admission: Admission
    events: PodEvents
    nodes: Notices
    authority: Authority
    image: str
    node: str
    changed: asyncio.Event
    is_local: bool = False

    @property
    def spec(self) -> Spec:
        """The latest that passed review."""
        return self.review.spec

    @property
    def halt(self) -> Cause | None:
        """Why Kueue does not let it run."""
        return self.admission.halt

    @property
    def is_queued(self) -> bool:
        """Whether it has to do with Kueue."""
        return self.admission.is_queued

    def pods(self) -> Mapping[str, Pod]:
        """The pods in the cache."""
        return self.events.pods()

    def notices(self) -> Mapping[str, str]:
        """Those of all nodes."""
        return self.nodes.by_node

    def client_networks(self) -> Sequence[str]:
        """Those of labelled client pods, and of the peers in `networkPolicy.clients`."""
        return self.clients.networks

    def ports(self, count: int) -> Sequence[int]:
        """A fixed range, since each pod has a network of its own."""
        return range(ports.FIRST_STABLE, ports.FIRST_STABLE + count)

    async def commit(self, record: Record) -> None:
        """Stores the record in its ConfigMap."""
        await self.store.save(record)
        self.support.follow(record)
        self.admission.follow(record)

    async def perform(self, action: Action, record: Record) -> None:
        """Makes the API calls for one action."""
        match action:
            case Create(member, index):
                await self.keeper.create(record, member, index, self.authority, self.admission.placement(member.job))
            case Label(name, index):
                await self.keeper.label(record, name, index)
            case Stop(name):
                await self.keeper.stop(name)
            case Terminate(name, grace_seconds):
                await self.keeper.terminate(name, grace_seconds)
            case Delete():
                await self.keeper.delete(action)
            case Expire():
                await self.api.delete(self.resource.path, record.uid)
                await asyncio.sleep(EXPIRY_SECONDS)

    async def scale(self, job: str, replicas: int) -> None:
        """Edits the resource, and reviews that edit at once."""
        resource = self.resource
        resource.offer(
            await self.api.put_field(resource.path, resource.owner.uid, f"/spec/jobs/{job}/replicas", replicas)
        )
        await self.review.check()
        if self.review.refusal:
            raise BadInputError(self.review.refusal.message)

    def publish(self, spec: Spec, observed: Observed, status: Status, notes: Sequence[Note]) -> None:
        """Queues the status and the Events."""
        record = observed.record
        self.publisher.add_notes(notes)
        # A status must not claim a generation that it was not planned from. The next pass follows at once.
        if self.review.generation and (record.outcome or spec == self.spec):
            self.publisher.set_status(self.describe(record, status))

    def describe(self, record: Record, status: Status) -> dict[str, Any]:
        """The status with its conditions."""
        refusal = self.review.refusal or self.support.trouble or self.clients.trouble
        if not refusal and record.spec != self.spec and not record.outcome:
            refusal = Cause(Reason(status.reason), f"the edit waits: {status.message}")
        return self.publisher.completed(status, self.review.generation, Troubles(refusal, self.nodes.trouble))
