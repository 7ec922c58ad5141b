"""Whether and when a task that keeps failing may start again. The operator and the agents both decide by this."""

import math
from collections.abc import Collection, Iterable, Sequence

from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import Exit

WINDOW_SECONDS = 600.0
FREE_RESTARTS = 5
MAX_DELAY_SECONDS = 30.0


def recent(failed_at: Iterable[float], now: float) -> tuple[float, ...]:
    """The failures that still count, oldest first."""
    return tuple(sorted(time for time in failed_at if now - time < WINDOW_SECONDS))


def delay_after(failures: int) -> float:
    """The seconds between the last of so many recent failures and the next start."""
    excess = failures - FREE_RESTARTS
    return min(2.0 ** min(excess - 1, 10), MAX_DELAY_SECONDS) if excess > 0 else 0.0


def not_before(failed_at: Iterable[float]) -> float:
    """The earliest time for the start that follows these failures."""
    times = sorted(failed_at)
    delay = delay_after(len(recent(times, times[-1]))) if times else 0.0
    return times[-1] + delay if delay else 0.0


def restart_delay(
    membership: Membership, task: Task | None, exits: Sequence[Exit], final_codes: Collection[int]
) -> float:
    """How long after the last of `exits` an agent may start its engine again, without asking. Infinite for never.

    It is a length of time, since the agent's clock need not agree with the operator's. `task` is None for a standby.
    """
    slot, last = membership.slots.get(task) if task else None, exits[-1]
    if not task or not slot:
        return delay_after(len(recent((each.time for each in exits), last.time)))
    job = membership.jobs[task.job]
    if membership.engine(task) == "command":
        # The group is restarting, and the operator holds the command back for as long as it must.
        if last.attempt < slot.attempt and (last.attempt or slot.is_held):
            return 0.0
        is_joint = membership.settings.restarts_together and not job.is_unlisted
        if (is_joint and last.attempt and not slot.is_held) or last.code in (0, *final_codes):
            return math.inf
    # The operator may be down, so add the exits that it has yet to count.
    uncounted = [each.time for each in exits if each.number > slot.exits_counted]
    failures = len(recent([*slot.failed_at, *uncounted], last.time))
    return (
        math.inf
        if failures > (0 if job.never_restarts else membership.settings.backoff_limit)
        else delay_after(failures)
    )
