"""Counts a slot's own failures, and no others."""

from dataclasses import replace

from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.record import Cause, Failure, Member
from eagerfleet_proto.control import restart_budget
from eagerfleet_proto.control.membership import Task

EXPLANATION_SECONDS = 10.0


def charge(draft: Draft, task: Task, cause: Cause, *, is_final: bool = False) -> None:
    failed_at = restart_budget.recent((*draft.slots[task].failed_at, draft.now), draft.now)
    verdict = None
    if is_final:
        verdict = Cause("FinalExitCode", f"{task}: {cause.message}, which is final")
    elif len(failed_at) > draft.spec.backoff_limit:
        times = "once" if len(failed_at) == 1 else f"{len(failed_at)} times"
        verdict = Cause("BackoffLimitExceeded", f"{task} failed {times} in ten minutes; last, {cause.message}")
    draft.change(task, failed_at=failed_at, verdict=verdict)


def forgive(draft: Draft, task: Task, since: float) -> None:
    """A task can die of another's loss before that loss is known."""
    failed_at = draft.slots[task].failed_at
    if failed_at and failed_at[-1] >= since:
        draft.change(task, failed_at=failed_at[:-1], verdict=None)


def count_setback(draft: Draft, member: Member, cause: Cause) -> None:
    """For a member that died without a slot. Pods that cannot start must not be created without pause."""
    if not cause.is_own and (member.agent_address or cause.reason in ("NodeLost", "Deleted", "Evicted")):
        return
    times, _ = draft.record.setbacks.get(member.job, ((), cause))
    draft.amend(
        setbacks=draft.record.setbacks | {member.job: (restart_budget.recent((*times, draft.now), draft.now), cause)}
    )
    slot = draft.slots.get(Task(member.job, member.aim)) if member.aim is not None else None
    if cause.is_own and slot and not slot.member:
        draft.failures.append(Failure(draft.now, str(slot.task), member.name, cause))
        charge(draft, slot.task, cause)


def explain_losses(draft: Draft) -> None:
    """A dead member is replaced at once. Why it died is often known only a second later."""
    for number, failure in enumerate(draft.failures):
        if not failure.is_unexplained:
            continue
        pod = draft.observed.pods.get(failure.member)
        cause = pod and (pod.eviction or pod.ending)
        if not cause and pod and not draft.has_come(failure.time + EXPLANATION_SECONDS):
            continue
        cause = cause or failure.cause
        draft.failures[number] = replace(failure, cause=cause, is_unexplained=False)
        draft.warn(cause.reason, f"{failure.task} ({failure.member}): {cause.message}")
        if cause.is_own and (task := Task.parse(failure.task)) in draft.slots:
            charge(draft, task, cause)
