"""Gives slots to standbys."""

from collections import defaultdict
from dataclasses import replace

from eagerfleet_operator.planner import engines
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.state.members import Member, MemberState, Slot
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import RestartPhase
from eagerfleet_proto.control import restart_budget


def fill_vacancies(draft: Draft) -> None:
    """Seats a warm standby in each vacant slot whose back-off is over."""
    vacant = [slot for slot in draft.active_slots() if not slot.member and _may_be_filled(draft, slot)]
    warm = warm_standbys(draft) if vacant else {}
    # Each takes the standby that was made for it, before any takes another.
    for takes_any in (False, True):
        for slot in vacant:
            if draft.slots[slot.task].member or not draft.is_due_else_wake(restart_budget.not_before(slot.failed_at)):
                continue
            fitting = [each for each in warm.get(slot.job, ()) if _fits(draft, each, slot, takes_any)]
            if fitting:
                notice = draft.observed.notice
                best = min(fitting, key=lambda each: (bool(notice(each.name)), each.name in draft.successions))
                warm[slot.job].remove(best)
                seat(draft, slot, best)


def warm_standbys(draft: Draft) -> dict[str, list[Member]]:
    """Those that could take a slot now, by job."""
    warm = defaultdict(list)
    for member in draft.standbys():
        is_warm = draft.observed.is_warm(member.name) and not draft.is_outdated(member)
        if is_warm and draft.observed.reports[member.name].incarnation != member.former_incarnation:
            warm[member.job].append(member)
    return warm


def seat(draft: Draft, slot: Slot, member: Member) -> None:
    """Makes a warm standby the holder of a vacant slot."""
    report = draft.observed.sightings[member.name].report
    draft.members[member.name] = replace(member, state=MemberState.HOLDING, attempt=draft.attempt_of(slot))
    draft.end_succession(member.name)
    if passed_over := draft.slots[slot.task].successor:
        retire(draft, passed_over, Cause(Reason.UNNEEDED, "another standby took the slot that it was to take"))
    exits = max((end.number for end in report.exits), default=0)
    draft.put(draft.slots[slot.task].seated(member, draft.node_of(member), exits))
    engines.adopt(draft, draft.slots[slot.task], report)


def _may_be_filled(draft: Draft, slot: Slot) -> bool:
    """An entrypoint that joined a saving group would be told to stop and be replaced, and so prolong the save."""
    is_saving = draft.record.restart.phase is RestartPhase.SAVING and draft.is_in_group(slot)
    return not slot.fatal_failure and not (is_saving and draft.launch_in(slot).runs_entrypoint)


def _fits(draft: Draft, member: Member, slot: Slot, takes_any: bool) -> bool:
    if draft.launch(member).runs_entrypoint:
        return member.target_index == slot.index
    return takes_any or member.name == slot.successor or (not slot.successor and member.target_index == slot.index)
