"""What a script has seen of its variables, call by call, and where in that a restarted script stands. Pure."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

MAX_BYTES = 32 << 20
MAX_RESULT_BYTES = 1 << 20
# What Python needs for an entry, beyond its bytes.
ENTRY_BYTES = 400


class CannotReplayError(Exception):
    """The script has to start from its own checkpoint. The text says why."""


class Mark(NamedTuple):
    """Tells the weights before one training step from those before another."""

    fingerprint: int
    # The script's own step variable, if it has one.
    counter: int | None
    # Before a process's first step: how often it had assigned to weights, and read a checkpoint.
    loads: tuple[int, int] | None = None


class Site(NamedTuple):
    """A traced function with its variables, or `strategy.reduce`."""

    # Its name, and those of its variables with their types and shapes.
    key: str
    # The numbers that its variables have in the state.
    variables: tuple[int, ...] = ()
    is_training: bool = False
    # All workers make this call.
    is_shared: bool = True
    is_writing: bool = False


class Entry(NamedTuple):
    """One call."""

    site: Site
    # Its results, each with its type.
    results: tuple[tuple[int, bytes], ...] = ()
    # A digest of its arguments that are whole numbers, such as the step.
    arguments: int = 0
    # The small variables that it writes, as they were afterwards.
    small_values: bytes = b""
    draws: tuple[int, ...] = ()
    is_end_of_data: bool = False
    before: Mark | None = None
    # Why it cannot be replayed.
    obstacle: str = ""

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        return ENTRY_BYTES + len(self.small_values) + sum(ENTRY_BYTES // 4 + len(data) for _, data in self.results)


class Journal:
    """The latest entries that fit."""

    def __init__(self, entries: Iterable[Entry] = (), *, is_cut: bool = False) -> None:
        self.entries = deque(entries)
        self.is_cut = is_cut
        self._size = self._since_save = sum(each.size for each in self.entries)

    @property
    def is_full(self) -> bool:
        """Whether it no longer reaches back to the script's last save."""
        return self._since_save > MAX_BYTES

    def note_save(self) -> None:
        """The script has saved after the latest entry."""
        self._since_save = 0

    def add(self, entry: Entry) -> None:
        """Appends one, and drops the oldest if there is no room."""
        self.entries.append(entry)
        self._size += entry.size
        self._since_save += entry.size
        while self._size > MAX_BYTES:
            self._size -= self.entries.popleft().size
            self.is_cut = True

    def after(self, start: Mark, end: Mark) -> deque[Entry]:
        """The entries that a script has yet to make, whose first step is about to begin at `start`."""
        marks = {at: each.before for at, each in enumerate(self.entries) if each.before}
        marks[len(self.entries)] = end
        found = [at for at, mark in marks.items() if _may_be(start, mark)]
        if len(found) > 1:
            found = [at for at in found if marks[at].counter == start.counter and start.counter is not None]
            # A call that only found the end of the data has changed nothing.
            found = [at for at in found if at == len(self.entries) or not self.entries[at].is_end_of_data] or found
        first = min(marks)
        # Without a seed, a script that has loaded nothing has other initial weights each time.
        if not found and start.loads and not start.loads[1] and start[1:] == marks[first][1:]:
            found = [first]
        if len(found) == 1:
            return deque(each for at, each in enumerate(self.entries) if at >= found[0])
        if self.is_cut:
            raise CannotReplayError("the journal is full, and no longer reaches back to where the script starts")
        raise CannotReplayError("the weights that the script starts with are not those of one step in the journal")


def _may_be(start: Mark, mark: Mark) -> bool:
    return start.fingerprint == mark.fingerprint and (mark.loads is None or start[1:] == mark[1:])
