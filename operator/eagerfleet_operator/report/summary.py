"""A Cluster's status, and the states that deserve an Event."""

from collections import Counter

from eagerfleet_operator.report.diagnosis import diagnose, obstacle_of
from eagerfleet_operator.report.tasks import TaskState, states_of
from eagerfleet_operator.report.training import memory_of, progress_of
from eagerfleet_operator.spec.status import ChangeStatus, FailureStatus, JobStatus, Status, timestamp
from eagerfleet_operator.state.launch import COORDINATOR, launch_of
from eagerfleet_operator.state.members import MemberState
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.reasons import Cause, Note, Reason
from eagerfleet_operator.state.record import Change, Failure
from eagerfleet_operator.state.text import printable

ENTRYPOINT_NOTE = "runs its image's entrypoint, so it has no spares and each restart is a new pod"
# The reasons of a whole Cluster that get an Event when they begin.
NOTEWORTHY = (
    Reason.READY,
    Reason.BAD_LINK,
    Reason.BACK_OFF,
    Reason.CRASH_LOOP,
    Reason.COORDINATOR_UNREACHABLE,
    Reason.QUEUED,
    Reason.QUEUE_UNAVAILABLE,
    Reason.SHRUNK,
    Reason.UPGRADE_NEEDED,
    Reason.WORKERS_DISAGREE,
)

# Lasting states, by job and reason. The job is empty for one of the whole Cluster.
Concerns = dict[tuple[str, Reason], Note]


def summarise(now: float, observed: Observed) -> Status:
    """The status of the observed record."""
    record, states = observed.record, states_of(observed)
    phase, cause = diagnose(now, observed, states)
    if losses := record.ledger.losses:
        reason = Reason.DATA_LOST if cause.reason is Reason.READY else cause.reason
        cause = Cause(reason, f"{cause.message}; lost, and not yet reset: {losses}")
    return Status(
        name=record.name,
        phase=phase,
        reason=cause.reason,
        message=cause.message,
        epoch=record.epoch,
        ready=f"{'?' if record.needs_upgrade else states.count(TaskState.READY)}/{record.spec.task_count}",
        jobs=_jobs(observed, states),
        failures=[_failure(failure) for failure in record.failures],
        changes=[_change(change) for change in record.changes] or None,
        progress=progress_of(now, observed),
        memory=memory_of(observed),
    )


def at_standstill(status: Status, cause: Cause) -> Status:
    """The status of a Cluster that the operator cannot look after. Only an end stays as it was."""
    if status.phase in ("Succeeded", "Failed"):
        return status
    phase = {"Ready": "Degraded", "Suspended": "Pending"}.get(status.phase, status.phase)
    phase = "Failed" if cause.reason is Reason.START_TIMEOUT else phase
    return status.model_copy(update={"phase": phase, "reason": cause.reason.value, "message": cause.message})


def concerns(observed: Observed, status: Status) -> Concerns:
    """The states that get an Event when they begin."""
    found: Concerns = {}
    for job in (*observed.record.spec.jobs, COORDINATOR):
        if cause := obstacle_of(observed, job):
            who = "the coordinator" if job == COORDINATOR else f"a member of {job}"
            found[job, cause.reason] = Note(cause.reason, f"{who} cannot start: {cause.message}", is_warning=True)
    for job, note in _exposures(observed).items():
        found[job, Reason.PORT_OPEN] = Note(Reason.PORT_OPEN, f"{job}: {note}", is_warning=True)
    if losses := observed.record.ledger.losses:
        found["", Reason.DATA_LOST] = Note(Reason.DATA_LOST, f"lost: {losses}", is_warning=True)
    if status.memory and status.memory.reason == Reason.UNABLE:
        message = f"the script gets the default recovery: {status.memory.message}"
        found["", Reason.UNABLE] = Note(Reason.UNABLE, message, is_warning=True)
    if (reason := Reason(status.reason)) in NOTEWORTHY:
        found["", reason] = Note(reason, status.message, is_warning=reason not in (Reason.READY, Reason.QUEUED))
    return found


def _jobs(observed: Observed, states: list[TaskState]) -> dict[str, JobStatus]:
    record = observed.record
    counts = Counter(zip((slot.job for slot in record.slots), states, strict=True))
    launches = {member.name: member.launch for member in record.members}
    versions = Counter((slot.job, launches.get(slot.member)) for slot in record.slots)
    warm = Counter(member.job for member in record.members if member.is_standby and observed.is_warm(member.name))
    exposures = _exposures(observed)
    return {
        name: JobStatus(
            replicas=job.replicas,
            size=record.sizes.get(name),
            ready=counts[name, TaskState.READY],
            succeeded=counts[name, TaskState.SUCCEEDED],
            updated=versions[name, launch_of(record.spec, name).digest],
            spares=job.spares,
            spares_ready=min(warm[name], job.spares),
            note=_note(observed, name, exposures.get(name)),
            roll_stuck=cause.reason if (cause := _roll_obstacle(observed, name)) else None,
        )
        for name, job in record.spec.jobs.items()
    }


def _exposures(observed: Observed) -> dict[str, str]:
    """For each job whose ports are not closed to strangers, why."""
    guard = "nothing" if observed.is_local else "only the NetworkPolicy"
    exposed = {member: report.exposure for member, report in observed.reports.items() if report.exposure}
    why = {slot.job: exposed[slot.member] for slot in observed.record.slots if slot.member in exposed}
    return {job: f"{guard} guards its ports: {printable(text)}" for job, text in why.items()}


def _roll_obstacle(observed: Observed, job: str) -> Cause | None:
    record = observed.record
    wanted = launch_of(record.spec, job).digest
    holders = (each for each in record.members if each.job == job and each.state is MemberState.HOLDING)
    is_rolling = record.versions.get(job, wanted) != wanted or any(each.launch != wanted for each in holders)
    return obstacle_of(observed, job, wanted) if is_rolling and record.is_active else None


def _note(observed: Observed, job: str, exposure: str | None) -> str | None:
    if obstacle := _roll_obstacle(observed, job):
        return f"its roll is stuck, since a new pod cannot start: {obstacle.message}"
    notices = (observed.notice(slot.member) for slot in observed.record.slots if slot.job == job and slot.is_active)
    if obstacle := obstacle_of(observed, job):
        notice = next(filter(None, notices), None)
        return f"{f'{notice.message}, but ' if notice else ''}a new pod cannot start: {obstacle.message}"
    if lacking := next((slot for slot in observed.lacking_state() if slot.job == job), None):
        return f"planned replacements wait until {lacking.task} has the `Elastic` state"
    is_entrypoint = observed.record.spec.jobs[job].runs_entrypoint
    return "; ".join(filter(None, [ENTRYPOINT_NOTE if is_entrypoint else None, exposure])) or None


def _change(change: Change) -> ChangeStatus:
    resumption = change.resumption
    return ChangeStatus(
        time=timestamp(change.time),
        reason=change.cause.reason,
        message=change.cause.message,
        resumed_from=resumption.source if resumption else None,
        steps_redone=resumption.steps_redone if resumption else None,
        first_step_seconds=resumption.seconds if resumption else None,
    )


def _failure(failure: Failure) -> FailureStatus:
    cause, resumption = failure.cause, failure.resumption
    return FailureStatus(
        time=timestamp(failure.time),
        task=failure.task,
        node=failure.node or None,
        reason=cause.reason,
        message=cause.message,
        last_lines=cause.last_lines or None,
        exception=cause.exception or None,
        stacks=failure.stacks or None,
        recovery_seconds=failure.recovery_seconds,
        resumed_from=resumption.source if resumption else None,
        steps_redone=resumption.steps_redone if resumption else None,
        seconds_rolled_back=resumption.seconds_back if resumption else None,
        first_step_seconds=resumption.seconds if resumption else None,
    )
