"""Deadlines and pauses between retries, both on the monotonic clock."""

import random
import time


class Deadline:
    """The end of a wait. A public call makes one from its timeout and passes it down, so that retries share it."""

    __slots__ = ("_end", "seconds")

    def __init__(self, seconds: float) -> None:
        # The whole time allowed, for error messages.
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        """The seconds that remain, or zero."""
        return max(self._end - time.monotonic(), 0.0)

    @property
    def has_passed(self) -> bool:
        """Whether the time is up."""
        return time.monotonic() >= self._end


class Backoff:
    """Pauses that grow from `first` seconds to `longest`. `jitter` is the share of each that may be cut at random."""

    def __init__(self, first: float, longest: float, *, factor: float = 2.0, jitter: float = 0.0) -> None:
        self.longest = longest
        self._first = first
        self._factor = factor
        self._jitter = jitter
        self._pause = first

    def next(self) -> float:
        """The seconds to pause before the next try."""
        pause = min(self._pause, self.longest)
        self._pause = pause * self._factor
        return pause * (1 - self._jitter * random.random())

    def reset(self) -> None:
        """Starts from the first pause again, after a success."""
        self._pause = self._first
