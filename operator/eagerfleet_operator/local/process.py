"""One member as a local process, with its output."""

import asyncio
import contextlib
import json
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence

import psutil

from eagerfleet_runtime import logs
from eagerfleet_runtime.processes import Reaper

MAX_LINE_BYTES = 1 << 16
DRAIN_SECONDS = 2.0


def format_line(label: str, line: str) -> str:
    return json.dumps({"task": label, "message": line}) if logs.is_json() else f"[{label}] {line}"


class Process:
    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], label: str, reaper: Reaper, write: Callable[[str], None]
    ) -> None:
        self.label = label
        self._write = write
        self._reaper = reaper
        self._token = env.get("EAGERFLEET_TOKEN")
        # Its own session keeps the terminal's Ctrl-C from it. Standard input is its lifeline.
        self._popen = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.pid = self._popen.pid
        self.code = reaper.watch(self._popen)
        self._unfinished = b""
        self._drained = asyncio.Event()
        assert self._popen.stdout
        self._output = self._popen.stdout
        asyncio.get_running_loop().add_reader(self._output, self._read)

    def dismiss(self) -> None:
        assert self._popen.stdin
        self._popen.stdin.close()

    async def end(self) -> None:
        """Kills it and all that it has started."""
        await self._reaper.end(self._is_of_this_member)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._drained.wait(), DRAIN_SECONDS)
        self.dismiss()
        self._close_output()

    def _is_of_this_member(self, process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            if (session := os.getsid(process.pid)) == self.pid or session in self._reaper.watched:
                return session == self.pid
            # A daemon has left the session, but seldom its environment.
            return self._token is not None and process.environ().get("EAGERFLEET_TOKEN") == self._token
        return False

    def _read(self) -> None:
        data = os.read(self._output.fileno(), MAX_LINE_BYTES)
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        if self._unfinished and (not data or len(self._unfinished) > MAX_LINE_BYTES):
            lines, self._unfinished = [*lines, self._unfinished], b""
        for line in lines:
            self._write(format_line(self.label, line.decode(errors="replace").removesuffix("\r")))
        if not data:
            self._close_output()

    def _close_output(self) -> None:
        if not self._output.closed:
            asyncio.get_running_loop().remove_reader(self._output)
            self._output.close()
            self._drained.set()
