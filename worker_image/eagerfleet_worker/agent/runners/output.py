"""Passes an engine's output on unchanged, and remembers its end and when it last came."""

import asyncio
import contextlib
import os
import select
import time
from dataclasses import dataclass

from eagerfleet_runtime import logs
from eagerfleet_runtime.threads import exit_process, spawn
from eagerfleet_runtime.timing import Deadline

TAIL_BYTES = 1024
# Far more than is reported, so that a secret is still whole when it is masked.
KEPT_BYTES = 1 << 16
TAIL_LINES = 8
CHUNK_BYTES = 1 << 16
DRAIN_SECONDS = 2.0
# Output is passed on in whole lines, so that the agent's log does not land inside one. A progress bar cannot wait.
UNFINISHED_LINE_SECONDS = 0.05
# A container's log holds whole lines only, so there a progress bar is ended this often.
PROGRESS_BAR_SECONDS = 2.0
RECENT_BYTES = 16 << 10


def last_lines_of(tail: str) -> str:
    """The part that is reported. It is cut after decoding, which can triple the size, so that a report always fits."""
    return "\n".join(tail.strip().splitlines()[-TAIL_LINES:]).encode()[-TAIL_BYTES:].decode(errors="ignore")


@dataclass
class _Stream:
    target: int
    unfinished: bytes = b""
    due: Deadline | None = None
    # When the progress bar that is being drawn is ended.
    bar_due: Deadline | None = None


class Output:
    """The pipes that an engine gets as its standard output and error."""

    def __init__(self, *, ends_progress_bars: bool) -> None:
        self.last_at = time.monotonic()
        # The end of the output of all engines so far.
        self.recent = b""
        self._ends_progress_bars = ends_progress_bars
        # True for long only while the reader of our own output pauses.
        self.is_copying = False
        self._tail = b""
        pipes = [os.pipe(), os.pipe()]
        self.stdout, self.stderr = (into for _, into in pipes)
        self._streams = {pipes[0][0]: _Stream(1), pipes[1][0]: _Stream(2)}
        # A thread, so that a slow reader of our output holds up the engine and not the heartbeats.
        spawn("engine output", self._copy, on_failure=exit_process)

    async def take_tail(self) -> str:
        """The end of a dead engine's output, once all of it has been passed on."""
        deadline = Deadline(DRAIN_SECONDS)
        while (self._readable(0) or self.is_copying or self._next_due()) and not deadline.has_passed:
            await asyncio.sleep(0.001)
        tail, self._tail = self._tail, b""
        return tail.decode(errors="replace")

    def _readable(self, timeout: float | None) -> list[int]:
        return select.select(list(self._streams), [], [], timeout)[0]

    def _next_due(self) -> Deadline | None:
        return next((due for stream in self._streams.values() if (due := stream.due)), None)

    def _copy(self) -> None:
        while True:
            due = self._next_due()
            readable = self._readable(due.left if due else None)
            self.is_copying = True
            for source, stream in self._streams.items():
                self._pass_on(stream, os.read(source, CHUNK_BYTES) if source in readable else b"")
            self.last_at = time.monotonic()
            self.is_copying = False

    def _with_bar_ended(self, stream: _Stream, data: bytes) -> bytes:
        if data.endswith(b"\n") or not self._ends_progress_bars:
            stream.bar_due = None
        elif b"\r" in data and not stream.bar_due:
            stream.bar_due = Deadline(PROGRESS_BAR_SECONDS)
        elif stream.bar_due and stream.bar_due.has_passed:
            stream.bar_due = None
            return data + b"\n"
        return data

    def _pass_on(self, stream: _Stream, data: bytes) -> None:
        if data:
            self._tail, self.recent = (self._tail + data)[-KEPT_BYTES:], (self.recent + data)[-RECENT_BYTES:]
        data = stream.unfinished + data
        end = data.rfind(b"\n") + 1
        if not end and stream.due and (stream.due.has_passed or len(data) > CHUNK_BYTES):
            end = len(data)
        if end:
            ready, stream.due = memoryview(self._with_bar_ended(stream, data[:end])), None
            with logs.standard_error().writing, contextlib.suppress(OSError):
                while ready:
                    ready = ready[os.write(stream.target, ready) :]
        stream.unfinished = data[end:]
        if stream.unfinished and not stream.due:
            stream.due = Deadline(UNFINISHED_LINE_SECONDS)
