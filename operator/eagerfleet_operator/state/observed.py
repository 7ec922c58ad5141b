"""A snapshot of the world, as the planner is shown it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from eagerfleet_operator.state.ledger import Ledger
from eagerfleet_operator.state.members import MemberState, Slot
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_proto.stubs.control_pb2 import CONTACT_AWAITED, CONTACT_HEARD, AgentReport, Contact, Exit, Sighting

NO_SIGHTING = Sighting(contact=CONTACT_AWAITED)


@dataclass(frozen=True, slots=True)
class Pod:
    """A member's pod, or its local process."""

    node: str = ""
    # Where a coordinator listens, once it runs.
    address: str = ""
    running_since: float | None = None
    # When it was given to a node whose kubelet has not reported on it since.
    unclaimed_since: float | None = None
    # Why it does not start.
    obstacle: Cause | None = None
    # Why it has been told to stop.
    eviction: Cause | None = None
    # The grace period of its deletion, in seconds.
    grace_seconds: int | None = None
    # Why it is dead, or gone altogether.
    ending: Cause | None = None
    # How the image's entrypoint ended, in a pod whose agent is a sidecar.
    program_exit: Exit | None = None
    # The slot that its labels name.
    index: int | None = None
    is_stopped: bool = False
    # Kubernetes has lost touch with its node.
    is_node_unready: bool = False
    pid: int | None = None


@dataclass(frozen=True)
class Observed:
    """The record, and all that the backend, the coordinator and the operator's probes say at one moment."""

    record: Record
    # A recorded member that is missing here has yet to be created. One that has vanished stays, with an ending.
    pods: Mapping[str, Pod] = field(default_factory=dict)
    # Why the creation of a member is being refused.
    refusals: Mapping[str, Cause] = field(default_factory=dict)
    # How the operator hears the record's coordinator. Sightings are empty unless it does.
    coordinator: Contact = CONTACT_AWAITED
    sightings: Mapping[str, Sighting] = field(default_factory=dict)
    # The latest from that coordinator, once it has found the keys.
    ledger: Ledger | None = None
    # That coordinator was heard so lately that it has acknowledged no write of which the ledger knows nothing.
    is_ledger_current: bool = False
    # The members that the keys rely on. None until that coordinator has said.
    keepers: frozenset[str] | None = None
    # What the operator's own probes found, for members that are out of touch.
    answering: frozenset[str] = frozenset()
    unanswering: frozenset[str] = frozenset()
    refusing: frozenset[str] = frozenset()
    # What knocking found, for nodes on which no member is heard in time.
    live_nodes: frozenset[str] = frozenset()
    # The operator got no answer from these, and from the dead ones neither did a witness.
    silent_nodes: frozenset[str] = frozenset()
    dead_nodes: frozenset[str] = frozenset()
    # By node: the taint or condition that announces its end.
    notices: Mapping[str, str] = field(default_factory=dict)
    # Members that a user wants replaced.
    unwanted: frozenset[str] = frozenset()
    # For stable addresses; at least one for each slot.
    ports: Sequence[int] = ()
    # Why the Cluster may have no tasks, although it is not suspended. It waits in the state `Queued` meanwhile.
    halt: Cause | None = None
    # Whether it waits for Kueue, or has a Workload there.
    is_queued: bool = False
    # The operator's own image, which a Cluster takes whenever it starts. Empty locally.
    image: str = ""
    is_local: bool = False
    # By how many seconds the wall clock has been set forward since the record's times were taken.
    clock_step: float = 0.0

    def contact(self, member: str) -> Contact:
        """How well the coordinator hears the member."""
        return self.sightings.get(member, NO_SIGHTING).contact

    @cached_property
    def reports(self) -> Mapping[str, AgentReport]:
        """What the members that are in touch say of themselves."""
        return {member: each.report for member, each in self.sightings.items() if each.contact == CONTACT_HEARD}

    @cached_property
    def disturbed(self) -> frozenset[str]:
        """The members that someone has told to stop, or whose pod has ended. In a large Cluster these are few."""
        stopped = [member for member, pod in self.pods.items() if pod.eviction or pod.ending]
        return frozenset(stopped + [member for member, each in self.sightings.items() if each.report.is_leaving])

    def report(self, member: str) -> AgentReport | None:
        """What the member says of itself, if it is in touch."""
        return self.reports.get(member)

    def is_warm(self, member: str) -> bool:
        """Whether the member could take a slot now."""
        report, pod = self.report(member), self.pods.get(member)
        return bool(report and pod and report.is_warm and not report.is_leaving and not pod.eviction and not pod.ending)

    def notice(self, member: str) -> Cause | None:
        """Why the member's node is about to go, if it is."""
        pod = self.pods.get(member) if self.notices else None
        if not pod or pod.node not in self.notices:
            return None
        return Cause(Reason.NODE_NOTICE, f"node {pod.node} is about to go: it has {self.notices[pod.node]}")

    def lacking_state(self) -> list[Slot]:
        """The slots of jobs with an `Elastic` state whose program does not hold it, or is about to stop."""
        jobs = {slot.job for slot in self.record.slots if slot.has_had_state}
        slots = ((slot, self.report(slot.member)) for slot in self.record.slots if slot.job in jobs and slot.is_active)
        return [slot for slot, report in slots if slot.is_stopping or not report or not report.has_state]

    def obstacle(self, job: str, launch: str | None = None) -> Cause | None:
        """Why the job's newest members do not start: any, or those with the launch of that digest."""
        waiting = [each for each in self.record.members if each.job == job and each.state is MemberState.STARTING]
        for member in (each for each in waiting if launch in (None, each.launch)):
            pod = self.pods.get(member.name)
            if cause := (pod.obstacle if pod else self.refusals.get(member.name)):
                return cause
        return None
