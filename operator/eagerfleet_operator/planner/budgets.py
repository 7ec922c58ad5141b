"""Counts a slot's own failures against `backoffLimit`, and no others."""

from dataclasses import replace

from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.members import Member, MemberState
from eagerfleet_operator.state.reasons import Cause, Payer, Reason
from eagerfleet_operator.state.record import Failure, StartFailures
from eagerfleet_proto.control import restart_budget
from eagerfleet_proto.control.membership import Task

EXPLANATION_SECONDS = 10.0


def charge(draft: Draft, task: Task, cause: Cause, *, is_final: bool = False) -> None:
    """Counts one failure. It is fatal if it had a final exit code, or if it is one too many."""
    slot = draft.slots[task]
    failed_at = restart_budget.recent((*slot.failed_at, draft.now), draft.now)
    fatal = None
    if is_final:
        fatal = Cause(Reason.FINAL_EXIT_CODE, f"{task}: {cause.message}, which is final")
    elif restart_budget.is_spent(failed_at, draft.spec.backoff_limit, draft.now):
        times = "once" if len(failed_at) == 1 else f"{len(failed_at)} times"
        fatal = Cause(Reason.BACKOFF_LIMIT_EXCEEDED, f"{task} failed {times} in ten minutes; last, {cause.message}")
    draft.put(slot.charged(failed_at, fatal))


def refund(draft: Draft, task: Task, since: float) -> None:
    """Takes back the slot's latest failure if it is that recent: a task can die of a loss before we know of it."""
    slot = draft.slots[task]
    if slot.failed_at and slot.failed_at[-1] >= since:
        draft.put(slot.charged(slot.failed_at[:-1], None))


def count_start_failure(draft: Draft, member: Member, cause: Cause) -> None:
    """Counts the death of a member without a slot, so that pods which cannot start are not created without pause."""
    payer = cause.reason.payer
    if payer is Payer.NOBODY or (payer is Payer.JOB and member.state is not MemberState.STARTING):
        return
    known = draft.record.start_failures
    earlier = known[member.job].times if member.job in known else ()
    counted = StartFailures(restart_budget.recent((*earlier, draft.now), draft.now), cause)
    draft.record = replace(draft.record, start_failures=known | {member.job: counted})
    slot = None if member.target_index is None else draft.slots.get(Task(member.job, member.target_index))
    if cause.is_own and slot and not slot.member:
        draft.failures.append(Failure(draft.now, str(slot.task), member.name, cause))
        charge(draft, slot.task, cause)


def explain_losses(draft: Draft) -> None:
    """Fills in why members died. A dead one is replaced at once, and Kubernetes often says why a second later."""
    for number, failure in enumerate(draft.failures):
        if not failure.is_unexplained:
            continue
        pod = draft.observed.pods.get(failure.member)
        cause = pod and (pod.eviction or pod.ending)
        if not cause and pod and not draft.is_due_else_wake(failure.time + EXPLANATION_SECONDS):
            continue
        cause = cause or failure.cause
        draft.failures[number] = replace(failure, cause=cause, is_unexplained=False)
        draft.warn(cause.reason, f"{failure.task} ({failure.member}): {cause.message}")
        if cause.is_own and (task := Task.parse(failure.task)) in draft.slots:
            charge(draft, task, cause)
