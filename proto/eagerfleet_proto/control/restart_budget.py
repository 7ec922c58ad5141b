"""Whether and when a task that keeps failing may start again. The operator and the agents both decide by this."""

from collections.abc import Collection, Iterable, Sequence

from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import Exit

WINDOW_SECONDS = 600.0
FREE_RESTARTS = 5
MAX_DELAY_SECONDS = 30.0


def recent(failed_at: Iterable[float], now: float) -> tuple[float, ...]:
    """The failures that still count, oldest first."""
    return tuple(sorted(time for time in failed_at if now - time < WINDOW_SECONDS))


def is_spent(failed_at: Iterable[float], limit: int, now: float) -> bool:
    """Whether these failures are more than `backoffLimit` allows."""
    return len(recent(failed_at, now)) > limit


def not_before(failed_at: Iterable[float]) -> float:
    """The earliest time for the start that follows these failures."""
    times = sorted(failed_at)
    excess = len(recent(times, times[-1])) - FREE_RESTARTS if times else 0
    return times[-1] + min(2.0 ** min(excess - 1, 10), MAX_DELAY_SECONDS) if excess > 0 else 0.0


def may_restart(
    membership: Membership, task: Task | None, exits: Sequence[Exit], final_codes: Collection[int], now: float
) -> bool:
    """Whether an agent may start its engine again after `exits`, without asking. `task` is None for a standby."""
    slot = membership.slots.get(task) if task else None
    if not task or not slot:
        return now >= not_before(recent((each.time for each in exits), now))
    last = exits[-1]
    if membership.engine(task) == "command":
        if last.code == 0:
            return False
        # The group is restarting, and the operator holds the command back for as long as it must.
        if 0 < last.attempt < slot.attempt:
            return True
        is_joint = membership.settings.restarts_together and not membership.jobs[task.job].is_unlisted
        if (is_joint and last.attempt and not slot.is_held) or last.code in final_codes:
            return False
    # The operator may be down, so add the exits that it has yet to count.
    failed_at = recent([*slot.failed_at, *(each.time for each in exits if each.number > slot.exits_counted)], now)
    return not is_spent(failed_at, membership.settings.backoff_limit, now) and now >= not_before(failed_at)
