"""Output that never waits for its reader, who may have paused, as `less` or a terminal after Ctrl-S does."""

import contextlib
import os
import threading

from eagerfleet_runtime.threads import exit_process, spawn

MAX_BACKLOG_BYTES = 16 << 20


class Outlet:
    """Queues lines, and writes them to a file descriptor from a thread of its own."""

    def __init__(self, descriptor: int) -> None:
        # Held during each write. Another thread that writes to the same place takes it too.
        self.writing = threading.Lock()
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._lines: list[bytes] = []
        # Those queued, and those being written.
        self._backlog = 0
        self._dropped = 0
        spawn("output", self._pump, on_failure=exit_process)

    @property
    def is_full(self) -> bool:
        """Whether a caller of `write` should stop reading its own source for now."""
        return self._backlog >= MAX_BACKLOG_BYTES

    def write(self, line: str) -> None:
        """Queues a line. The caller bounds the queue, by heeding `is_full`."""
        data = f"{line}\n".encode(errors="backslashreplace")
        with self._changed:
            self._lines.append(data)
            self._backlog += len(data)
            self._changed.notify_all()

    def offer(self, line: str) -> None:
        """Queues a line of a caller that cannot pause. If far too many wait, it is dropped and counted."""
        with self._changed:
            if self._backlog >= 2 * MAX_BACKLOG_BYTES:
                self._dropped += 1
                return
            if self._dropped:
                self.write(f"{self._dropped} log lines were dropped, because nobody read them")
                self._dropped = 0
            self.write(line)

    def flush(self, timeout: float) -> bool:
        """Waits until all is written. False if the time ran out first."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._backlog, timeout)

    def _pump(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                data, self._lines = b"".join(self._lines), []
            left = memoryview(data)
            # A reader that has gone away is no reason to stop working.
            with self.writing, contextlib.suppress(OSError):
                while left:
                    left = left[os.write(self._descriptor, left) :]
            with self._changed:
                self._backlog -= len(data)
                self._changed.notify_all()
