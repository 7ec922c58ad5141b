"""The actions that make the pods match the record."""

from collections.abc import Iterator

from eagerfleet_operator.planner.actions import Action, Create, Delete, Expire, Label, Stop
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.ending import WIND_DOWN_SECONDS
from eagerfleet_operator.spec.model import seconds
from eagerfleet_operator.state.record import COORDINATOR, Member
from eagerfleet_proto.control.membership import Task


def actions_for(draft: Draft) -> Iterator[Action]:
    pods, outcome = draft.observed.pods, draft.record.outcome
    unexplained = {failure.member for failure in draft.failures if failure.is_unexplained and not outcome}
    for name, pod in pods.items():
        if name not in draft.members and name not in unexplained and not _is_newer(draft, name):
            yield Delete(name, is_forced=pod.node in draft.record.lost_nodes)
    holdings = draft.holdings()
    is_over = outcome is not None and draft.has_come(outcome.time + WIND_DOWN_SECONDS)
    for name, member in draft.members.items():
        slot, found = holdings.get(name), pods.get(name)
        index = slot.index if slot else _expected_index(draft, member)
        if not found:
            if not slot and (not outcome or member.job == COORDINATOR):
                yield Create(member, index)
        elif is_over:
            if not found.is_stopped and slot:
                yield Stop(name)
        elif found.index != index and not found.ending:
            yield Label(name, index)
    ttl = draft.spec.ttl_after_finished
    if outcome and ttl and draft.has_come(outcome.time + seconds(ttl)):
        yield Expire()


def _is_newer(draft: Draft, name: str) -> bool:
    """Another operator has committed a record that we have yet to read."""
    _, salt, serial = name.rpartition(f"-{draft.record.salt}-")
    return bool(salt) and serial.isdecimal() and int(serial) >= draft.observed.record.next_serial


def _expected_index(draft: Draft, member: Member) -> int | None:
    """A standby that is on its way to a vacant slot bears that slot's labels from the start."""
    slot = None if member.aim is None else draft.slots.get(Task(member.job, member.aim))
    return slot.index if slot and not slot.member else None
