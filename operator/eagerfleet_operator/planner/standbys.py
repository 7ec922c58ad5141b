"""Keeps a coordinator, and for each job as many standbys as its spares and its slots call for."""

from collections import defaultdict

from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.seating import ROLLED, reason_to_go
from eagerfleet_operator.state.record import COORDINATOR, Member, Slot
from eagerfleet_proto.control import restart_budget


def keep_coordinator(draft: Draft) -> None:
    if not any(member.job == COORDINATOR for member in draft.members.values()) and _may_enlist(draft, COORDINATOR):
        draft.enlist(COORDINATOR)


def restock(draft: Draft) -> None:
    by_job = defaultdict(list)
    for member in draft.standbys():
        by_job[member.job].append(member)
    for job in sorted(by_job.keys() | draft.spec.jobs.keys()):
        if job not in draft.spec.jobs:
            _retire(draft, by_job[job])
            continue
        current = _retire_outdated(draft, job, by_job[job])
        vacant = [slot for slot in draft.active_slots(job) if not slot.member and not slot.verdict]
        if draft.spec.jobs[job].runs_entrypoint:
            _restock_pinned(draft, job, current, vacant)
        else:
            _restock_free(draft, job, current, vacant)


def _retire_outdated(draft: Draft, job: str, standbys: list[Member]) -> list[Member]:
    """Warm spares of an old template stay until the new one has proved that it starts."""
    template, is_warm = draft.templates[job], draft.observed.is_warm
    outdated = [member for member in standbys if member.template != template]
    if outdated:
        members = draft.members.values()
        is_proved = any(each.job == job and each.template == template and is_warm(each.name) for each in members)
        is_useless = is_proved or draft.spec.jobs[job].runs_entrypoint
        _retire(draft, [member for member in outdated if is_useless or member.is_pinned or not is_warm(member.name)])
    return [member for member in standbys if member.template == template]


def _restock_free(draft: Draft, job: str, standbys: list[Member], vacant: list[Slot]) -> None:
    causes = [cause for slot in draft.active_slots(job) if (cause := reason_to_go(draft, slot))]
    successors = sum(cause is not ROLLED for cause in causes)
    wanted = max(draft.spec.jobs[job].spares, ROLLED in causes) + successors + len(vacant)
    unserved = {slot.index: slot for slot in vacant}
    # The most useful first: warm, then made for a vacant slot, then oldest.
    standbys.sort(key=lambda member: (not draft.observed.is_warm(member.name), member.aim not in unserved))
    _retire(draft, standbys[wanted:])
    if len(standbys) < wanted and _may_enlist(draft, job):
        aimed_at = {member.aim for member in standbys}
        aims = (slot for index, slot in unserved.items() if index not in aimed_at)
        for _ in range(wanted - len(standbys)):
            draft.enlist(job, next(aims, None))


def _restock_pinned(draft: Draft, job: str, standbys: list[Member], vacant: list[Slot]) -> None:
    wanted: dict[tuple[int | None, int], Slot] = {(slot.index, slot.attempt): slot for slot in vacant}
    _retire(draft, [member for member in standbys if not wanted.pop((member.aim, member.attempt), None)])
    if wanted and _may_enlist(draft, job):
        for slot in wanted.values():
            if draft.has_come(restart_budget.not_before(slot.failed_at)):
                draft.enlist(job, slot)


def _may_enlist(draft: Draft, job: str) -> bool:
    if job not in draft.record.setbacks:
        return True
    times, _ = draft.record.setbacks[job]
    is_edited = draft.spec != draft.observed.record.spec
    if is_edited or not restart_budget.recent(times, draft.now):
        draft.amend(setbacks={name: each for name, each in draft.record.setbacks.items() if name != job})
        return True
    return draft.has_come(restart_budget.not_before(times))


def _retire(draft: Draft, members: list[Member]) -> None:
    for member in members:
        del draft.members[member.name]
