"""Tells a program that fails again and again from one that has had bad luck."""

from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import Failure, Record
from eagerfleet_proto.control.restart_budget import WINDOW_SECONDS

# A signal is left out, since it usually comes from outside.
CRASHES = (Reason.EXITED, Reason.HUNG, Reason.UNHEALTHY, Reason.OOM_KILLED)
MIN_PROOF_SECONDS = 5.0


def crash_loop(now: float, record: Record) -> Cause | None:
    """It lasts until the program has run for twice as long as it did before its latest crash."""
    crashes = [each for each in record.failures if each.cause.reason in CRASHES]
    if not crashes:
        return None
    last = crashes[-1]
    alike = [each for each in crashes if _kind(each) == _kind(last) and last.time - each.time < WINDOW_SECONDS]
    is_finished = any(slot.is_finished and str(slot.task) == last.task for slot in record.slots)
    if is_finished or len(alike) < (2 if last.cause.exception else 3):
        return None
    if now > last.time + max(2 * (last.time - alike[-2].time), MIN_PROOF_SECONDS):
        return None
    how = last.cause.exception or last.cause.message
    return Cause(Reason.CRASH_LOOP, f"{last.task} has failed {len(alike)} times in the same way: {how}")


def _kind(failure: Failure) -> tuple[str, str, str]:
    """An exception's message often has a step or a process in it, so only its type and place count."""
    exception = failure.cause.exception
    if exception:
        return failure.task, exception.partition(":")[0], exception.rpartition(" (at ")[2]
    return failure.task, failure.cause.reason, failure.cause.message
