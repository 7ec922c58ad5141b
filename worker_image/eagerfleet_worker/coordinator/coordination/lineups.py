"""Decides when a job's next group is complete, and who is in it. No I/O."""

import secrets
from dataclasses import dataclass

from eagerfleet_proto.control.coordination_rpc import MAX_GROUP_SIZE
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs.coordination_pb2 import Lineup, Peer
from eagerfleet_worker.common.refusal import Refusal


@dataclass
class Applicant:
    """A task that has asked to join its job's next group, and its lineup once the group has formed."""

    ticket: int
    peer: Peer
    lineup: Lineup | None = None
    # How many of its calls are open. One that gave up must not be counted on.
    calls: int = 0


class Lineups:
    """The applicants of all jobs. They need not outlive the coordinator: a task that finds no peers applies again."""

    def __init__(self) -> None:
        self._applicants: dict[Task, Applicant] = {}

    def apply(self, task: Task, ticket: int, address: str, membership: Membership) -> Applicant:
        """Registers a task for the next group. A retry, known by its ticket, gets the same applicant."""
        if (size := membership.jobs[task.job].size) > MAX_GROUP_SIZE:
            message = f"job {task.job} has {size} tasks; the limit for a group is {MAX_GROUP_SIZE}"
            raise Refusal(Code.RESOURCE_EXHAUSTED, message)
        if task not in self._applicants or self._applicants[task].ticket != ticket:
            peer = Peer(index=task.number, incarnation=membership.slots[task].incarnation, address=address)
            self._applicants[task] = Applicant(ticket, peer)
        return self._applicants[task]

    def waiting_jobs(self) -> set[str]:
        """The jobs in which some task is waiting for a group."""
        return {task.job for task, applicant in self._applicants.items() if applicant.calls}

    def missing(self, job: str, membership: Membership) -> list[Task]:
        """The tasks that the job's group still needs."""
        return [
            task
            for task in _wanted(job, membership)
            if not (self._has_applied(task, membership) and self._applicants[task].calls)
        ]

    def to_blame(self, job: str, membership: Membership) -> list[Task]:
        """The missing tasks to name in a timeout: those that never applied, rather than those that gave up."""
        missing = self.missing(job, membership)
        return [task for task in missing if not self._has_applied(task, membership)] or missing

    def form(self, job: str, membership: Membership) -> bool:
        """Gives the job's applicants their group, if all are there."""
        tasks = _wanted(job, membership)
        if not tasks or self.missing(job, membership):
            return False
        lineup = Lineup(
            id=secrets.token_bytes(16),
            epoch=membership.epoch,
            job=job,
            peers=[self._applicants[task].peer for task in tasks],
            has_finished_tasks=any(membership.slots[task].is_finished for task in membership.tasks(job)),
        )
        for task in tasks:
            self._applicants[task].lineup = lineup
        return True

    def _has_applied(self, task: Task, membership: Membership) -> bool:
        applicant = self._applicants.get(task)
        return (
            applicant is not None
            and applicant.lineup is None
            and applicant.peer.incarnation == membership.slots[task].incarnation
        )


def _wanted(job: str, membership: Membership) -> list[Task]:
    slots = membership.slots
    return [task for task in membership.tasks(job) if not (slots[task].is_leaving or slots[task].is_finished)]
