"""Journals calls, and holds the variables as they were after the last one that ended."""

from __future__ import annotations

import itertools
import threading
import weakref
import zlib
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from eagerfleet_hooks.training import calls
from eagerfleet_hooks.training import tensorflow_adapter as adapter
from eagerfleet_hooks.training.calls import Call
from eagerfleet_hooks.training.journal import CannotReplayError, Entry, Journal, Mark, Site
from eagerfleet_hooks.training.state_file import State

REDUCE = Site("strategy.reduce")


class Recorder:
    """The script's thread records, while another may take the state at any moment."""

    def __init__(self, task: str, start: Mark, step: int) -> None:
        self.journal = Journal()
        self.position, self.step = 0, step
        # By their numbers in the state.
        self.handles: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._task = task
        self._start: Mark | None = start
        self._end = start
        self._next_number = itertools.count()
        self._sites: dict[Call, Site] = {}
        self._held: list[tuple[adapter.Tag, Any]] = []
        # The calls since the last step, and how many of them all workers share. A restart makes them again, since only
        # each worker itself knows its part of a validation.
        self._pending = self._shared_pending = 0
        self._lock = threading.Lock()

    def go_on_from(self, state: State, entries: list[Entry], handles: dict[int, Any]) -> None:
        """Takes over what a replay has made of a state."""
        self.journal = Journal(entries, is_cut=state.journal.is_cut)
        self.position, self.step, self._start, self._end = state.position, state.step, None, state.end
        self._next_number = itertools.count(max(state.values, default=0) + 1)
        self.handles.update(handles)
        self._held = self._read_all()

    def record_call(self, call: Call, inputs: list[Any]) -> Callable[[Any, BaseException | None], None]:
        """Call it just before the function, and what it returns just after, with the results or the error."""
        site, counts = self._site_of(call, inputs), [] if call.obstacle else call.draw_counts(inputs)
        before = (self._start or call.mark(inputs)) if call.is_training else None
        self._start = None

        def finish(results: Any, error: BaseException | None) -> None:
            is_end = isinstance(error, tf.errors.OutOfRangeError)
            if error and not is_end:
                # The variables may hold half a step. If the script goes on all the same, no replay can follow it.
                self._add(Entry(site, before=before, obstacle=f"`{call.title}` failed"))
                return
            packed = calls.pack(results or [])
            obstacle = call.obstacle or ("" if packed is not None else f"the results of `{call.title}` are too large")
            draws = () if call.obstacle else tuple(np.subtract(call.draw_counts(inputs), counts).tolist())
            small = b"" if obstacle else calls.values_of([inputs[at] for at in call.small])
            self._add(Entry(site, packed or (), call.arguments(inputs), small, draws, is_end, before, obstacle))
            if call.is_training:
                self._hold(call, inputs, is_step=not is_end)

        return finish

    def record_reduce(self, result: Any) -> None:
        """Journals what all workers have just worked out together."""
        packed = calls.pack(tf.nest.flatten(result))
        self._add(
            Entry(REDUCE, packed or (), obstacle="" if packed is not None else "a result of `reduce` is too large")
        )

    def state(self) -> State:
        """As of the last step."""
        with self._lock:
            entries = itertools.islice(self.journal.entries, max(len(self.journal.entries) - self._pending, 0))
            held, journal = self._held, Journal(entries, is_cut=self.journal.is_cut)
            state = State(self._task, self.position, self.step, 0, self._end, journal, {})
        for tag, value in held:
            array = np.ascontiguousarray(adapter.view(value))
            if (
                (tag.dtype.is_floating or tag.dtype.is_complex)
                and not np.isfinite(array).all()
                and not _may_be_infinite(tag, array)
            ):
                raise CannotReplayError(f"the variable {tag.name} is not finite")
            state.values[tag.number or 0] = data = array.reshape(-1).view(np.uint8).data
            if tag.is_trainable and tag.dtype.is_floating and not tag.is_own:
                state.digest = (state.digest + zlib.crc32(data)) % (1 << 32)
        return state

    def _site_of(self, call: Call, inputs: list[Any]) -> Site:
        if call not in self._sites:
            for at, tag in call.tags.items():
                if tag.number is None and not call.obstacle:
                    tag.number = next(self._next_number)
                    self.handles[tag.number] = inputs[at]
            numbers = () if call.obstacle else tuple(tag.number or 0 for tag in call.tags.values())
            is_shared = call.is_training or call.effects.has_collective
            self._sites[call] = Site(call.key, numbers, call.is_training, is_shared, bool(call.written))
        return self._sites[call]

    def _add(self, entry: Entry) -> None:
        with self._lock:
            self.journal.add(entry)
            self._pending += 1
            self._shared_pending += entry.site.is_shared and entry.site is not REDUCE

    def _hold(self, call: Call, inputs: list[Any], *, is_step: bool) -> None:
        held, end = self._read_all(), call.mark(inputs)
        with self._lock:
            self.position += self._shared_pending
            self._pending, self._shared_pending, self._held, self._end = 0, 0, held, end
            if is_step:
                self.step = self.step + 1 if end.counter is None else end.counter

    def _read_all(self) -> list[tuple[adapter.Tag, Any]]:
        return [(handle._eagerfleet_tag, adapter.read(handle)) for handle in list(self.handles.values())]


def _may_be_infinite(tag: adapter.Tag, array: Any) -> bool:
    """A best loss so far starts as infinity."""
    return not tag.is_trainable and array.size == 1 and not np.isnan(array).any()
