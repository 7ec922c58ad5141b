"""How far each seeded random op has drawn."""

import threading

# About 30 MB. With a global seed and no seed of its own, each eager call has a new stream.
MAX_STREAMS = 1 << 18


class Streams:
    """The positions of random streams: those of a context's single ops, or that of one node of a function."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._positions: dict[int, int] = {}
        self._start = 0

    def advance(self, name: str, blocks: int) -> int:
        """Reserves the next blocks of a stream, and returns where they begin. No block is ever given out twice."""
        with self._lock:
            if len(self._positions) >= MAX_STREAMS:
                # Streams that are forgotten go on beyond the furthest of them.
                self._start, self._positions = max(self._positions.values()), {}
            position = self._positions.get(hash(name), self._start)
            self._positions[hash(name)] = position + blocks
            return position
