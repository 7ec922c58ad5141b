"""Gives slots to standbys: vacant slots at once, and those of live holders one at a time."""

from collections import defaultdict
from dataclasses import replace

from eagerfleet_operator.planner import engines, losses
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.members import Member, MemberState, Slot
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_proto.control import restart_budget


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
                best = min(fitting, key=draft.is_outdated)
                warm[slot.job].remove(best)
                _seat(draft, slot, best)


def hand_over(draft: Draft) -> None:
    """Replaces live holders that have to go, but only by warm standbys, so that a bad edit changes nothing."""
    for slot in draft.active_slots():
        if slot.member in draft.observed.unwanted:
            draft.put(replace(slot, is_replacement_asked=True))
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
            # Its successor cannot be a spare, so the old pod goes first.
            losses.vacate(draft, draft.slots[slot.task], cause)
        elif successor := next((each for each in warm.get(slot.job, ()) if not draft.is_outdated(each)), None):
            warm[slot.job].remove(successor)
            losses.vacate(draft, draft.slots[slot.task], cause)
            _seat(draft, draft.slots[slot.task], successor)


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
    return takes_any or member.target_index == slot.index


def _seat(draft: Draft, slot: Slot, member: Member) -> None:
    report = draft.observed.sightings[member.name].report
    draft.members[member.name] = replace(member, state=MemberState.HOLDING)
    draft.put(slot.seated(member, draft.node_of(member), max((end.number for end in report.exits), default=0)))
    engines.adopt(draft, draft.slots[slot.task], report)
