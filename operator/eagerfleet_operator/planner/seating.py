"""Promotes standbys: into vacant slots at once, and in place of live holders one at a time."""

from collections import defaultdict

from eagerfleet_operator.planner import engines, losses
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.record import Cause, Member, Slot
from eagerfleet_proto.control import restart_budget

ROLLED = Cause("Rolled", "its job's template changed")


def fill_vacancies(draft: Draft) -> None:
    vacant = [slot for slot in draft.active_slots() if not slot.member and not slot.verdict]
    warm = _warm_standbys(draft) if vacant else {}
    # Each takes the standby that was made for it, before any takes another.
    for is_choosy in (True, False):
        for slot in vacant:
            if draft.slots[slot.task].member or not draft.has_come(restart_budget.not_before(slot.failed_at)):
                continue
            fitting = [each for each in warm.get(slot.job, ()) if _fits(each, slot, is_choosy)]
            if fitting:
                best = min(fitting, key=lambda member: member.template != draft.templates[slot.job])
                warm[slot.job].remove(best)
                _seat(draft, slot, best)


def hand_over(draft: Draft) -> None:
    """Replaces a live holder that has to go, but only by a standby that is warm: a bad edit then changes nothing."""
    for slot in draft.active_slots():
        if slot.member in draft.observed.unwanted:
            draft.change(slot.task, is_replacement_asked=True)
    due = [(slot, cause) for slot in draft.active_slots() if (cause := reason_to_go(draft, slot))]
    warm = _warm_standbys(draft) if due else {}
    # Those who have no time come first; then the highest index, as in scaling down.
    for slot, cause in sorted(due, key=lambda entry: (entry[1] is ROLLED, -entry[0].index)):
        if draft.slots[slot.task].member != slot.member:
            continue
        if cause is ROLLED and not _is_calm(draft):
            return
        if draft.engine(slot.job) == "numpy" and not have_copies_settled(draft):
            return
        is_pinned = draft.spec.jobs[slot.job].runs_entrypoint
        standbys = warm.get(slot.job, [])
        successor = next((each for each in standbys if each.template == draft.templates[slot.job]), None)
        if is_pinned or successor:
            losses.vacate(draft, draft.slots[slot.task], cause)
        if successor and not is_pinned:
            standbys.remove(successor)
            _seat(draft, draft.slots[slot.task], successor)


def reason_to_go(draft: Draft, slot: Slot) -> Cause | None:
    if not slot.member or slot.verdict:
        return None
    member, pod = draft.members[slot.member], draft.observed.pods.get(slot.member)
    report = draft.observed.report(slot.member)
    if pod and pod.eviction:
        return pod.eviction
    if report and report.is_leaving and not member.is_pinned:
        return losses.TOLD_TO_STOP
    if slot.is_replacement_asked:
        return Cause("Replaced", "a user asked for its replacement")
    return ROLLED if member.template != draft.templates[slot.job] else None


def have_copies_settled(draft: Draft) -> bool:
    """Whether every running `numpy` task has its copies of variables in place under the present membership."""
    if draft.has_changed_membership():
        return False
    for slot in draft.slots.values():
        if slot.incarnation and draft.engine(slot.job) == "numpy":
            report = draft.observed.report(slot.member)
            if not report or report.settled_epoch < draft.record.epoch:
                return False
    return True


def _is_calm(draft: Draft) -> bool:
    """No task is down, apart from those that the roll itself may be the cure for."""
    down = [slot for slot in draft.active_slots() if not slot.incarnation]
    return all(reason_to_go(draft, slot) is ROLLED for slot in down) and not draft.has_changed_membership()


def _warm_standbys(draft: Draft) -> dict[str, list[Member]]:
    warm = defaultdict(list)
    for member in draft.standbys():
        if draft.observed.is_warm(member.name):
            warm[member.job].append(member)
    return warm


def _fits(member: Member, slot: Slot, is_choosy: bool) -> bool:
    if member.is_pinned:
        return (member.aim, member.attempt) == (slot.index, slot.attempt)
    return member.aim == slot.index or not is_choosy


def _seat(draft: Draft, slot: Slot, member: Member) -> None:
    report = draft.observed.sightings[member.name].report
    draft.change(
        slot.task,
        member=member.name,
        agent_address=report.agent_address,
        node=draft.observed.pods[member.name].node,
        # What befell it as a spare is not the slot's.
        exits_counted=max((end.number for end in report.exits), default=0),
        vacant_since=None,
    )
    engines.adopt(draft, draft.slots[slot.task], report)
