"""Answers a restarted script's calls from a journal, and puts the state in when the script has caught up."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from eagerfleet_hooks.training import calls
from eagerfleet_hooks.training import tensorflow_adapter as adapter
from eagerfleet_hooks.training.calls import Call
from eagerfleet_hooks.training.journal import CannotReplayError, Entry, Mark
from eagerfleet_hooks.training.recorder import REDUCE
from eagerfleet_hooks.training.state_file import State


class Replay:
    """Every method raises CannotReplayError rather than give an answer that may be wrong."""

    def __init__(self, state: State, task: str, first: Call, start: Mark) -> None:
        self.state = state
        self.done: list[Entry] = []
        self.handles: dict[int, Any] = {}
        self._left = state.journal.after(start, state.end)
        # The journal is another worker's, since ours was lost.
        self._is_borrowed = state.task != task
        if self.is_over:
            return
        if obstacle := next((each.obstacle for each in self._left if each.obstacle and self._counts(each)), ""):
            raise CannotReplayError(obstacle)
        if self._is_borrowed and not first.effects.has_collective:
            raise CannotReplayError("the workers do not share their steps, so one cannot stand in for another")
        self._is_from_start = not start.counter and not (start.loads and start.loads[1])
        self._check_streams(first)
        # A later restart finds its place by how this process began.
        self._left[0] = self._left[0]._replace(before=start)

    @property
    def is_over(self) -> bool:
        """Whether the script has caught up."""
        return not self._left

    @property
    def shared_calls_left(self) -> int:
        """Each takes new keys for its collectives even if it is skipped, so all workers must skip as many."""
        return sum(each.site.is_shared for each in self._left)

    def answer_call(self, call: Call, inputs: list[Any]) -> Entry:
        """Leaves iterators and small variables as the call did, and returns its entry."""
        entry = self._take(call.key, f"`{call.title}`")
        if entry.arguments != call.arguments(inputs):
            raise CannotReplayError(f"the script calls `{call.title}` with other numbers than before")
        if self._is_borrowed and not (entry.site.is_shared or entry.site.is_writing):
            raise CannotReplayError(f"only the lost worker knew its results of `{call.title}`")
        self._check_streams(call)
        for (at, tag), number in zip(call.tags.items(), entry.site.variables):
            if tag.number not in (None, number) or self.handles.setdefault(number, inputs[at]) is not inputs[at]:
                raise CannotReplayError(f"the script gives `{call.title}` other variables than before")
            tag.number = number
        for draw, count in zip(call.draws, entry.draws):
            calls.draw_again(draw, inputs, count)
        offset = 0
        for at in call.small:
            size = calls.size_of(call.tags[at])
            adapter.assign(inputs[at], entry.small_values[offset : offset + size])
            offset += size
        for at in set(call.written).difference(call.small):
            call.tags[at].is_stale = True
        return entry

    def answer_reduce(self, like: Any) -> Any:
        """The result of `strategy.reduce`."""
        results = calls.unpack(self._take(REDUCE.key, "`strategy.reduce`").results)
        return tf.nest.pack_sequence_as(like, results)

    def put_state_in(self) -> None:
        """A variable that no replayed call has used has not changed since the script's checkpoint."""
        for number, handle in self.handles.items():
            adapter.assign(handle, self.state.values[number])
            handle._eagerfleet_tag.is_stale = False

    def _counts(self, entry: Entry) -> bool:
        """False for what the other worker did on its own, and to no effect."""
        return not self._is_borrowed or entry.site.is_shared or entry.site.is_writing

    def _take(self, key: str, title: str) -> Entry:
        while self._left[0].site.key != key and not self._counts(self._left[0]):
            self._left.popleft()
        if self._left[0].site.key != key:
            raise CannotReplayError(
                f"the script calls {title}, where it called `{self._left[0].site.key.split()[0]}` before"
            )
        self.done.append(self._left.popleft())
        return self.done[-1]

    def _check_streams(self, call: Call) -> None:
        # From the start, the script's own restart would draw the very same numbers again, and ours would not.
        if call.effects.has_seeded_stream and self._is_from_start:
            raise CannotReplayError(f"`{call.title}` draws seeded random numbers whose position cannot be restored")
