"""Who holds which slot, and how that travels as changes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple

from eagerfleet_proto.stubs.control_pb2 import Job, MembershipUpdate, Settings, Slot

DEFAULT_FAILURE_TIMEOUT = 10.0
HEARTBEATS_PER_TIMEOUT = 8


class Task(NamedTuple):
    """A job's name and an index in it."""

    job: str
    number: int

    def __str__(self) -> str:
        return f"{self.job}/{self.number}"

    @property
    def tf_name(self) -> str:
        """The task's name in TensorFlow's device names."""
        return f"/job:{self.job}/replica:0/task:{self.number}"

    @classmethod
    def parse(cls, text: str) -> Task:
        """Reads JOB/INDEX."""
        match = re.fullmatch(r"([A-Za-z]\w*)/([0-9]{1,9})", text)
        if not match:
            raise ValueError(f"{text!r} is not JOB/INDEX, such as worker/0")
        return cls(match[1], int(match[2]))


# Every agent names the task of every slot, and these do so without a call into Python.
_place_of, _as_task = attrgetter("job", "index"), partial(tuple.__new__, Task)


class MissedUpdateError(Exception):
    """An update does not continue the membership held. A new stream starts with a whole one."""


@dataclass(frozen=True)
class Membership:
    """One epoch of a Cluster. Its messages are shared between epochs: never change them."""

    uid: str = ""
    epoch: int = 0
    jobs: Mapping[str, Job] = field(default_factory=dict)
    slots: Mapping[Task, Slot] = field(default_factory=dict)
    settings: Settings = field(default_factory=lambda: Settings(failure_timeout=DEFAULT_FAILURE_TIMEOUT))

    @property
    def node_timeout(self) -> float:
        """Seconds until a node whose kernel does not answer counts as lost."""
        return self.settings.node_timeout or self.settings.failure_timeout

    @property
    def heartbeat(self) -> float:
        """Seconds between two signs of life on a stream."""
        return self.node_timeout / HEARTBEATS_PER_TIMEOUT

    @cached_property
    def holders(self) -> Mapping[str, Task]:
        """The task of each member that has one."""
        return {slot.member: task for task, slot in self.slots.items() if slot.member}

    @cached_property
    def hosts(self) -> frozenset[str]:
        """The IP addresses of the members that hold a slot."""
        held = (
            slot.agent_address or slot.address for slot in self.slots.values() if slot.member and not slot.is_finished
        )
        return frozenset(address.rpartition(":")[0].strip("[]") for address in held if address)

    def engine(self, task: Task) -> str:
        """What the task runs. During a roll that can differ from its job's engine."""
        slot = self.slots.get(task)
        return (slot and slot.engine) or self.jobs[task.job].engine

    def tasks(self, job: str) -> list[Task]:
        """The job's tasks in order, or none if there is no such job."""
        return [Task(job, number) for number in range(self.jobs[job].size)] if job in self.jobs else []

    def apply(self, update: MembershipUpdate) -> Membership:
        """The membership after `update`. An older epoch changes nothing."""
        if self.uid not in ("", update.uid):
            raise MissedUpdateError(f"the update is for Cluster {update.uid}, not {self.uid}")
        if update.epoch <= self.epoch:
            return self
        if update.base_epoch > self.epoch:
            raise MissedUpdateError(f"the update starts at epoch {update.base_epoch}, after {self.epoch}")
        jobs = {job.name: job for job in update.jobs}
        slots = dict(self.slots) if update.base_epoch else {}
        changed = list(update.slots)
        slots.update(zip(map(_as_task, map(_place_of, changed)), changed, strict=True))
        if len(slots) != sum(job.size for job in update.jobs):
            slots = {
                task: slot for task, slot in slots.items() if task.job in jobs and task.number < jobs[task.job].size
            }
        return Membership(update.uid, update.epoch, jobs, slots, update.settings)

    def changes_since(self, older: Membership) -> MembershipUpdate:
        """What brings a holder of `older` here. Since an empty membership, that is everything."""
        changed = [
            slot for task, slot in self.slots.items() if (old := older.slots.get(task)) is not slot and old != slot
        ]
        return MembershipUpdate(
            uid=self.uid,
            epoch=self.epoch,
            base_epoch=older.epoch,
            jobs=self.jobs.values(),
            slots=changed,
            settings=self.settings,
        )
