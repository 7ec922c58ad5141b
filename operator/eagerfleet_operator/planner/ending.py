"""Decides when a Cluster has succeeded or failed, and which pods stay afterwards."""

from dataclasses import replace
from typing import Literal

from eagerfleet_operator.planner import progress
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.spec.model import seconds
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.lifecycle import Ended, Finishing, Running, Starting, Stopping
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.reasons import Cause, Reason

# How long a fatal failure in the group waits for news that another task's loss caused it.
BLAME_SECONDS = 2.0
# How long agents get to exit by themselves, before their pods are stopped.
WIND_DOWN_SECONDS = 5.0
MAX_NAMED = 8


def decide_outcome(draft: Draft) -> None:
    """Takes every step from `Starting` through `Running` and `Finishing` to `Ended` that is due."""
    state = draft.record.state
    if isinstance(state, Starting) and _are_all_running(draft):
        state = Running(state.started_at)
    if not isinstance(state, Finishing) and draft.is_work_done():
        state = Finishing(draft.now, was_running=isinstance(state, Running))
    draft.enter(state)
    if isinstance(state, Finishing) and draft.is_due_else_wake(state.finished_at + _seconds_for_others(draft)):
        _succeed(draft)
    elif isinstance(state, Starting | Running) and (cause := _reason_to_fail(draft, state.started_at)):
        if cause.reason in (Reason.DEADLINE_EXCEEDED, Reason.START_TIMEOUT):
            begin_stopping(draft, Stopping(cause, is_final=True))
        else:
            end(draft, "Failed", cause)


def begin_stopping(draft: Draft, state: Stopping) -> None:
    """Begins the planned stop of all tasks, which planner/starting.py carries out."""
    draft.note(
        Reason.STOPPING if state.is_final else state.cause.reason,
        f"{state.cause.message}, so all its tasks are stopped",
    )
    draft.record = replace(draft.record, state=state, brake_until=None)


def wind_down(draft: Draft) -> None:
    """Some seconds after the end, retires every member but those whose logs `cleanPodPolicy` keeps."""
    outcome = draft.record.outcome
    if not outcome or not is_wound_down(draft):
        return
    for member in list(draft.members.values()):
        is_kept = draft.observed.is_local if member.is_coordinator else _keeps_log(draft, draft.slot_of(member.name))
        if not is_kept:
            retire(draft, member.name, Cause(Reason.UNNEEDED, f"the Cluster has {outcome.phase.lower()}"))


def is_wound_down(draft: Draft) -> bool:
    """Whether the Cluster has ended, and its agents have had their time to exit."""
    outcome = draft.record.outcome
    return outcome is not None and draft.is_due_else_wake(outcome.time + WIND_DOWN_SECONDS)


def _keeps_log(draft: Draft, slot: Slot | None) -> bool:
    policy = draft.spec.clean_pod_policy
    if not slot or policy == "All":
        return False
    return policy == "None" or slot.is_finished or slot.fatal_failure is not None


def _are_all_running(draft: Draft) -> bool:
    reports = [draft.observed.report(slot.member) for slot in draft.active_slots()]
    is_settled = all(report and report.settled_epoch >= draft.record.epoch for report in reports)
    return bool(draft.slots) and is_settled and not draft.has_changed_membership()


def _succeed(draft: Draft) -> None:
    """Ends the Cluster, and names the commands that success did not wait for."""
    leaders, jobs = draft.leaders(), {task.job for task in draft.slots}
    message = f"{leaders[0].task if len(leaders) == 1 else 'all tasks that count'} finished"
    others = [slot for slot in draft.active_slots() if draft.launch_in(slot).is_command]
    failed = [slot for slot in others if slot.fatal_failure]
    cut = [slot for slot in others if not slot.fatal_failure and not roles.never_ends(slot.job, jobs)]
    for what, slots in (("failed", failed), ("stopped before finishing", cut)):
        if slots:
            more = f" and {len(slots) - MAX_NAMED} more" if len(slots) > MAX_NAMED else ""
            remark = f"{what}: {', '.join(str(slot.task) for slot in slots[:MAX_NAMED])}{more}"
            draft.warn(Reason.CUT_SHORT, remark)
            message += f"; {remark}"
    end(draft, "Succeeded", Cause(Reason.SUCCEEDED, message))


def _seconds_for_others(draft: Draft) -> float:
    running = {slot.job for slot in draft.active_slots() if draft.launch_in(slot).is_command and not slot.fatal_failure}
    jobs = {task.job for task in draft.slots}
    return max((roles.seconds_to_end(draft.spec, job, jobs) for job in running), default=0.0)


def _reason_to_fail(draft: Draft, started_at: float) -> Cause | None:
    spec = draft.spec
    for slot in draft.active_slots():
        if slot.fatal_failure:
            wait = BLAME_SECONDS if draft.is_in_group(slot) else 0.0
            if draft.is_due_else_wake(slot.failed_at[-1] + wait):
                return slot.fatal_failure
        since = slot.vacant_since
        if spec.start_timeout and since is not None and draft.is_due_else_wake(since + seconds(spec.start_timeout)):
            obstacle = draft.observed.obstacle(slot.job)
            why = f": {obstacle.message}" if obstacle else ""
            return Cause(Reason.START_TIMEOUT, f"{slot.task} did not start within {spec.start_timeout}{why}")
    if spec.active_deadline and draft.is_due_else_wake(started_at + seconds(spec.active_deadline)):
        return Cause(Reason.DEADLINE_EXCEEDED, f"the Cluster ran for its deadline of {spec.active_deadline}")
    return None


def end(draft: Draft, phase: Literal["Succeeded", "Failed"], cause: Cause) -> None:
    """Ends the Cluster, for good."""
    progress.remember_last_step(draft)
    draft.enter(Ended(phase, cause, draft.now))
    (draft.note if phase == "Succeeded" else draft.warn)(cause.reason, cause.message)
