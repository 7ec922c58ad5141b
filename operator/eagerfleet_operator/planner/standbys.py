"""Keeps as many standbys as each job's spares, vacant slots, moves and edits call for."""

from collections import defaultdict
from collections.abc import Iterable

from eagerfleet_operator.planner import budgets, capacity
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.moves import reason_to_go
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.state.lifecycle import Starting
from eagerfleet_operator.state.members import Member, MemberState, Slot
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_proto.control import restart_budget

# The scheduler tries a pending pod again within ten seconds of room coming free.
ROOM_SECONDS = 15.0
NO_ROOM = (Reason.UNSCHEDULABLE, Reason.QUOTA_EXCEEDED)


def restock(draft: Draft) -> None:
    """Adds the standbys that are missing, and retires those that are too many or outdated."""
    by_job = defaultdict(list)
    for member in draft.standbys():
        by_job[member.job].append(member)
    for job in sorted(by_job.keys() | draft.spec.jobs.keys()):
        if job not in draft.spec.jobs:
            _retire_all(draft, by_job[job])
            continue
        _keep_trial(draft, job, [member for member in by_job[job] if draft.is_outdated(member)])
        current = _retire_noticed(draft, job, [member for member in by_job[job] if not draft.is_outdated(member)])
        if draft.versions[job].runs_entrypoint:
            _restock_entrypoints(draft, job, current)
        else:
            _restock_spares(draft, job, current)


def _room(draft: Draft, job: str, standbys: list[Member]) -> int:
    """How many of such standbys the job may have, beside its other members, within what a queue has admitted."""
    others = sum(member.job == job for member in draft.members.values()) - len(standbys)
    return max(draft.spec.jobs[job].replicas + draft.spec.jobs[job].spares - others, 0)


def _keep_trial(draft: Draft, job: str, others: list[Member]) -> None:
    """Keeps one standby with the job's edited template, which proves it by getting warm."""
    wanted = draft.wanted[job]
    is_needed = wanted != draft.versions[job] and not wanted.runs_entrypoint and not draft.is_tight(job)
    trial = next((each for each in others if is_needed and each.launch == wanted.digest), None)
    _retire_all(draft, [member for member in others if member is not trial])
    if is_needed and not trial and budgets.may_enlist(draft, job, wanted):
        draft.enlist(job, wanted)


def _retire_noticed(draft: Draft, job: str, standbys: list[Member]) -> list[Member]:
    """Returns the standbys that count. Warm spares on nodes that are about to go stay until others are warm."""
    observed = draft.observed
    if not observed.notices:
        return standbys
    vacant = {slot.index for slot in draft.active_slots(job) if not slot.member}
    noticed = [each for each in standbys if observed.notice(each.name) and each.target_index not in vacant]
    counted = [member for member in standbys if member not in noticed]
    lacking = max(draft.spec.jobs[job].spares - sum(observed.is_warm(each.name) for each in counted), 0)
    kept = [] if draft.record.is_queued else [member for member in noticed if observed.is_warm(member.name)][:lacking]
    _retire_all(draft, [member for member in noticed if member not in kept])
    return counted


def _vacancies(draft: Draft, job: str) -> list[Slot]:
    """The vacant slots to make standbys for. A trial that lacks room gets the first chance at what they left."""
    vacant = [slot for slot in draft.active_slots(job) if not slot.member and not slot.fatal_failure]
    is_edited = vacant and draft.wanted[job] != draft.versions[job]
    obstacle = draft.observed.obstacle(job, draft.wanted[job].digest) if is_edited else None
    if obstacle and obstacle.reason in NO_ROOM:
        return [slot for slot in vacant if draft.is_due_else_wake((slot.vacant_since or 0) + ROOM_SECONDS)]
    return vacant


def _restock_spares(draft: Draft, job: str, standbys: list[Member]) -> None:
    vacant = _vacancies(draft, job)
    reasons = [cause.reason for slot in draft.active_slots(job) if (cause := reason_to_go(draft, slot))]
    # A roll goes task by task, so one standby is enough for it, and a spare will do.
    spares = max(draft.spec.jobs[job].spares, 1 if Reason.ROLLED in reasons else 0)
    # A gang scheduler would count a spare in place of a task.
    spares = 0 if draft.spec.gang and isinstance(draft.record.state, Starting) else spares
    wanted = spares + len(vacant) + len(reasons) - reasons.count(Reason.ROLLED) + capacity.missing(draft, job)
    wanted = min(wanted, _room(draft, job, standbys)) if draft.record.is_queued else wanted
    by_index = {slot.index: slot for slot in vacant}
    # The most useful first: named as a successor, then warm, then registered, then made for a vacant slot, then oldest.
    standbys.sort(
        key=lambda member: (
            member.name not in draft.successions,
            not draft.observed.is_warm(member.name),
            member.state is MemberState.STARTING,
            member.target_index not in by_index,
        )
    )
    _retire_all(draft, standbys[wanted:])
    if len(standbys) < wanted and budgets.may_enlist(draft, job, draft.versions[job]):
        targeted = {member.target_index for member in standbys}
        targets = (slot for index, slot in by_index.items() if index not in targeted)
        for _ in range(wanted - len(standbys)):
            draft.enlist(job, draft.versions[job], next(targets, None))


def _restock_entrypoints(draft: Draft, job: str, standbys: list[Member]) -> None:
    """Such a standby fits one slot only."""
    causes = ((slot, reason_to_go(draft, slot)) for slot in draft.active_slots(job))
    going = [slot for slot, cause in causes if slot.grace or (cause and cause.reason is not Reason.ROLLED)]
    going = [] if draft.is_tight(job) else going
    wanted: dict[int | None, Slot] = {slot.index: slot for slot in (*_vacancies(draft, job), *going)}
    _retire_all(draft, [member for member in standbys if not wanted.pop(member.target_index, None)])
    if wanted and budgets.may_enlist(draft, job, draft.versions[job]):
        for slot in wanted.values():
            if draft.is_due_else_wake(restart_budget.not_before(slot.failed_at)):
                draft.enlist(job, draft.versions[job], slot)


def _retire_all(draft: Draft, members: Iterable[Member]) -> None:
    for member in members:
        retire(draft, member.name, Cause(Reason.UNNEEDED, "it was a standby that is no longer needed"))
