"""Passes an engine's output on unchanged, and remembers its end and when it last came."""

import asyncio
import contextlib
import os
import select
import threading
import time

TAIL_BYTES = 1024
TAIL_LINES = 8
DRAIN_SECONDS = 2.0


class Output:
    def __init__(self) -> None:
        self.last_at = time.monotonic()
        self._tail = b""
        pipes = [os.pipe(), os.pipe()]
        self.stdout, self.stderr = (into for _, into in pipes)
        self._targets = {pipes[0][0]: 1, pipes[1][0]: 2}
        self._is_copying = False
        # A thread, so that a slow reader of our output holds up the engine and not the heartbeats.
        threading.Thread(target=self._copy, daemon=True).start()

    async def take_last_lines(self) -> str:
        """Once the engine is dead: waits for what it still wrote."""
        deadline = time.monotonic() + DRAIN_SECONDS
        while (self._readable(0) or self._is_copying) and time.monotonic() < deadline:
            await asyncio.sleep(0.001)
        tail, self._tail = self._tail, b""
        return "\n".join(tail.decode(errors="replace").strip().splitlines()[-TAIL_LINES:])

    def _readable(self, timeout: float | None) -> list[int]:
        return select.select(list(self._targets), [], [], timeout)[0]

    def _copy(self) -> None:
        while True:
            sources = self._readable(None)
            self._is_copying = True
            for source in sources:
                data = os.read(source, 1 << 16)
                self._tail = (self._tail + data)[-TAIL_BYTES:]
                with contextlib.suppress(OSError):
                    while data:
                        data = data[os.write(self._targets[source], data) :]
            self.last_at = time.monotonic()
            self._is_copying = False
