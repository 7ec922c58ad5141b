"""The one way in which a member leaves the Cluster."""

from dataclasses import replace

from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.members import Stopping
from eagerfleet_operator.state.reasons import Cause
from eagerfleet_proto.control.version import PROTOCOL

# A fenced agent kills its engine and exits, which takes a moment at most.
GRACE_SECONDS = 2.0


def retire(draft: Draft, name: str, cause: Cause) -> None:
    """Takes any slot from the member, fences it, and has its pod deleted."""
    if slot := draft.slot_of(name):
        draft.put(slot.vacated(cause.message, draft.now))
    draft.end_succession(name)
    member = draft.members.pop(name)
    if member.is_coordinator and _may_know_more(draft, name):
        draft.record = replace(draft.record, ledger=draft.record.ledger.doubted())
    # Without a pod there is nothing to wait for. If one is just being created, it will be deleted as a stray.
    if name in draft.observed.pods:
        draft.stopping[name] = replace(member, state=Stopping(cause, draft.now + GRACE_SECONDS))


def forget_stopped(draft: Draft) -> None:
    """Drops retired members whose pod is gone or whose time is up. A pod that is left is deleted as a stray."""
    for name, member in list(draft.stopping.items()):
        assert isinstance(member.state, Stopping)
        if name not in draft.observed.pods or draft.is_due_else_wake(member.state.deadline):
            del draft.stopping[name]


def _may_know_more(draft: Draft, coordinator: str) -> bool:
    """Whether it may have acknowledged writes that the record does not note. None can before a task has run."""
    record = draft.observed.record
    is_in_office = record.coordinator is not None and record.coordinator.name == coordinator
    has_served = is_in_office and record.protocol == PROTOCOL and any(slot.member for slot in record.slots)
    return has_served and not draft.observed.is_ledger_current
