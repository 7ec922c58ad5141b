"""The actions that make the pods match the record."""

import math
from collections.abc import Iterator

from eagerfleet_operator.planner import ending
from eagerfleet_operator.planner.actions import Action, Create, Delete, Expire, Label, Stop, Terminate
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.grace import FORCED_SECONDS
from eagerfleet_operator.spec.model import seconds
from eagerfleet_operator.state import lifecycle
from eagerfleet_operator.state.members import Member, Stopping
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs.control_pb2 import CONTACT_HEARD, CONTACT_SILENT


def actions_for(draft: Draft) -> Iterator[Action]:
    """All that is still to do, whether or not an earlier plan has asked for it."""
    yield from _deletions(draft)
    yield from _terminations(draft)
    outcome, is_wound_down = draft.record.outcome, ending.is_wound_down(draft)
    for name, member in draft.members.items():
        slot, pod = draft.slot_of(name), draft.observed.pods.get(name)
        index = slot.index if slot else _expected_index(draft, member)
        if not pod:
            if not slot and (not outcome or member.is_coordinator):
                yield Create(member, index)
        elif is_wound_down:
            if slot and not pod.is_stopped:
                yield Stop(name)
        elif pod.index != index and not pod.ending:
            yield Label(name, index)
    ttl = draft.spec.ttl_after_finished
    if outcome and ttl and draft.is_due_else_wake(outcome.time + seconds(ttl)):
        yield Expire()


def _terminations(draft: Draft) -> Iterator[Stop | Terminate]:
    """Has the kubelet signal the commands that are to stop, where no agent can."""
    observed, state = draft.observed, draft.record.state
    for slot in draft.slots.values():
        pod = observed.pods.get(slot.member)
        if not slot.grace or slot.grace.is_over or not pod or pod.ending:
            continue
        launch = draft.launch_in(slot)
        # While a Cluster stops, nobody would replace its coordinator.
        is_unheard = observed.contact(slot.member) == CONTACT_SILENT or (
            not draft.record.is_active and observed.coordinator != CONTACT_HEARD
        )
        if not (slot.is_being_killed or launch.runs_entrypoint or is_unheard):
            continue
        grace_seconds = FORCED_SECONDS if slot.is_being_killed else max(math.ceil(launch.grace_seconds), FORCED_SECONDS)
        if isinstance(state, lifecycle.Stopping) and state.is_final and not observed.is_local:
            if not pod.is_stopped:
                yield Stop(slot.member)
        elif pod.grace_seconds is None or (slot.is_being_killed and pod.grace_seconds > grace_seconds):
            yield Terminate(slot.member, grace_seconds)


def _deletions(draft: Draft) -> Iterator[Delete]:
    # The status of these pods has yet to tell us why their tasks died.
    awaited = {failure.member for failure in draft.failures if failure.is_unexplained and draft.record.is_active}
    for name, pod in draft.observed.pods.items():
        if name not in draft.members and name not in awaited and not _is_newer(draft, name):
            state = draft.stopping[name].state if name in draft.stopping else None
            deadline = state.deadline if isinstance(state, Stopping) else None
            yield Delete(name, is_forced=pod.node in draft.record.lost_nodes, deadline=deadline)


def _is_newer(draft: Draft, name: str) -> bool:
    """Whether the pod comes from a record that another operator has committed, and we have yet to read."""
    _, salt, serial = name.rpartition(f"-{draft.record.salt}-")
    return bool(salt) and serial.isdecimal() and int(serial) >= draft.observed.record.next_serial


def _expected_index(draft: Draft, member: Member) -> int | None:
    """A standby that is on its way to a vacant slot has that slot's labels from the start."""
    slot = None if member.target_index is None else draft.slots.get(Task(member.job, member.target_index))
    return slot.index if slot and not slot.member else None
