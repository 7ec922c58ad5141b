"""Counts tasks' own failures against `backoffLimit`, and no others: for each slot, and for the group."""

from dataclasses import replace

from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.launch import Launch
from eagerfleet_operator.state.members import Member, MemberState
from eagerfleet_operator.state.reasons import Cause, Payer, Reason
from eagerfleet_operator.state.record import Failure, StartFailures
from eagerfleet_proto.control import restart_budget
from eagerfleet_proto.control.membership import Task

EXPLANATION_SECONDS = 10.0


def charge(draft: Draft, failure: Failure, *, is_final: bool = False) -> None:
    """Counts one failure. It is fatal if its exit code is final, its job never restarts, or it is one too many."""
    task, message, limit = Task.parse(failure.task), failure.cause.message, draft.spec.backoff_limit
    message += f": {failure.cause.exception}" if failure.cause.exception else ""
    slot, job = draft.slots[task], draft.spec.jobs.get(task.job)
    failed_at, shared = restart_budget.recent((*slot.failed_at, draft.now), draft.now), draft.record.group_failed_at
    if failure.ends_attempt:
        shared = restart_budget.recent((*shared, draft.now), draft.now)
        draft.record = replace(draft.record, group_failed_at=shared)
    fatal = None
    if is_final:
        fatal = Cause(Reason.FINAL_EXIT_CODE, f"{task}: {message}, which is final")
    elif job and job.restart_policy == "Never":
        fatal = Cause(Reason.TASK_FAILED, f"{task}: {message}, and its `restartPolicy` is Never")
    elif len(failed_at) > limit:
        fatal = _exceeded(str(task), len(failed_at), message)
    elif failure.ends_attempt and len(shared) > limit:
        fatal = _exceeded("the commands that restart together", len(shared), f"{task}: {message}")
    draft.put(slot.charged(failed_at, fatal))


def _exceeded(who: str, count: int, last: str) -> Cause:
    times = "once" if count == 1 else f"{count} times"
    return Cause(Reason.BACKOFF_LIMIT_EXCEEDED, f"{who} failed {times} in ten minutes; last, {last}")


def refund(draft: Draft, task: Task, since: float) -> None:
    """Takes back the slot's latest failure if it is that recent: a task can die of a loss before we know of it."""
    slot = draft.slots[task]
    if slot.failed_at and slot.failed_at[-1] >= since:
        draft.put(slot.charged(slot.failed_at[:-1], None))
        shared = tuple(time for time in draft.record.group_failed_at if time != slot.failed_at[-1])
        draft.record = replace(draft.record, group_failed_at=shared)


def count_start_failure(draft: Draft, member: Member, cause: Cause) -> None:
    """Counts the death of a member without a slot, so that pods which cannot start are not created without pause."""
    payer = cause.reason.payer
    if payer is Payer.NOBODY or (payer is Payer.JOB and member.state is not MemberState.STARTING):
        return
    known = draft.record.start_failures
    earlier = known[member.job].times if member.job in known else ()
    counted = StartFailures(restart_budget.recent((*earlier, draft.now), draft.now), cause, member.launch)
    draft.record = replace(draft.record, start_failures=known | {member.job: counted})
    slot = None if member.target_index is None else draft.slots.get(Task(member.job, member.target_index))
    if cause.is_own and slot and not slot.member:
        draft.failures.append(Failure(draft.now, str(slot.task), member.name, cause))
        charge(draft, draft.failures[-1])


def may_enlist(draft: Draft, job: str, launch: Launch) -> bool:
    """False while the job backs off, after members with that launch died on starting. An edit of the spec ends that."""
    known = draft.record.start_failures
    if job not in known:
        return True
    if draft.spec != draft.observed.record.spec or not restart_budget.recent(known[job].times, draft.now):
        draft.record = replace(draft.record, start_failures={name: known[name] for name in known if name != job})
        return True
    return known[job].launch != launch.digest or draft.is_due_else_wake(restart_budget.not_before(known[job].times))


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
        if cause.is_own and Task.parse(failure.task) in draft.slots:
            charge(draft, draft.failures[number])
