"""The record: all that the operator has decided about one Cluster. It is committed before anything acts on it."""

import enum
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.state import lifecycle
from eagerfleet_operator.state.launch import Launch
from eagerfleet_operator.state.ledger import Ledger
from eagerfleet_operator.state.members import Member, Slot
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.training import Goodput, LastStep, Resume, Resumption
from eagerfleet_proto.control.version import PROTOCOL


class RestartPhase(enum.StrEnum):
    """How far the group's latest restart has come. docs/architecture.md describes the protocol."""

    # The commands have been told to stop, and have their grace period. An unplanned restart skips this.
    SAVING = "Saving"
    # The attempt has a new number, and agents are killing the commands of the old one.
    STOPPING = "Stopping"
    # All of the old attempt are dead or fenced. The new one waits until every task is there, and for any back-off.
    WAITING = "Waiting"
    RUNNING = "Running"


@dataclass(frozen=True, slots=True)
class Restart:
    """The latest start of the group, which is the commands that have to start together."""

    attempt: int = 1
    cause: Cause = field(default=Cause(Reason.STARTING, "the Cluster started"))
    phase: RestartPhase = RestartPhase.RUNNING
    # A planned restart waits until then, at the longest, for successors that are on their way.
    deadline: float | None = None

    @property
    def is_between_attempts(self) -> bool:
        """Whether no command of the group may run."""
        return self.phase in (RestartPhase.STOPPING, RestartPhase.WAITING)


@dataclass(frozen=True, slots=True)
class Failure:
    """One entry of `status.failures`."""

    time: float
    task: str
    member: str
    cause: Cause
    # We know that the member is dead, and wait a moment for Kubernetes to say why.
    is_unexplained: bool = False
    recovery_seconds: float | None = None
    # It was the first in its attempt, among commands that restart together. Only that one counts for the group.
    ends_attempt: bool = False
    node: str = ""
    # The last step that its task was known to have made.
    step: int | None = None
    resumption: Resumption | None = None
    # Where its task and the peers were, if it hung.
    stacks: str = ""


@dataclass(frozen=True, slots=True)
class Change:
    """One entry of `status.changes`: a resize or a roll."""

    time: float
    cause: Cause
    # The group's attempt at that time. The first step of a later one ends the change.
    attempt: int
    resumption: Resumption | None = None


@dataclass(frozen=True, slots=True)
class StartFailures:
    """When a job's members died before they held a slot, and why the last one did."""

    times: tuple[float, ...]
    cause: Cause
    # The digest of its launch. Members with another need not wait.
    launch: str = ""


@dataclass(frozen=True, slots=True)
class Record:
    """One Cluster's stored state. With it and what it observes, any operator can carry on."""

    uid: str
    name: str
    # Part of each member's name, so that an earlier Cluster of the same name is never in the way.
    salt: str
    # The operator's image when the Cluster last started. Coordinators and agents come from it, and speak `protocol`.
    default_image: str
    # The last one that was accepted.
    spec: Spec
    protocol: int = PROTOCOL
    revision: int = 0
    epoch: int = 0
    next_serial: int = 1
    state: Annotated[lifecycle.State, Field(discriminator="name")] = field(default=lifecycle.Queued())
    restart: Restart = field(default=Restart())
    resume: Resume = field(default=Resume())
    goodput: Goodput | None = None
    last_step: LastStep | None = None
    # When the failures were that count against the budget which commands that restart together share.
    group_failed_at: tuple[float, ...] = ()
    # For each job, the digest of the launch that fills its slots. An edit gets here once it has proved to start.
    versions: dict[str, str] = field(default_factory=dict)
    # Those of all members and versions, by digest.
    launches: dict[str, Launch] = field(default_factory=dict)
    # How many slots each job with `minReplicas` has, and when the operator last changed one of these numbers.
    sizes: dict[str, int] = field(default_factory=dict)
    resized_at: float | None = None
    # It may have a Workload in a queue, and then gets no more pods than its tasks and spares.
    is_queued: bool = False
    members: tuple[Member, ...] = ()
    slots: tuple[Slot, ...] = ()
    failures: tuple[Failure, ...] = ()
    changes: tuple[Change, ...] = ()
    # When each was given up.
    lost_nodes: dict[str, float] = field(default_factory=dict)
    # Nodes whose end is announced, and which would take new pods all the same.
    shunned_nodes: tuple[str, ...] = ()
    # By job.
    start_failures: dict[str, StartFailures] = field(default_factory=dict)
    # No task is judged by its silence until then.
    brake_until: float | None = None
    ledger: Ledger = field(default=Ledger())

    @property
    def coordinator(self) -> Member | None:
        """The member that serves as the coordinator, or will."""
        return next((member for member in self.members if member.is_coordinator and not member.is_stopping), None)

    def size_of(self, job: str) -> int:
        """How many tasks the job is to run with. With no room for more, that is fewer than its `replicas`."""
        return self.sizes.get(job, self.spec.jobs[job].replicas) if job in self.spec.jobs else 0

    def version_of(self, job: str) -> Launch | None:
        """The launch that fills the job's slots."""
        return self.launches.get(self.versions.get(job, ""))

    @property
    def is_active(self) -> bool:
        """Whether the Cluster has tasks to keep running."""
        return isinstance(self.state, lifecycle.Active)

    @property
    def outcome(self) -> lifecycle.Ended | None:
        """How the Cluster ended, if it has."""
        return self.state if isinstance(self.state, lifecycle.Ended) else None

    @property
    def needs_upgrade(self) -> bool:
        """Whether its tasks speak another protocol than this operator, which can then neither see nor repair them."""
        return self.is_active and self.protocol != PROTOCOL
