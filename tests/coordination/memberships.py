from dataclasses import replace

from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import Job, Slot


def workers(size, agent_address=lambda index: f"agent:{index}"):
    """A job whose tasks all run. Task N is held by `member-N`, in incarnation N + 1."""
    slots = {
        Task("worker", index): Slot(
            job="worker",
            index=index,
            member=f"member-{index}",
            incarnation=index + 1,
            agent_address=agent_address(index),
        )
        for index in range(size)
    }
    return Membership("uid", 1, {"worker": Job(name="worker", engine="command", size=size)}, slots)


def changed(membership, index, **fields):
    """The next epoch, in which one slot differs."""
    task, slot = Task("worker", index), Slot()
    slot.CopyFrom(membership.slots[task])
    for name, value in fields.items():
        setattr(slot, name, value)
    return replace(membership, epoch=membership.epoch + 1, slots={**membership.slots, task: slot})
