"""When something that keeps failing may start again. Agents and the operator must agree on it."""

from collections.abc import Iterable

WINDOW_SECONDS = 600.0
FREE_RESTARTS = 5
MAX_DELAY_SECONDS = 30.0


def recent(failed_at: Iterable[float], now: float) -> tuple[float, ...]:
    return tuple(sorted(time for time in failed_at if now - time < WINDOW_SECONDS))


def not_before(failed_at: Iterable[float]) -> float:
    """The earliest time for the start that follows these failures."""
    times = sorted(failed_at)
    excess = len(recent(times, times[-1])) - FREE_RESTARTS if times else 0
    return times[-1] + min(2.0 ** min(excess - 1, 10), MAX_DELAY_SECONDS) if excess > 0 else 0.0
