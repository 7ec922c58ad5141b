"""The next record, while one pass of the planner writes it."""

from dataclasses import replace

from eagerfleet_operator.spec.model import Spec, seconds
from eagerfleet_operator.state import lifecycle, roles
from eagerfleet_operator.state.clock import shifted
from eagerfleet_operator.state.launch import COORDINATOR, Launch, launch_of
from eagerfleet_operator.state.members import Member, Slot
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.reasons import Cause, Note, Reason
from eagerfleet_operator.state.record import Change, Failure, Record, RestartPhase
from eagerfleet_operator.state.view import lineage_of, membership_of
from eagerfleet_proto.control.membership import Task

MAX_FAILURES_KEPT = 20


class Draft:
    """The observed record, with the changes of this pass so far. Each step of the planner reads and changes it."""

    def __init__(self, now: float, spec: Spec, observed: Observed) -> None:
        self.now = now
        self.spec = spec
        self.observed = observed
        self.timeout = seconds(spec.failure_timeout)
        # What the spec asks for, by job.
        self.wanted = {job: launch_of(spec, job) for job in (*spec.jobs, COORDINATOR)}
        # Its launches, members, slots and failures are out of date until `finish`. Use the attributes below.
        record = shifted(observed.record, observed.clock_step)
        sizes = {job: size for job, size in record.sizes.items() if job in spec.jobs}
        self.record = replace(
            record, spec=spec, ledger=observed.ledger or record.ledger, sizes=sizes, is_queued=observed.is_queued
        )
        self.members = {member.name: member for member in self.record.members if not member.is_stopping}
        self.stopping = {member.name: member for member in self.record.members if member.is_stopping}
        # Change it only through `put` and `remove`.
        self.slots = {slot.task: slot for slot in self.record.slots}
        self.failures = list(self.record.failures)
        self.notes: list[Note] = []
        self.wake_at: float | None = None
        self.departing: set[str] = set()
        self._launches = self.record.launches | {launch.digest: launch for launch in self.wanted.values()}
        # What fills each job's slots. planner/rolls.py moves it on to what is wanted.
        self.versions = {job: self.record.version_of(job) or launch for job, launch in self.wanted.items()}
        self._holdings = {slot.member: task for task, slot in self.slots.items() if slot.member}
        # The slot that each named successor is to take.
        self.successions = {slot.successor: task for task, slot in self.slots.items() if slot.successor}

    def is_due_else_wake(self, time: float) -> bool:
        """Whether that time has come. If it has not, the planner asks to be run again then."""
        if time > self.now:
            self.wake_at = min(time, self.wake_at or time)
        return time <= self.now

    def enter(self, state: lifecycle.State) -> None:
        """Moves the Cluster to another state."""
        self.record = replace(self.record, state=state)

    def put(self, slot: Slot) -> None:
        """Adds a slot, or replaces the one of the same task."""
        if old := self.slots.get(slot.task):
            self._holdings.pop(old.member, None)
            self.successions.pop(old.successor, None)
        if slot.member:
            self._holdings[slot.member] = slot.task
        if slot.successor:
            self.successions[slot.successor] = slot.task
        self.slots[slot.task] = slot

    def remove(self, task: Task) -> None:
        """Removes a slot that has no holder and no successor."""
        slot = self.slots.pop(task)
        assert not slot.member and not slot.successor

    def end_succession(self, member: str) -> None:
        """Takes the member's name from the slot whose successor it is, if there is one."""
        if task := self.successions.get(member):
            self.put(self.slots[task].succeeded_by())

    def note(self, reason: Reason, message: str) -> None:
        """Adds an Event."""
        self.notes.append(Note(reason, message))

    def note_change(self, reason: Reason, message: str) -> None:
        """Adds an Event, and an entry to `status.changes`."""
        self.note(reason, message)
        change = Change(self.now, Cause(reason, message), self.record.restart.attempt)
        self.record = replace(self.record, changes=(*self.record.changes, change)[-MAX_FAILURES_KEPT:])

    def warn(self, reason: Reason, message: str) -> None:
        """Adds an Event of the type Warning."""
        self.notes.append(Note(reason, message, is_warning=True))

    def log_failure(self, slot: Slot, cause: Cause, *, is_unexplained: bool = False) -> Failure:
        """Adds to `status.failures`. The Event for an unexplained failure waits until its cause is known."""
        is_joint = self.is_in_group(slot) and roles.restarts_together(self.spec, slot.job)
        ends_attempt = is_joint and not self.record.restart.is_between_attempts
        failure = Failure(
            self.now, str(slot.task), slot.member, cause, is_unexplained, ends_attempt=ends_attempt, node=slot.node
        )
        if (sighting := self.observed.sightings.get(slot.member)) and sighting.report.progress.time:
            failure = replace(failure, step=sighting.report.progress.step)
        self.failures.append(failure)
        if not is_unexplained:
            self.warn(cause.reason, f"{slot.task} ({slot.member}): {cause.message}")
        return failure

    def enlist(self, job: str, launch: Launch, target: Slot | None = None, *, is_urgent: bool = False) -> None:
        """Adds a member to the job, as a spare or for the slot `target`."""
        record = self.record
        # For one that is missing now, a node that is about to go is better than none.
        shunned = () if is_urgent or (target and not target.member) else record.shunned_nodes
        role = "coordinator" if job == COORDINATOR else job.lower().replace("_", "-")[:16]
        name = f"{record.name[:28]}-{role}-{record.salt}-{record.next_serial}"
        self.record = replace(record, next_serial=record.next_serial + 1)
        self.members[name] = Member(
            name,
            job,
            launch=launch.digest,
            created_at=self.now,
            target_index=target.index if target else None,
            avoids=tuple(sorted({*record.lost_nodes, *shunned})),
        )

    def launch(self, member: Member) -> Launch:
        """What the member was started with."""
        return self._launches[member.launch]

    def launch_in(self, slot: Slot) -> Launch:
        """What the slot's holder was started with or, if it is vacant, what its next holder will be."""
        if holder := self.members.get(slot.member):
            return self._launches[holder.launch]
        return self.versions.get(slot.job) or Launch()

    def is_outdated(self, member: Member) -> bool:
        """Whether the member runs another version than the one that fills its job's slots."""
        return member.job not in self.versions or member.launch != self.versions[member.job].digest

    def is_in_group(self, slot: Slot) -> bool:
        """Whether the slot's task starts and stops with the group."""
        return self.launch_in(slot).is_command and roles.is_in_group(self.spec, slot.job)

    def is_tight(self, job: str) -> bool:
        """Whether a queue has left the job no room for a successor, so that the old pod has to go first."""
        return self.record.is_queued and not (job in self.spec.jobs and self.spec.jobs[job].spares)

    def is_followed(self, job: str) -> bool:
        """Whether a living chief takes up the loss of a `ps`, or a new number of workers, so that nothing restarts."""
        chief = self.slots.get(roles.COORDINATING_TASK)
        if not chief or not chief.following or not chief.incarnation or chief.grace:
            return False
        is_able = {roles.PS: chief.following.repairs, roles.WORKER: chief.following.resizes}.get(job, False)
        return is_able and self.record.restart.phase is RestartPhase.RUNNING and self.spec.restart_scope == "Task"

    def attempt_of(self, slot: Slot) -> int:
        """The attempt that the slot's task should run in, or zero outside the group."""
        return self.record.restart.attempt if self.is_in_group(slot) else 0

    def slot_of(self, member: str) -> Slot | None:
        """The slot that the member holds."""
        task = self._holdings.get(member)
        return self.slots[task] if task else None

    def node_of(self, member: Member) -> str:
        """The member's node. Empty locally, and until its pod is scheduled."""
        pod = self.observed.pods.get(member.name)
        return pod.node if pod else ""

    def active_slots(self, job: str | None = None) -> list[Slot]:
        """The slots that should have a running task, of one job or of all."""
        return [slot for slot in self.slots.values() if slot.is_active and job in (None, slot.job)]

    def leaders(self) -> list[Slot]:
        """The slots whose finishing is the Cluster's success."""
        staying = [slot for slot in self.slots.values() if not slot.is_leaving]
        commands = sorted(slot.task for slot in staying if self.launch_in(slot).is_command)
        return [self.slots[task] for task in roles.leaders(self.spec, commands, {slot.job for slot in staying})]

    def is_work_done(self) -> bool:
        """Whether all leaders have finished."""
        if not any(slot.is_finished for slot in self.slots.values()):
            return False
        return bool(leaders := self.leaders()) and all(slot.is_finished for slot in leaders)

    def standbys(self) -> list[Member]:
        """Spares, and members on their way to a slot."""
        return [member for member in self.members.values() if member.is_standby]

    def lineage(self) -> str:
        """That of the states which fit the group as it now is."""
        if not any(each.holds_state for each in self.versions.values()):
            return ""
        versions = {job: launch.digest for job, launch in self.versions.items()}
        return lineage_of(replace(self.record, versions=versions, launches=self._launches))

    def has_changed_membership(self) -> bool:
        """Whether this pass needs a new epoch so far."""
        old = self.observed.record
        is_same = (old.spec, old.restart, old.ledger) == (self.spec, self.record.restart, self.record.ledger)
        is_same = is_same and (old.resume, old.is_active) == (self.record.resume, self.record.is_active)
        is_same = is_same and old.sizes == self.record.sizes
        is_same = is_same and all(self.versions[job].digest == digest for job, digest in old.versions.items())
        if is_same and old.slots == tuple(self.slots.values()):
            return False
        return membership_of(old) != membership_of(self._assembled())

    def finish(self) -> Record:
        """The record to commit, or the observed one itself if nothing has changed."""
        old, new = self.observed.record, self._assembled()
        if new == old and old.revision:
            return old
        epoch = old.epoch + 1 if not old.revision or self.has_changed_membership() else old.epoch
        return replace(new, revision=old.revision + 1, epoch=epoch)

    def _assembled(self) -> Record:
        members = (*self.members.values(), *self.stopping.values())
        versions = {job: launch.digest for job, launch in self.versions.items() if job != COORDINATOR}
        digests = (*versions.values(), *(member.launch for member in members))
        return replace(
            self.record,
            versions=versions,
            launches={digest: self._launches[digest] for digest in digests},
            members=members,
            slots=tuple(self.slots[task] for task in sorted(self.slots)),
            failures=tuple(self.failures[-MAX_FAILURES_KEPT:]),
        )
