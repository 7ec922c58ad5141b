"""Keeps a coordinator, and for each job as many standbys as its spares and its slots call for."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.planner.seating import reason_to_go
from eagerfleet_operator.state.launch import COORDINATOR
from eagerfleet_operator.state.members import Member, Slot
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_proto.control import restart_budget


def keep_coordinator(draft: Draft) -> None:
    """Adds a coordinator if there is none."""
    if not any(member.is_coordinator for member in draft.members.values()) and _may_enlist(draft, COORDINATOR):
        draft.enlist(COORDINATOR)


def restock(draft: Draft) -> None:
    """Adds the standbys that are missing, and retires those that are too many or outdated."""
    by_job = defaultdict(list)
    for member in draft.standbys():
        by_job[member.job].append(member)
    for job in sorted(by_job.keys() | draft.spec.jobs.keys()):
        if job not in draft.spec.jobs:
            _retire_all(draft, by_job[job])
            continue
        current = _retire_outdated(draft, job, by_job[job])
        vacant = [slot for slot in draft.active_slots(job) if not slot.member and not slot.fatal_failure]
        if draft.wanted[job].runs_entrypoint:
            _restock_entrypoints(draft, job, current, vacant)
        else:
            _restock_spares(draft, job, current, vacant)


def _retire_outdated(draft: Draft, job: str, standbys: list[Member]) -> list[Member]:
    """Returns the current standbys. Outdated ones that are warm stay until the new template has proved to start."""
    is_warm = draft.observed.is_warm
    if outdated := [member for member in standbys if draft.is_outdated(member)]:
        members = draft.members.values()
        is_proved = any(each.job == job and not draft.is_outdated(each) and is_warm(each.name) for each in members)
        if not is_proved and not draft.wanted[job].runs_entrypoint:
            outdated = [each for each in outdated if draft.launch(each).runs_entrypoint or not is_warm(each.name)]
        _retire_all(draft, outdated)
    return [member for member in standbys if not draft.is_outdated(member)]


def _restock_spares(draft: Draft, job: str, standbys: list[Member], vacant: list[Slot]) -> None:
    reasons = [cause.reason for slot in draft.active_slots(job) if (cause := reason_to_go(draft, slot))]
    # A roll goes task by task, so one standby is enough for it, and a spare will do.
    spares = max(draft.spec.jobs[job].spares, 1 if Reason.ROLLED in reasons else 0)
    wanted = spares + len(vacant) + len(reasons) - reasons.count(Reason.ROLLED)
    by_index = {slot.index: slot for slot in vacant}
    # The most useful first: named as a successor, then warm, then made for a vacant slot, then oldest.
    standbys.sort(
        key=lambda member: (
            member.name not in draft.successions,
            not draft.observed.is_warm(member.name),
            member.target_index not in by_index,
        )
    )
    _retire_all(draft, standbys[wanted:])
    if len(standbys) < wanted and _may_enlist(draft, job):
        targeted = {member.target_index for member in standbys}
        targets = (slot for index, slot in by_index.items() if index not in targeted)
        for _ in range(wanted - len(standbys)):
            draft.enlist(job, next(targets, None))


def _restock_entrypoints(draft: Draft, job: str, standbys: list[Member], vacant: list[Slot]) -> None:
    wanted: dict[tuple[int | None, int], Slot] = {(slot.index, draft.attempt_of(slot)): slot for slot in vacant}
    _retire_all(draft, [member for member in standbys if not wanted.pop((member.target_index, member.attempt), None)])
    if wanted and _may_enlist(draft, job):
        for slot in wanted.values():
            if draft.is_due_else_wake(restart_budget.not_before(slot.failed_at)):
                draft.enlist(job, slot)


def _may_enlist(draft: Draft, job: str) -> bool:
    """False while the job backs off, after members that died on starting. An edit of the spec ends that."""
    known = draft.record.start_failures
    if job not in known:
        return True
    if draft.spec != draft.observed.record.spec or not restart_budget.recent(known[job].times, draft.now):
        draft.record = replace(draft.record, start_failures={name: known[name] for name in known if name != job})
        return True
    return draft.is_due_else_wake(restart_budget.not_before(known[job].times))


def _retire_all(draft: Draft, members: Iterable[Member]) -> None:
    for member in members:
        retire(draft, member.name, Cause(Reason.UNNEEDED, "it was a standby that is no longer needed"))
