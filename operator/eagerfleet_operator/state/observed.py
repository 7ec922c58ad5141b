"""A snapshot of the world, as the planner is shown it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from eagerfleet_operator.state.record import Cause, Record
from eagerfleet_proto.stubs.control_pb2 import CONTACT_AWAITED, CONTACT_HEARD, AgentReport, Contact, Exit, Sighting

NO_SIGHTING = Sighting(contact=CONTACT_AWAITED)


@dataclass(frozen=True, slots=True)
class Pod:
    """A member's pod, or its local process."""

    node: str = ""
    # Where a coordinator listens, once it runs.
    address: str = ""
    running_since: float | None = None
    # Its node was told then to run it, and has not answered.
    unclaimed_since: float | None = None
    # Why it does not start.
    obstacle: Cause | None = None
    # Why it has been told to stop.
    eviction: Cause | None = None
    # Why it is dead, or gone altogether.
    ending: Cause | None = None
    # How the entrypoint ended, where the agent only stands beside it.
    program_exit: Exit | None = None
    # The slot that its labels name.
    index: int | None = None
    is_stopped: bool = False
    pid: int | None = None


@dataclass(frozen=True, slots=True)
class Observed:
    record: Record
    # A recorded member that is missing here has yet to be created. One that has vanished stays, with an ending.
    pods: Mapping[str, Pod] = field(default_factory=dict)
    # Why the creation of a member is being refused.
    refusals: Mapping[str, Cause] = field(default_factory=dict)
    # How the operator hears the record's coordinator. Sightings are empty unless it does.
    coordinator: Contact = CONTACT_AWAITED
    sightings: Mapping[str, Sighting] = field(default_factory=dict)
    # What the operator's own probes found, for members that are out of touch.
    unanswering: frozenset[str] = frozenset()
    refusing: frozenset[str] = frozenset()
    # Members that a user wants replaced.
    unwanted: frozenset[str] = frozenset()
    # For stable addresses; at least one for each slot.
    ports: Sequence[int] = ()
    is_local: bool = False

    def contact(self, member: str) -> Contact:
        return self.sightings.get(member, NO_SIGHTING).contact

    def report(self, member: str) -> AgentReport | None:
        """What the member says of itself, if it is in touch."""
        sighting = self.sightings.get(member, NO_SIGHTING)
        return sighting.report if sighting.contact == CONTACT_HEARD else None

    def is_warm(self, member: str) -> bool:
        report, pod = self.report(member), self.pods.get(member)
        return bool(report and pod and report.is_warm and not report.is_leaving and not pod.eviction and not pod.ending)

    def obstacle(self, job: str) -> Cause | None:
        """Why the job's newest members do not get going."""
        waiting = [member for member in self.record.members if member.job == job and not member.agent_address]
        for member in waiting:
            pod = self.pods.get(member.name)
            if cause := (pod.obstacle if pod else self.refusals.get(member.name)):
                return cause
        return None
