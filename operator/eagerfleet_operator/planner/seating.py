"""Gives slots to standbys: vacant slots at once, and those of live holders one at a time."""

from collections import defaultdict
from dataclasses import replace

from eagerfleet_operator.planner import engines, losses
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.state.members import Member, MemberState, Slot
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_proto.control import restart_budget
from eagerfleet_proto.stubs.control_pb2 import CONTACT_SILENT


def fill_vacancies(draft: Draft) -> None:
    """Seats a warm standby in each vacant slot whose back-off is over."""
    vacant = [slot for slot in draft.active_slots() if not slot.member and not slot.fatal_failure]
    warm = _warm_standbys(draft) if vacant else {}
    # Each takes the standby that was made for it, before any takes another.
    for takes_any in (False, True):
        for slot in vacant:
            if draft.slots[slot.task].member or not draft.is_due_else_wake(restart_budget.not_before(slot.failed_at)):
                continue
            fitting = [each for each in warm.get(slot.job, ()) if _fits(draft, each, slot, takes_any)]
            if fitting:
                best = min(fitting, key=lambda each: (draft.is_outdated(each), each.name in draft.successions))
                warm[slot.job].remove(best)
                _seat(draft, slot, best)


def hand_over(draft: Draft) -> None:
    """Replaces live holders that have to go, but only by warm standbys, so that a bad edit changes nothing."""
    for slot in draft.active_slots():
        if slot.member in draft.observed.unwanted:
            draft.put(replace(slot, is_replacement_asked=True))
    _review_successors(draft)
    due = [(slot, cause) for slot in draft.active_slots() if (cause := reason_to_go(draft, slot))]
    warm = _warm_standbys(draft) if due else {}
    # A roll can wait, and the others cannot. Within each, the highest index goes first, as in scaling down.
    for slot, cause in sorted(due, key=lambda entry: (entry[1].reason is Reason.ROLLED, -entry[0].index)):
        if draft.slots[slot.task].member != slot.member:
            continue
        if cause.reason is Reason.ROLLED and not _may_roll(draft):
            return
        if draft.launch_in(slot).engine == "numpy" and not have_copies_settled(draft):
            return
        if draft.wanted[slot.job].runs_entrypoint:
            if not have_keys_moved(draft, [slot]):
                return
            # Its successor cannot be a spare, so the old pod goes first.
            losses.vacate(draft, draft.slots[slot.task], cause)
        elif successor := _successor_for(draft, slot, warm.get(slot.job, [])):
            warm[slot.job].remove(successor)
            _pass_on(draft, draft.slots[slot.task], successor, cause)
            if slot.member in draft.departing:
                # The next in line may be about to get the keys.
                return


def reason_to_go(draft: Draft, slot: Slot) -> Cause | None:
    """Why the slot's holder should be replaced although it lives."""
    if not slot.member or slot.fatal_failure:
        return None
    member, pod = draft.members[slot.member], draft.observed.pods.get(slot.member)
    report = draft.observed.report(slot.member)
    if pod and pod.eviction:
        return pod.eviction
    if report and report.is_leaving and not draft.launch(member).runs_entrypoint:
        return Cause(Reason.TERMINATED, "its agent was told to stop")
    if slot.is_replacement_asked:
        return Cause(Reason.REPLACED, "a user asked for its replacement")
    return Cause(Reason.ROLLED, "its job's template changed") if draft.is_outdated(member) else None


def have_copies_settled(draft: Draft) -> bool:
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


def _successor_for(draft: Draft, slot: Slot, warm: list[Member]) -> Member | None:
    if slot.successor:
        return next((each for each in warm if each.name == slot.successor), None)
    return next((each for each in warm if not draft.is_outdated(each) and each.name not in draft.successions), None)


def _pass_on(draft: Draft, slot: Slot, successor: Member, cause: Cause) -> None:
    """A holder with copies goes only once its successor has them, so that a fault meanwhile loses nothing."""
    old, new = draft.observed.report(slot.member), draft.observed.sightings[successor.name].report
    needs_copies = old and old.has_copies and draft.launch(successor).engine == "numpy"
    if needs_copies and (slot.successor, slot.successor_incarnation) != (successor.name, new.incarnation):
        draft.put(slot.succeeded_by(successor.name, new.incarnation, new.address))
    elif have_keys_moved(draft, [slot]):
        losses.vacate(draft, slot, cause)
        _seat(draft, draft.slots[slot.task], successor)


def _review_successors(draft: Draft) -> None:
    """The holder does not settle until its successor has the copies, so one that cannot take them must not stay."""
    for name, task in list(draft.successions.items()):
        slot, report = draft.slots[task], draft.observed.report(name)
        is_needed = slot.is_active and (not slot.member or reason_to_go(draft, slot))
        if not is_needed or draft.is_outdated(draft.members[name]):
            # It would miss later writes, so it cannot go back to being a spare.
            retire(draft, name, Cause(Reason.UNNEEDED, "it was a successor that is no longer needed"))
        elif report and report.incarnation != slot.successor_incarnation:
            draft.end_succession(name)


def _may_roll(draft: Draft) -> bool:
    """A roll waits while any task is down, apart from outdated ones, which the roll itself may cure."""
    causes = [reason_to_go(draft, slot) for slot in draft.active_slots() if not slot.incarnation]
    return all(cause and cause.reason is Reason.ROLLED for cause in causes) and not draft.has_changed_membership()


def _warm_standbys(draft: Draft) -> dict[str, list[Member]]:
    warm = defaultdict(list)
    for member in draft.standbys():
        if draft.observed.is_warm(member.name):
            warm[member.job].append(member)
    return warm


def _fits(draft: Draft, member: Member, slot: Slot, takes_any: bool) -> bool:
    if draft.launch(member).runs_entrypoint:
        return (member.target_index, member.attempt) == (slot.index, draft.attempt_of(slot))
    return takes_any or member.name == slot.successor or (not slot.successor and member.target_index == slot.index)


def _seat(draft: Draft, slot: Slot, member: Member) -> None:
    report = draft.observed.sightings[member.name].report
    draft.members[member.name] = replace(member, state=MemberState.HOLDING)
    draft.end_succession(member.name)
    if passed_over := draft.slots[slot.task].successor:
        retire(draft, passed_over, Cause(Reason.UNNEEDED, "another standby took the slot that it was to take"))
    exits = max((end.number for end in report.exits), default=0)
    draft.put(draft.slots[slot.task].seated(member, draft.node_of(member), exits))
    engines.adopt(draft, draft.slots[slot.task], report)
