"""What the liveness probe goes by, since a watch can hang without an error."""

import time
from collections import Counter
from collections.abc import Callable

MAX_STALL_SECONDS = 180.0
MAX_MISSES = 3


class WatchHealth:
    """Counts, for each namespace, how often in a row its watches have failed or missed a change."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._read_at = clock()
        self._misses: Counter[str | None] = Counter()

    def read(self) -> None:
        """The API server has answered."""
        self._read_at = self._clock()

    def standing_by(self) -> None:
        """The Lease was read by an operator that does not lead, and so has no watches."""
        self.read()
        self._misses.clear()

    def watches_failed(self, namespace: str | None) -> None:
        """The watches ended with an error."""
        self._misses[namespace] += 1

    def watched(self, namespace: str | None = None) -> None:
        """A watch has shown a change."""
        self._misses[namespace] = 0

    def listed(self, namespace: str | None = None, *, found_news: bool) -> None:
        """A list was read. Any news in it is something that the watches should have shown."""
        self.read()
        self._misses[namespace] = self._misses[namespace] + 1 if found_news else 0

    def complaint(self) -> str | None:
        """Why the operator should be restarted, if it should."""
        if (misses := max(self._misses.values(), default=0)) >= MAX_MISSES:
            return f"{misses} times in a row, the watches have failed or missed a change"
        if self._clock() - self._read_at > MAX_STALL_SECONDS:
            return f"nothing has been read from the API server for {MAX_STALL_SECONDS:g} s"
        return None
