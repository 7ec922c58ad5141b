"""A Cluster's phase, and the one cause that explains it best."""

from eagerfleet_operator.report.crashes import crash_loop
from eagerfleet_operator.report.tasks import TaskState
from eagerfleet_operator.report.training import disagreement
from eagerfleet_operator.spec.status import Phase
from eagerfleet_operator.state import lifecycle
from eagerfleet_operator.state.launch import COORDINATOR
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.view import membership_of
from eagerfleet_proto.control import restart_budget
from eagerfleet_proto.stubs.control_pb2 import CONTACT_HEARD, CONTACT_SILENT

UPGRADE_NEEDED = Cause(
    Reason.UPGRADE_NEEDED,
    "it was started by another release, and runs on, but this operator can neither see nor repair its tasks",
)


def diagnose(now: float, observed: Observed, states: list[TaskState]) -> tuple[Phase, Cause]:
    """The phase and its cause. `states` are those of the record's slots."""
    record = observed.record
    if record.needs_upgrade:
        return "Unknown", UPGRADE_NEEDED
    match record.state:
        case lifecycle.Ended(phase, cause):
            return phase, cause
        case lifecycle.Suspended():
            return "Suspended", Cause(Reason.SUSPENDED, "`suspend` is true")
        case lifecycle.Queued():
            return "Pending", observed.halt or Cause(Reason.QUEUED, "it waits to be admitted")
        case lifecycle.Stopping(cause):
            stopping = Cause(Reason.STOPPING, f"{cause.message}, and its tasks are being stopped")
            if any(slot.member for slot in record.slots):
                return "Degraded", stopping
            return "Suspended" if record.spec.suspend else "Pending", stopping
    trouble = (
        _coordinator_trouble(now, observed)
        or _task_trouble(now, observed, states)
        or _lag(observed)
        or disagreement(observed)
    )
    if not trouble or trouble.reason in (Reason.STARTING, Reason.UPDATING):
        trouble = crash_loop(now, record) or trouble or _shrinkage(observed)
    if trouble:
        return "Degraded" if _has_run(record.state) else "Pending", trouble
    return "Ready", _bad_link(observed) or Cause(Reason.READY, f"all {len(states)} tasks are ready")


def obstacle_of(observed: Observed, job: str, launch: str | None = None) -> Cause | None:
    """What keeps the job's pods from starting, or else what they have died of since the last one got going.

    With the digest of a launch, only the pods that have it count.
    """
    failures = observed.record.start_failures.get(job)
    if not failures or launch not in (None, failures.launch):
        return observed.obstacle(job, launch)
    is_cured = any(
        each.job == job
        and launch in (None, each.launch)
        and each.created_at >= failures.times[-1]
        and observed.is_warm(each.name)
        for each in observed.record.members
    )
    return observed.obstacle(job, launch) or (None if is_cured else failures.cause)


def _has_run(state: lifecycle.State) -> bool:
    return isinstance(state, lifecycle.Running) or (isinstance(state, lifecycle.Finishing) and state.was_running)


def _coordinator_trouble(now: float, observed: Observed) -> Cause | None:
    if observed.coordinator == CONTACT_HEARD:
        if now < (observed.record.brake_until or 0):
            return Cause(
                Reason.BRAKING, "all tasks fell silent at once, so the fault may be ours; none is replaced yet"
            )
        return None
    if observed.coordinator == CONTACT_SILENT and observed.record.coordinator and not observed.is_local:
        return Cause(
            Reason.COORDINATOR_UNREACHABLE, "the operator cannot reach the coordinator, so nothing is repaired"
        )
    if obstacle := obstacle_of(observed, COORDINATOR):
        return Cause(obstacle.reason, f"the coordinator: {obstacle.message}")
    return Cause(Reason.COORDINATOR_UNAVAILABLE, "waiting for the coordinator")


def _task_trouble(now: float, observed: Observed, states: list[TaskState]) -> Cause | None:
    record, fine = observed.record, (TaskState.READY, TaskState.SUCCEEDED)
    unready = [(slot, state) for slot, state in zip(record.slots, states, strict=True) if state not in fine]
    if not unready:
        return None
    blocked = {job for job in record.spec.jobs if obstacle_of(observed, job, record.versions.get(job))}
    may_be_held = any(state in (TaskState.STARTING, TaskState.RESTARTING) for _, state in unready)
    shown = membership_of(record).slots if may_be_held else {}
    held = {task for task, slot in shown.items() if slot.is_held and slot.member}
    # A task that merely waits for others says least about the cause.
    slot, state = min(unready, key=lambda pair: (pair[0].job not in blocked, pair[0].task in held))
    cause = _slot_trouble(now, observed, slot, state, slot.task in held)
    more = f" (and {len(unready) - 1} more not ready)" if len(unready) > 1 else ""
    return Cause(cause.reason, f"{slot.task}: {cause.message}{more}")


def _slot_trouble(now: float, observed: Observed, slot: Slot, state: TaskState, is_held: bool) -> Cause:
    if slot.fatal_failure:
        return slot.fatal_failure
    if state is TaskState.UNREACHABLE:
        if slot.member in observed.unanswering or observed.contact(slot.member) != CONTACT_SILENT:
            return Cause(Reason.OUT_OF_TOUCH, "the coordinator does not hear it")
        return Cause(Reason.BAD_LINK, "the coordinator does not hear it, but others reach it")
    if slot.grace:
        return Cause(Reason.STOPPING, f"it has been told to stop: {slot.grace.cause.message}")
    if state is TaskState.LEAVING:
        return Cause(Reason.LEAVING, "it is handing over")
    if state is TaskState.RESTORING:
        return Cause(Reason.RESTORING, "it is fetching copies of variables")
    if now < restart_budget.not_before(slot.failed_at):
        return Cause(Reason.BACK_OFF, f"it failed {len(slot.failed_at)} times; last, {slot.loss}")
    if is_held and now < restart_budget.not_before(shared := observed.record.group_failed_at):
        return Cause(
            Reason.BACK_OFF, f"its group failed {len(shared)} times; last, {observed.record.restart.cause.message}"
        )
    if state is TaskState.PENDING:
        obstacle = obstacle_of(observed, slot.job, observed.record.versions.get(slot.job))
        return obstacle or Cause(Reason.STARTING, "waiting for a new member")
    return Cause(Reason.STARTING, "waiting for the other tasks" if is_held else "its engine is starting")


def _shrinkage(observed: Observed) -> Cause | None:
    for name, size in observed.record.sizes.items():
        if size < (wanted := observed.record.spec.jobs[name].replicas):
            obstacle = obstacle_of(observed, name)
            why = f"another cannot start: {obstacle.message}" if obstacle else "it grows once more are warm"
            return Cause(Reason.SHRUNK, f"{name} runs with {size} of {wanted} tasks; {why}")
    return None


def _lag(observed: Observed) -> Cause | None:
    record = observed.record
    for slot in record.slots:
        report, pod = observed.report(slot.member), observed.pods.get(slot.member)
        is_behind = report and (report.settled_epoch < record.epoch or not pod or pod.index != slot.index)
        if is_behind and not slot.is_finished:
            return Cause(Reason.UPDATING, "not every task has taken up the latest membership")
    return None


def _bad_link(observed: Observed) -> Cause | None:
    for slot in observed.record.slots:
        report = observed.report(slot.member)
        for peer in report.unreached if report else ():
            if observed.report(peer):
                return Cause(Reason.BAD_LINK, f"{slot.task} cannot reach {peer}, which others can")
    return None
