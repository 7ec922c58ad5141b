"""What status says about steps, and about recovery from memory."""

from eagerfleet_operator.spec.status import MemoryStatus, ProgressStatus
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.lifecycle import Stopping
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.text import printable
from eagerfleet_operator.state.training import LastStep
from eagerfleet_proto.stubs.control_pb2 import AgentReport


def progress_of(now: float, observed: Observed) -> ProgressStatus | None:
    """None until a step has been counted."""
    record, goodput = observed.record, observed.record.goodput
    reports = [report.progress for _, report in _reports(observed) if report.progress.time] if goodput else []
    latest = max(reports, key=lambda each: each.time, default=None)
    may_step = record.is_active or isinstance(record.state, Stopping)
    last = LastStep(latest.step, latest.step_seconds, now) if latest and may_step else record.last_step
    if not goodput or not last:
        return None
    until = now if record.is_active else last.time
    return ProgressStatus(
        step=last.step,
        step_seconds=round(last.seconds, 4) or None,
        goodput=round(max(1 - goodput.seconds_lost / max(until - goodput.started_at, 1e-3), 0.0), 3),
        seconds_lost=round(goodput.seconds_lost, 1),
        seconds_lost_by_cause={reason: round(seconds, 1) for reason, seconds in goodput.lost.items()} or None,
    )


def memory_of(observed: Observed) -> MemoryStatus | None:
    """None unless the spec asks for recovery from memory."""
    if observed.record.spec.recover_from != "Memory":
        return None
    reports = _reports(observed)
    for slot, report in reports:
        if report.training.unable and observed.record.spec.is_listed(slot.job):
            return MemoryStatus(reason=Reason.UNABLE, message=f"{slot.task}: {printable(report.training.unable)}")
    if any(report.training.first.time for _, report in reports):
        return MemoryStatus(reason=Reason.HOLDING, message="")
    return MemoryStatus(reason=Reason.STARTING, message="the hooks have yet to see a training step")


def disagreement(observed: Observed) -> Cause | None:
    """Whether mirrored workers began their present attempt with different weights, or at different steps."""
    spec = observed.record.spec
    firsts = [(slot, report.training.first) for slot, report in _reports(observed)] if observed.record.goodput else []
    current = [
        (slot, first)
        for slot, first in firsts
        if first.digest and first.incarnation == slot.incarnation and roles.restarts_together(spec, slot.job)
    ]
    for slot, first in current[1:]:
        leader, its = current[0]
        if (first.step, first.digest) != (its.step, its.digest):
            return Cause(
                Reason.WORKERS_DISAGREE,
                f"{slot.task} began after step {first.step} and {leader.task} after {its.step}, with other weights",
            )
    return None


def _reports(observed: Observed) -> list[tuple[Slot, AgentReport]]:
    slots = (slot for slot in observed.record.slots if slot.job in observed.record.spec.jobs)
    return [(slot, report) for slot in slots if (report := observed.report(slot.member))]
