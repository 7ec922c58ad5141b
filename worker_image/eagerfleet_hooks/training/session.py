"""Decides for each call of the script whether it runs, is journaled, or is answered from the journal."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import threading
from collections.abc import Iterator
from typing import Any, Callable

import tensorflow as tf

from eagerfleet_hooks import channel
from eagerfleet_hooks.training import calls, folder, hurry, state_file
from eagerfleet_hooks.training import tensorflow_adapter as adapter
from eagerfleet_hooks.training.calls import Call
from eagerfleet_hooks.training.handover import Handover, wait_to_be_killed
from eagerfleet_hooks.training.journal import CannotReplayError, Mark
from eagerfleet_hooks.training.link import Link
from eagerfleet_hooks.training.recorder import Recorder
from eagerfleet_hooks.training.replay import Replay

MAX_CALLS_KNOWN = 1024
UNSEEDED = "the data's order was not reproduced, since its shuffle has no seed"
FULL = "the journal is full, and no longer reaches back to the script's last save"


class Session:
    """One process's training. Until its first training step, everything runs as it would alone."""

    def __init__(self, connect_as_chief: Callable[[Link, Callable[[], None]], None], *, holds_state: bool) -> None:
        self.holds_state = holds_state
        self._connect_as_chief = connect_as_chief
        self._calls: dict[tuple[Any, ...], Call] = {}
        self._is_off = self._is_journal_full = False
        self._link: Link | None = None
        # That of a ParameterServerStrategy's chief, which is made before the first step.
        self._early_link: Link | None = None
        self._handover: Handover | None = None
        self._replay: Replay | None = None
        self._step = 0
        # To send after the first step that is really computed.
        self._started: channel.Started | None = None
        self._early_saves: set[str] = set()
        self._thread = threading.local()
        self._beginning = threading.Lock()

    def around_call(self, name: str, inputs: list[Any], run: Callable[[], Any]) -> Any:
        """Runs a traced function, or answers for it."""
        call = entry = finish = None
        results: Any = None
        with self._guard():
            call = self._call_for(name, inputs)
            if call and self._handover:
                self._handover.before_call(is_training=call.is_training)
            if call and self._replay:
                entry = self._replay.answer_call(call, inputs)
                results = calls.unpack(entry.results)
                self._catch_up()
            elif call and self._recorder:
                finish = self._recorder.record_call(call, inputs)
        if not call:
            return run()
        error = None
        try:
            if entry and entry.is_end_of_data:
                raise tf.errors.OutOfRangeError(None, None, "End of sequence")
            results = (results or None) if entry else run()
            return results
        except BaseException as raised:
            results, error = None, raised
            raise
        finally:
            with self._guard():
                if finish:
                    finish(results, error)
                if call.is_training and not entry and not error:
                    self._count_step(call, inputs)
                if self._handover:
                    self._handover.is_in_call = False

    def around_reduce(self, run: Callable[[], Any], like: Any) -> Any:
        """Reduces across workers, or answers for that."""
        if self._is_nested or not (self._replay or self._recorder):
            return run()
        with self._guard():
            if self._replay:
                return self._replay.answer_reduce(like)
        with self._nested():
            result = run()
        with self._guard():
            if self._recorder:
                self._recorder.record_reduce(result)
        return result

    def around_save(self, target: str, run: Callable[[], Any], instead: Callable[[], Any]) -> Any:
        """Saves. A replay leaves that out, since the earlier attempt has done it, with the right weights."""
        if not self._link:
            self._early_saves.add(target)
        with self._guard():
            if self._replay:
                is_there = any(tf.io.gfile.exists(target + suffix) for suffix in ("", ".index"))
                if adapter.is_chief() and (not is_there or target in self._early_saves):
                    raise CannotReplayError(f"the script saves to {target}, which lacks what the earlier attempt wrote")
                return instead()
            if self._recorder:
                self._recorder.journal.note_save()
        with self._nested():
            result = run()
        if self._link:
            self._link.saved_step = self._step
        return result

    def around_connect(self, run: Callable[[], None]) -> None:
        """Connects a ParameterServerStrategy, whose tasks are repaired from then on if the agent allows it."""
        if not self._early_link:
            with contextlib.suppress(OSError):
                self._early_link = Link(0, wants_roster=True)
            if self._early_link and self._early_link.begin.has_roster:
                self._connect_as_chief(self._early_link, run)
                return
        run()

    def on_stale_read(self, tag: adapter.Tag) -> None:
        """Ends the replay, before the script sees a value that is behind."""
        self._give_up(f"the script reads the variable {tag.name} before it has caught up")

    @property
    def _recorder(self) -> Recorder | None:
        return self._handover.recorder if self._handover else None

    @property
    def _is_nested(self) -> bool:
        return getattr(self._thread, "is_nested", False)

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        """What a save or a reduction does inside is part of it, and is replayed or left out with it."""
        was_nested, self._thread.is_nested = self._is_nested, True
        try:
            yield
        finally:
            self._thread.is_nested = was_nested

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        """No error of ours reaches the script."""
        try:
            yield
        except CannotReplayError as error:
            self._give_up(str(error))
        except Exception as error:
            # The chief's first step reads a counter on a `ps`. If that is lost, so is the step, and both are repeated.
            if self._early_link and not self._link and isinstance(error, tf.errors.OpError):
                raise
            self._give_up(f"the hooks failed: {error!r}")

    def _give_up(self, why: str) -> None:
        if self._link and self._handover and self._handover.incoming:
            self._link.send(channel.FellBack(why))
            wait_to_be_killed()
        self._is_off = not self._recorder
        if self._handover:
            self._handover.recorder = None
        if self._link:
            self._link.send(channel.Unable(why))
        else:
            Link.complain(why)

    def _call_for(self, name: Any, inputs: list[Any]) -> Call | None:
        if self._is_off or self._is_nested:
            return None
        # A function can be given other variables each time.
        key = (name, *(id(adapter.tag_of(each)) for each in inputs))
        if key not in self._calls:
            if len(self._calls) >= MAX_CALLS_KNOWN:
                del self._calls[next(iter(self._calls))]
            self._calls[key] = Call(os.fsdecode(name), inputs)
        call = self._calls[key]
        if call.is_training and not self._link:
            with self._beginning:
                self._begin(call, inputs)
        return call if self._link and not call.is_exempt else None

    def _begin(self, call: Call, inputs: list[Any]) -> None:
        if self._link or self._is_off:
            return
        seen, self._step = adapter.seen, call.first_step_in(inputs)
        try:
            link = self._link = self._early_link or Link(sum(map(calls.size_of, call.tags.values())))
        except OSError:
            self._is_off = True
            return
        is_mirrored = seen.extended is not None
        digest = call.mark(inputs).fingerprint + 1 if is_mirrored else 0
        self._started = channel.Started(
            "Checkpoint" if self._step or seen.checkpoint_reads else "Nothing", self._step, digest, ""
        )
        if not link.begin.outgoing_path:
            return
        if not is_mirrored or (call.obstacle and not link.begin.incoming_path):
            link.send(
                channel.Unable(call.obstacle if is_mirrored else "the script uses no MultiWorkerMirroredStrategy")
            )
            return
        task = "{type}-{index}".format(**json.loads(os.environ["TF_CONFIG"])["task"])
        start = call.mark(inputs)._replace(loads=(seen.weight_assignments, seen.checkpoint_reads))
        self._handover, self._fresh = Handover(link, task), Recorder(task, start, self._step)
        if link.begin.incoming_path or link.begin.reads_folder:
            self._agree(link.begin, self._handover, task, call, start)
        if not self._replay:
            self._handover.recorder = self._fresh

    def _agree(self, begin: channel.Begin, handover: Handover, task: str, call: Call, start: Mark) -> None:
        """All workers catch up to the same state, or none does. Nothing has been skipped yet, so none need restart."""
        replay, why, path = None, "", begin.incoming_path or begin.outgoing_path
        try:
            if begin.incoming_path or folder.fetch(begin.folder, task, path):
                with open(path, "rb") as file:
                    state = state_file.read(memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)))
                replay = Replay(state, task, call, start)
        except Exception as error:
            why = str(error) if isinstance(error, CannotReplayError) else f"the hooks failed: {error!r}"
        own = [state.position, state.digest, replay.shared_calls_left] if replay else [0, 0, 0]
        if replay and not replay.is_over:
            handover.incoming = path, channel.Held(state.position, state.digest, state.step, "")
        is_agreed = all(each == own for each in adapter.gather(own))
        if begin.folder:
            folder.discard(begin.folder, task)
        if replay and is_agreed and not replay.is_over:
            self._replay = replay
            adapter.watch_fast_reads(self.on_stale_read)
            return
        handover.incoming = None
        assert self._started
        why = why or (
            "" if is_agreed else "another worker could not take up the state, or starts from another checkpoint"
        )
        self._started = channel.Started(self._started.resumed_from, self._started.step, self._started.digest, why)

    def _catch_up(self) -> None:
        replay, handover = self._replay, self._handover
        if not replay or not replay.is_over or not handover:
            return
        replay.put_state_in()
        adapter.watch_fast_reads(None)
        self._fresh.go_on_from(replay.state, replay.done, replay.handles)
        self._step, remark = replay.state.step, UNSEEDED if adapter.seen.has_unseeded_data else ""
        self._started = channel.Started("Memory", self._step, replay.state.digest + 1, remark)
        handover.recorder, self._replay = self._fresh, None
        handover.incoming = None

    def _count_step(self, call: Call, inputs: list[Any]) -> None:
        assert self._link
        step = call.step_in(inputs)
        self._step = self._step + 1 if step is None else step
        self._link.note_step(self._step)
        started, self._started = self._started, None
        if started:
            hurry.end()
            self._link.send(started)
        # Only the chief is sure to save.
        if self._recorder and self._recorder.journal.is_full != self._is_journal_full and adapter.is_chief():
            self._is_journal_full = not self._is_journal_full
            self._link.send(channel.Unable(FULL if self._is_journal_full else ""))
