"""A context's picture of its cluster, at one time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.status import invalid
from eagerfleet_proto.stubs.tf_server_pb2 import DeviceAttributes, ServerDef
from eagerfleet_proto.tensorflow.names import DeviceName, cpu_of, parse_device


def device_named(text: str) -> DeviceName:
    """Parses a device name from a request. A bad one is INVALID_ARGUMENT."""
    try:
        return parse_device(text)
    except ValueError as error:
        raise invalid(str(error)) from None


@dataclass(frozen=True, eq=False)
class View:
    """The tasks and devices that a client has told a context of, and which task this one is among them."""

    task: Task
    addresses: Mapping[Task, str]
    incarnations: Mapping[DeviceName, int]
    allows_soft_placement: bool

    @classmethod
    def of(
        cls, server_def: ServerDef, devices: Iterable[DeviceAttributes], incarnation: int, older: View | None = None
    ) -> View:
        """Reads a client's ServerDef. An update lists only the changed devices, so the rest come from `older`."""
        task = Task(server_def.job_name, server_def.task_index)
        addresses = {
            Task(job.name, number): job.tasks[number] for job in server_def.cluster.job for number in job.tasks
        }
        if task not in addresses:
            raise invalid(f"The ServerDef is for {task.tf_name}, which is not in its cluster")
        if older and older.task != task:
            raise invalid(f"The context is on {older.task.tf_name}, and cannot move to {task.tf_name}")
        incarnations = dict(older.incarnations) if older else {}
        incarnations.update((device_named(device.name), device.incarnation) for device in devices)
        incarnations = {
            name: each
            for name, each in incarnations.items()
            if name.is_full and name.owner in addresses and name.owner != task
        }
        incarnations[device_named(str(cpu_of(task)))] = incarnation
        return cls(task, addresses, incarnations, server_def.default_session_config.allow_soft_placement)

    @cached_property
    def device(self) -> DeviceName:
        """This task's only device."""
        return cpu_of(self.task)

    def tasks_lost_since(self, older: View) -> set[Task]:
        """The tasks of `older` that have been removed, or have another address or incarnation."""
        moved = {task for task, address in older.addresses.items() if self.addresses.get(task) != address}
        changed = (name for name, each in older.incarnations.items() if self.incarnations.get(name) != each)
        return moved | {name.owner for name in changed if name.owner}

    def find(self, text: str, default: DeviceName) -> DeviceName:
        """The device that a whole or partial name means, as near to `default` as it allows."""
        wanted = device_named(text)
        if (nearest := wanted.within(default)) in self.incarnations:
            return nearest
        if found := min(filter(wanted.matches, self.incarnations), default=None):
            return found
        if self.allows_soft_placement and (wanted.type, wanted.number) != (None, None):
            return self.find(str(wanted._replace(type=None, number=None)), default)
        raise invalid(f"{text} is an unknown device: the cluster has none that matches")
