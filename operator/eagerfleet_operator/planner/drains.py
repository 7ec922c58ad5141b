"""Lets a living chief finish with a task before that is stopped: a `ps` is copied in full, a worker ends its step."""

from collections.abc import Container
from dataclasses import replace

from eagerfleet_operator.planner import restarts
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.members import Drain, Slot
from eagerfleet_operator.state.reasons import Cause, Reason

COPY_SECONDS = 300.0


def drain(draft: Draft, slot: Slot) -> bool:
    """Asks the chief to finish with the slot's holder. True once it has, or if it need not."""
    if not _is_wanted(draft, slot) or not slot.incarnation:
        return True
    if not slot.drain:
        seconds = COPY_SECONDS if slot.job == roles.PS else draft.launch_in(slot).grace_seconds
        draft.put(replace(slot, drain=Drain(draft.record.epoch + 1, draft.now + seconds)))
        return False
    return _is_done(draft, slot.drain) or (slot.job != roles.PS and draft.is_due_else_wake(slot.drain.deadline))


def review(draft: Draft, going: Container[str]) -> None:
    """Ends the drains of holders that are not `going` after all. A copy that takes too long gives way to a save."""
    for slot in [each for each in draft.slots.values() if each.drain]:
        assert slot.drain
        is_copying = slot.job == roles.PS and slot.incarnation and not _is_done(draft, slot.drain)
        if is_copying and draft.is_due_else_wake(slot.drain.deadline):
            restarts.begin_saving(draft, Cause(Reason.FELL_BACK, f"{slot.task} was not copied in {COPY_SECONDS:g} s"))
        if not _is_wanted(draft, slot) or not (slot.is_leaving or slot.grace or slot.member in going):
            draft.put(replace(draft.slots[slot.task], drain=None))


def _is_wanted(draft: Draft, slot: Slot) -> bool:
    return draft.is_followed(slot.job) and (slot.job == roles.PS or slot.is_leaving)


def _is_done(draft: Draft, asked: Drain) -> bool:
    chief = draft.slots.get(roles.COORDINATING_TASK)
    report = draft.observed.report(chief.member) if chief else None
    return report is not None and report.training.following.drained_epoch >= asked.epoch
