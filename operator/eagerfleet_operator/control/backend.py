"""What the loop needs of the place where a Cluster runs."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from eagerfleet_operator.planner.actions import Action
from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.spec.status import Status
from eagerfleet_operator.state.observed import Observed, Pod
from eagerfleet_operator.state.reasons import Cause, Note, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_runtime.authority import Authority


class BackendError(Exception):
    """Something was not done, and can be tried again."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.cause = Cause(reason, message)


class Backend(Protocol):
    """Kubernetes, or local processes."""

    is_local: bool
    authority: Authority
    # The operator's own image and node. Empty locally.
    image: str
    node: str
    # Set whenever the spec or a pod changes.
    changed: asyncio.Event

    @property
    def spec(self) -> Spec:
        """The latest that was accepted."""

    @property
    def halt(self) -> Cause | None:
        """Why the Cluster may have no tasks, although it is not suspended."""

    @property
    def is_queued(self) -> bool:
        """Whether it waits for Kueue, or has a Workload there."""

    def pods(self) -> Mapping[str, Pod]:
        """The Cluster's pods as last seen, by member."""

    def notices(self) -> Mapping[str, str]:
        """By node, the taint or condition that announces its end."""

    def client_networks(self) -> Sequence[str]:
        """The addresses, in CIDR form, from which the user lets anyone reach the tasks without a token."""

    def ports(self, count: int) -> Sequence[int]:
        """At least so many ports for stable addresses."""

    async def commit(self, record: Record) -> None:
        """Stores the record, unless someone else has stored one since ours was read."""

    async def perform(self, action: Action, record: Record) -> None:
        """Carries out an action. Once this returns, `pods` shows the effect."""

    async def scale(self, job: str, replicas: int) -> None:
        """Resizes a job. Once this returns, `spec` has that size."""

    def publish(self, spec: Spec, observed: Observed, status: Status, notes: Sequence[Note]) -> None:
        """Shows the outcome of a pass that planned from `spec`. It must not wait, since that would slow repairs."""

    def describe(self, record: Record, status: Status) -> dict[str, Any]:
        """The status as JSON, with what only this backend knows."""
