"""Says how a Cluster is doing, and why."""

from collections import Counter
from typing import Any

from eagerfleet_operator.spec.status import FailureStatus, JobStatus, Phase, Status, timestamp
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.record import COORDINATOR, Cause, Failure, Member, Slot
from eagerfleet_operator.state.view import template_of
from eagerfleet_proto.control import restart_budget
from eagerfleet_proto.stubs.control_pb2 import CONTACT_HEARD, CONTACT_SILENT

ENTRYPOINT_NOTE = "runs its image's entrypoint, so it has no spares and each restart is a new pod"


def states_of(observed: Observed) -> list[str]:
    # A newcomer's copies come from tasks that were there before it, which do not settle until they have sent them.
    slots, epoch = observed.record.slots, observed.record.epoch
    reports = ((slot, observed.report(slot.member)) for slot in slots if slot.incarnation)
    restored = min((max(slot.started_epoch, report.settled_epoch) for slot, report in reports if report), default=epoch)
    return [_state_of(observed, slot, restored) for slot in slots]


def _state_of(observed: Observed, slot: Slot, restored_epoch: int) -> str:
    record = observed.record
    if slot.is_finished:
        return "Succeeded"
    if slot.verdict:
        return "Failed"
    if record.outcome or record.spec.suspend:
        return "Stopped"
    if not slot.member:
        return "Pending"
    report, pod = observed.report(slot.member), observed.pods.get(slot.member)
    if not report:
        return "Unreachable"
    if slot.is_leaving or slot.is_replacement_asked or report.is_leaving or (pod and pod.eviction):
        return "Leaving"
    if not slot.incarnation or report.incarnation != slot.incarnation:
        return "Restarting" if slot.has_run else "Starting"
    return "Ready" if report.settled_epoch and slot.started_epoch <= restored_epoch else "Restoring"


def summarise(now: float, observed: Observed) -> Status:
    record = observed.record
    states = states_of(observed)
    phase, cause = _phase(now, observed, states)
    return Status(
        name=record.name,
        phase=phase,
        reason=cause.reason,
        message=cause.message,
        epoch=record.epoch,
        ready=f"{states.count('Ready')}/{record.spec.task_count}",
        jobs=_jobs(observed, states),
        failures=[_failure(failure) for failure in record.failures],
    )


def concerns(observed: Observed, status: Status) -> dict[tuple[str, str], str]:
    """States that deserve an Event when they begin, by subject and reason."""
    obstacles = {job: _obstacle(observed, job) for job in (*observed.record.spec.jobs, COORDINATOR)}
    found = {
        (
            job,
            cause.reason,
        ): f"{'the coordinator' if job == COORDINATOR else f'a member of {job}'} cannot start: {cause.message}"
        for job, cause in obstacles.items()
        if cause
    }
    return found | ({("", status.reason): status.message} if status.reason in ("Ready", "BadLink", "BackOff") else {})


def details(observed: Observed) -> dict[str, Any]:
    """What `eagerfleet status` shows beyond the resource's status."""
    coordinator = observed.record.coordinator
    vacant = {slot.task for slot in observed.record.slots if not slot.member}
    return {
        "tasks": [_task(observed, *each) for each in zip(observed.record.slots, states_of(observed), strict=True)],
        "spares": [
            {"job": member.job, "state": "Ready" if observed.is_warm(member.name) else "Starting"}
            | _place(observed, member.name)
            for member in _standbys(observed)
            if (member.job, member.aim) not in vacant
        ],
        "coordinator": _place(observed, coordinator.name if coordinator else ""),
    }


def _place(observed: Observed, member: str) -> dict[str, Any]:
    pod, report = observed.pods.get(member), observed.report(member)
    return {
        "pod": None if observed.is_local else member or None,
        "node": pod.node or None if pod else None,
        "pid": pod.pid if pod else None,
        "enginePid": report.engine_pid or None if report and observed.is_local else None,
    }


def _task(observed: Observed, slot: Slot, state: str) -> dict[str, Any]:
    sighting = observed.sightings.get(slot.member)
    return {
        "job": slot.job,
        "index": slot.index,
        "state": state,
        "address": slot.address or None,
        "incarnation": str(slot.incarnation),
        "epoch": sighting.report.epoch if sighting else 0,
        "restarts": slot.restarts,
    } | _place(observed, slot.member)


def _standbys(observed: Observed) -> list[Member]:
    holders = {slot.member for slot in observed.record.slots}
    return [member for member in observed.record.members if member.job != COORDINATOR and member.name not in holders]


def _jobs(observed: Observed, states: list[str]) -> dict[str, JobStatus]:
    record = observed.record
    counts = Counter(zip((slot.job for slot in record.slots), states, strict=True))
    templates = {member.name: member.template for member in record.members}
    versions = Counter((slot.job, templates.get(slot.member)) for slot in record.slots)
    warm = Counter(member.job for member in _standbys(observed) if observed.is_warm(member.name))
    jobs = {}
    for name, job in record.spec.jobs.items():
        obstacle = _obstacle(observed, name)
        jobs[name] = JobStatus(
            replicas=job.replicas,
            ready=counts[name, "Ready"],
            succeeded=counts[name, "Succeeded"],
            updated=versions[name, template_of(record.spec, name)],
            spares=job.spares,
            spares_ready=min(warm[name], job.spares),
            note=f"a new pod cannot start: {obstacle.message}"
            if obstacle
            else ENTRYPOINT_NOTE * job.runs_entrypoint or None,
        )
    return jobs


def _obstacle(observed: Observed, job: str) -> Cause | None:
    """What keeps the job's pods from starting, or else what they have been dying of since the last one got going."""
    times, cause = observed.record.setbacks.get(job, ((), None))
    members = observed.record.members
    is_cured = times and any(
        each.job == job and each.created_at >= times[-1] and observed.is_warm(each.name) for each in members
    )
    return observed.obstacle(job) or (None if is_cured else cause)


def _failure(failure: Failure) -> FailureStatus:
    cause = failure.cause
    return FailureStatus(
        time=timestamp(failure.time),
        task=failure.task,
        reason=cause.reason,
        message=cause.message,
        last_lines=cause.last_lines or None,
        recovery_seconds=failure.recovery_seconds,
    )


def _phase(now: float, observed: Observed, states: list[str]) -> tuple[Phase, Cause]:
    record = observed.record
    if record.outcome:
        return record.outcome.phase, record.outcome.cause
    if record.spec.suspend:
        return "Suspended", Cause("Suspended", "`suspend` is true")
    if trouble := _trouble(now, observed, states):
        return "Degraded" if record.has_been_whole else "Pending", trouble
    for slot in record.slots:
        report = observed.report(slot.member)
        for peer in report.unreached if report else ():
            if observed.report(peer):
                return "Ready", Cause("BadLink", f"{slot.task} cannot reach {peer}, which others can")
    return "Ready", Cause("Ready", f"all {len(states)} tasks are ready")


def _trouble(now: float, observed: Observed, states: list[str]) -> Cause | None:
    record = observed.record
    if observed.coordinator != CONTACT_HEARD:
        obstacle = _obstacle(observed, COORDINATOR)
        waiting = Cause("CoordinatorUnavailable", "waiting for the coordinator")
        return Cause(obstacle.reason, f"the coordinator: {obstacle.message}") if obstacle else waiting
    if record.brake_until is not None and now < record.brake_until:
        return Cause("Braking", "all tasks fell silent at once, so the fault may be ours; none is replaced for now")
    unready = [pair for pair in zip(record.slots, states, strict=True) if pair[1] not in ("Ready", "Succeeded")]
    if unready:
        blocked = {job for job in record.spec.jobs if _obstacle(observed, job)}
        # Those that merely wait for others are the least telling.
        slot, state = min(
            unready, key=lambda pair: (pair[0].job not in blocked, pair[0].is_held and bool(pair[0].member))
        )
        cause = _task_trouble(now, observed, slot, state)
        more = f" (and {len(unready) - 1} more not ready)" if len(unready) > 1 else ""
        return Cause(cause.reason, f"{slot.task}: {cause.message}{more}")
    for slot in record.slots:
        report, pod = observed.report(slot.member), observed.pods.get(slot.member)
        if (
            report
            and not slot.is_finished
            and (report.settled_epoch < record.epoch or not pod or pod.index != slot.index)
        ):
            return Cause("Updating", "not every task has taken up the latest membership")
    return None


def _task_trouble(now: float, observed: Observed, slot: Slot, state: str) -> Cause:
    if slot.verdict:
        return slot.verdict
    if state == "Unreachable":
        is_judged = slot.member in observed.unanswering or observed.contact(slot.member) != CONTACT_SILENT
        if is_judged:
            return Cause("OutOfTouch", "the coordinator does not hear it")
        return Cause("BadLink", "the coordinator does not hear it, but others reach it")
    if state == "Leaving":
        return Cause("Leaving", "it is handing over")
    if state == "Restoring":
        return Cause("Restoring", "it is fetching copies of variables")
    if now < restart_budget.not_before(slot.failed_at):
        return Cause("BackOff", f"it failed {len(slot.failed_at)} times; last, {slot.loss}")
    if state == "Pending":
        return _obstacle(observed, slot.job) or Cause("Starting", "waiting for a new member")
    return Cause("Starting", "waiting for the other tasks" if slot.is_held else "its engine is starting")
