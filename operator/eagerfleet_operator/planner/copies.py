"""Keeps keys, and variables with copies, whole through planned changes, so that a fault meanwhile loses nothing."""

from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.members import Member, Slot
from eagerfleet_proto.stubs.control_pb2 import CONTACT_SILENT


def have_settled(draft: Draft) -> bool:
    """Whether every running `numpy` task has its copies of variables in place under the present membership."""
    if draft.has_changed_membership():
        return False
    for slot in draft.slots.values():
        if slot.incarnation and draft.launch_in(slot).engine == "numpy":
            report = draft.observed.report(slot.member)
            if not report or report.settled_epoch < draft.record.epoch:
                return False
    return True


def have_keys_moved(draft: Draft, slots: list[Slot]) -> bool:
    """Whether the keys can do without these slots' holders. If not, the coordinator is asked to move them."""
    observed, ledger = draft.observed, draft.record.ledger
    holders = {slot.member for slot in slots if slot.member and not slot.is_finished}
    living = {member for member in holders if observed.contact(member) != CONTACT_SILENT}
    relied_on = living if observed.keepers is None else living & observed.keepers
    if not relied_on or not (ledger.has_keys or ledger.has_variables):
        return True
    draft.departing |= holders
    return False


def may_move(draft: Draft, slot: Slot) -> bool:
    """Whether the next step of replacing the slot's holder may be taken."""
    return draft.launch_in(slot).engine != "numpy" or _is_beyond_help(draft, slot) or have_settled(draft)


def hand_to(draft: Draft, slot: Slot, successor: Member) -> bool:
    """Names the successor, so that it is sent the holder's copies. True if that is done, or not needed."""
    old, new = draft.observed.report(slot.member), draft.observed.sightings[successor.name].report
    needs_copies = old and old.has_copies and draft.launch(successor).engine == "numpy"
    is_named = (slot.successor, slot.successor_incarnation) == (successor.name, new.incarnation)
    if not needs_copies or is_named or _is_beyond_help(draft, slot):
        return True
    draft.put(slot.succeeded_by(successor.name, new.incarnation, new.address))
    return False


def _is_beyond_help(draft: Draft, slot: Slot) -> bool:
    """Whether a user wants the holder replaced for a bad link, over which its copies would never settle."""
    if not slot.is_replacement_asked:
        return False
    observed, reports = draft.observed, draft.observed.reports
    if own := reports.get(slot.member):
        return any(peer in reports for peer in own.unreached) or any(
            slot.member in each.unreached for each in reports.values()
        )
    return observed.contact(slot.member) == CONTACT_SILENT
