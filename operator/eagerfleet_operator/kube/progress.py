"""What the liveness probe goes by: a watch can hang without an error."""

import time
from collections.abc import Callable

MAX_STALL_SECONDS = 180.0
MAX_MISSES = 3


class Progress:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.reset()

    def reset(self) -> None:
        self._listed_at = self._clock()
        self._misses = 0

    def watched(self) -> None:
        self._misses = 0

    def listed(self, *, found_news: bool) -> None:
        self._listed_at = self._clock()
        self._misses += found_news

    def complaint(self) -> str | None:
        if self._misses >= MAX_MISSES:
            return f"{self._misses} lists have found changes of which the watches said nothing"
        if self._clock() - self._listed_at > MAX_STALL_SECONDS:
            return f"nothing has been read from the API server for {MAX_STALL_SECONDS:g} s"
        return None
