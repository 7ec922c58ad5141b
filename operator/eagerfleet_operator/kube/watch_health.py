"""What the liveness probe goes by: a watch can hang without an error."""

import time
from collections.abc import Callable

MAX_STALL_SECONDS = 180.0
MAX_MISSES = 3


class WatchHealth:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._read_at = clock()
        self._misses = 0

    def read(self) -> None:
        self._read_at = self._clock()

    def watches_failed(self) -> None:
        self._misses += 1

    def watched(self) -> None:
        self._misses = 0

    def listed(self, *, found_news: bool) -> None:
        self.read()
        self._misses = self._misses + 1 if found_news else 0

    def complaint(self) -> str | None:
        if self._misses >= MAX_MISSES:
            return f"{self._misses} times in a row, the watches have failed or missed a change"
        if self._clock() - self._read_at > MAX_STALL_SECONDS:
            return f"nothing has been read from the API server for {MAX_STALL_SECONDS:g} s"
        return None
