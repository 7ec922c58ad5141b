"""Picks the size of each job with `minReplicas`. It shrinks when slots stay empty, and grows as standbys get warm."""

from dataclasses import replace

from eagerfleet_operator.planner import seating
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.lifecycle import Starting
from eagerfleet_operator.state.members import Member, MemberState, Slot


def choose_sizes(draft: Draft) -> None:
    """Sets the record's `sizes`, which planner/sizing.py then carries out."""
    sizes, old = {}, draft.observed.record
    for name, job in draft.spec.jobs.items():
        if not job.min_replicas:
            continue
        size = min(max(old.size_of(name), job.min_replicas), job.replicas)
        if not old.is_active or name not in old.spec.jobs:
            size = job.replicas
        elif size == old.size_of(name) and (
            change := _change(draft, name, size - job.min_replicas, job.replicas - size)
        ):
            size += change
            draft.record = replace(draft.record, resized_at=draft.now)
        sizes[name] = size
    if sizes != draft.record.sizes:
        draft.record = replace(draft.record, sizes=sizes)


def missing(draft: Draft, job: str) -> int:
    """How many more tasks the job would have if there were room."""
    return draft.spec.jobs[job].replicas - draft.record.size_of(job)


def unseat(draft: Draft, slot: Slot) -> bool:
    """Makes the holder of a slot that goes a standby again, if its job is shrinking and it could fill a gap."""
    member, report = draft.members.get(slot.member), draft.observed.report(slot.member)
    job = draft.spec.jobs.get(slot.job)
    if not member or not report or not job or slot.index >= job.replicas or not draft.observed.is_warm(slot.member):
        return False
    # A command must have stopped, and a server must be known, so that its next start can be told from it.
    if bool(report.incarnation) == draft.launch(member).is_command or slot.is_being_killed or slot.fatal_failure:
        return False
    draft.put(slot.vacated("it moves to a lower index", draft.now))
    draft.members[member.name] = replace(
        member, state=MemberState.STANDBY, target_index=None, former_incarnation=report.incarnation or None
    )
    return True


def _change(draft: Draft, job: str, most_fewer: int, most_more: int) -> int:
    slots = [slot for slot in draft.slots.values() if slot.job == job]
    if not all(slot.is_active for slot in slots):
        return 0
    standbys = [each for each in draft.standbys() if each.job == job and not draft.is_outdated(each)]
    if vacant := [slot for slot in slots if not slot.member]:
        delay = draft.spec.resize_seconds
        overdue = sum(draft.is_due_else_wake((slot.vacant_since or draft.now) + delay) for slot in vacant)
        # A server that moves into a gap first has to start again.
        lacking = overdue - sum(each.former_incarnation is not None for each in standbys)
        return -lacking if 0 < lacking <= most_fewer and _is_short_of_room(draft, job, slots) else 0
    return _growth(draft, job, standbys, most_more) if most_more else 0


def _is_short_of_room(draft: Draft, job: str, slots: list[Slot]) -> bool:
    """At a first start all pods are slow. And without a coordinator no slot is filled, however much room there is."""
    if isinstance(draft.record.state, Starting) and not draft.observed.obstacle(job):
        return False
    return any(draft.observed.report(slot.member) for slot in slots)


def _growth(draft: Draft, job: str, standbys: list[Member], most: int) -> int:
    """Standbys that are on their way are waited for a while, so that one restart does for all."""
    observed, delay = draft.observed, draft.spec.resize_seconds
    fit = [each for each in standbys if each.name not in draft.successions and not observed.notice(each.name)]
    warm = [each for each in seating.warm_standbys(draft).get(job, ()) if each in fit]
    if not warm or not draft.is_due_else_wake((draft.record.resized_at or 0) + delay):
        return 0
    pods = (observed.pods.get(each.name) for each in fit if each not in warm)
    is_coming = any(not pod or not pod.obstacle for pod in pods)
    since = min(observed.pods[each.name].running_since or 0 for each in warm)
    is_worth_waiting = len(warm) < most and is_coming and not draft.is_due_else_wake(since + delay)
    return 0 if is_worth_waiting else min(len(warm), most)
