"""The next record, while one pass of the planner writes it."""

from dataclasses import replace
from typing import Any

from eagerfleet_operator.planner.actions import Note
from eagerfleet_operator.spec.model import Spec, seconds
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.record import COORDINATOR, Cause, Failure, Member, Record, Slot
from eagerfleet_operator.state.view import membership_of, template_of
from eagerfleet_proto.control.membership import Task

MAX_FAILURES_KEPT = 20


class Draft:
    def __init__(self, now: float, spec: Spec, observed: Observed) -> None:
        self.now = now
        self.spec = spec
        self.observed = observed
        self.timeout = seconds(spec.failure_timeout)
        self.templates = {job: template_of(spec, job) for job in (*spec.jobs, COORDINATOR)}
        # Members, slots and failures are kept apart from it until `finish`.
        self.record = replace(observed.record, spec=spec)
        self.members = {member.name: member for member in self.record.members}
        self.slots = {slot.task: slot for slot in self.record.slots}
        self.failures = list(self.record.failures)
        self.notes: list[Note] = []
        self.wake_at: float | None = None

    def has_come(self, time: float) -> bool:
        """If it has not, the planner asks to be run again then."""
        if time > self.now:
            self.wake_at = min(time, self.wake_at or time)
        return time <= self.now

    def amend(self, **changes: Any) -> None:
        self.record = replace(self.record, **changes)

    def change(self, task: Task, **changes: Any) -> None:
        self.slots[task] = replace(self.slots[task], **changes)

    def note(self, reason: str, message: str) -> None:
        self.notes.append(Note(reason, message))

    def warn(self, reason: str, message: str) -> None:
        self.notes.append(Note(reason, message, is_warning=True))

    def log_failure(self, slot: Slot, cause: Cause, *, is_unexplained: bool = False) -> None:
        self.failures.append(Failure(self.now, str(slot.task), slot.member, cause, is_unexplained))
        if not is_unexplained:
            self.warn(cause.reason, f"{slot.task} ({slot.member}): {cause.message}")

    def enlist(self, job: str, aim: Slot | None = None) -> None:
        record, is_coordinator = self.record, job == COORDINATOR
        role = "coordinator" if is_coordinator else job.lower().replace("_", "-")[:16]
        name = f"{record.name[:28]}-{role}-{record.salt}-{record.next_serial}"
        self.amend(next_serial=record.next_serial + 1)
        self.members[name] = Member(
            name,
            job,
            template=self.templates[job],
            created_at=self.now,
            aim=aim.index if aim else None,
            attempt=aim.attempt if aim else 0,
            is_pinned=not is_coordinator and self.spec.jobs[job].runs_entrypoint,
            avoids=tuple(sorted(record.lost_nodes)),
        )

    def engine(self, job: str) -> str:
        return self.spec.jobs[job].engine if job in self.spec.jobs else "numpy"

    def active_slots(self, job: str | None = None) -> list[Slot]:
        """Those that should have a running task."""
        slots = self.slots.values()
        return [slot for slot in slots if not slot.is_finished and not slot.is_leaving and job in (None, slot.job)]

    def holdings(self) -> dict[str, Slot]:
        return {slot.member: slot for slot in self.slots.values() if slot.member}

    def standbys(self) -> list[Member]:
        """Members that hold no slot: spares, and those on their way to one."""
        holdings = self.holdings()
        return [member for member in self.members.values() if member.job != COORDINATOR and member.name not in holdings]

    def has_changed_membership(self) -> bool:
        old = self.observed.record
        if old.spec == self.spec and old.slots == tuple(self.slots.values()):
            return False
        return membership_of(old) != membership_of(self._assembled())

    def finish(self) -> Record:
        old, new = self.observed.record, self._assembled()
        if new == old and old.revision:
            return old
        is_new_epoch = not old.revision or self.has_changed_membership()
        return replace(new, revision=old.revision + 1, epoch=old.epoch + is_new_epoch)

    def _assembled(self) -> Record:
        return replace(
            self.record,
            members=tuple(self.members.values()),
            slots=tuple(self.slots[task] for task in sorted(self.slots)),
            failures=tuple(self.failures[-MAX_FAILURES_KEPT:]),
        )
