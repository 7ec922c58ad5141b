"""One member as a local process, with its output."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import psutil

from eagerfleet_operator.state.text import printable
from eagerfleet_proto.control import variables
from eagerfleet_runtime import logs
from eagerfleet_runtime.processes import Reaper

MAX_LINE_BYTES = 1 << 16
DRAIN_SECONDS = 2.0
RESUME_SECONDS = 0.05
PROGRESS_SECONDS = 1.0


class Output(Protocol):
    """Where the members' lines go."""

    @property
    def is_full(self) -> bool:
        """Whether members should be kept waiting."""

    def write(self, line: str) -> None:
        """Takes a line, without blocking."""


class Discard:
    """An `Output` that shows nothing."""

    is_full = False

    def write(self, line: str) -> None:
        """Drops the line."""


def format_line(label: str, line: str) -> str:
    """A member's line, as `run` prints it."""
    return json.dumps({"task": label, "message": line}) if logs.is_json() else f"[{label}] {line}"


class Process:
    """An agent or a coordinator, whose output is passed on line by line."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        label: str,
        reaper: Reaper,
        output: Output,
        record: Callable[[str, str], None],
    ) -> None:
        self.label = label
        self._output = output
        self._record = record
        self._is_draining = False
        self._is_paused = False
        self._reaper = reaper
        self._token = env.get(variables.TOKEN)
        # In its own session, it gets no Ctrl-C from the terminal. It exits when its standard input closes.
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
        self._lines = 0
        # The start of the present line has been passed on already.
        self._is_line_cut = False
        self._timer: asyncio.TimerHandle | None = None
        self._drained = asyncio.Event()
        assert self._popen.stdout
        self._pipe = self._popen.stdout
        self._resume()

    def drain(self) -> None:
        """From now on takes its output even if that has to be queued. For a member that is about to end."""
        self._is_draining = True

    def dismiss(self) -> None:
        """Tells it to exit."""
        assert self._popen.stdin
        self._popen.stdin.close()

    def terminate(self) -> None:
        """Sends it SIGTERM."""
        if not self.code.done():
            os.kill(self.pid, signal.SIGTERM)

    async def end(self) -> None:
        """Kills it and all that it has started."""
        self.drain()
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
            return self._token is not None and process.environ().get(variables.TOKEN) == self._token
        return False

    def _resume(self) -> None:
        if not self._pipe.closed:
            asyncio.get_running_loop().add_reader(self._pipe, self._read)

    def _read(self) -> None:
        self._is_paused = self._output.is_full and not self._is_draining
        if self._is_paused:
            # The member's pipe then fills, and its program waits, as it would on a terminal.
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._pipe)
            loop.call_later(RESUME_SECONDS, self._resume)
            return
        data = os.read(self._pipe.fileno(), MAX_LINE_BYTES)
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in lines:
            self._pass_on(line)
        if not data or len(self._unfinished) > MAX_LINE_BYTES:
            self._pass_on_unfinished()
        elif self._unfinished and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(PROGRESS_SECONDS, self._show_progress, self._lines)
        if not data:
            self._close_output()

    def _show_progress(self, lines_before: int) -> None:
        """A progress bar never ends its line, so its latest state is passed on as a line now and then."""
        self._timer = None
        # While we do not read, the rest of the line may well be in the pipe.
        if not self._is_paused and (self._lines == lines_before or b"\r" in self._unfinished):
            self._pass_on_unfinished()
        elif self._unfinished:
            self._timer = asyncio.get_running_loop().call_later(PROGRESS_SECONDS, self._show_progress, self._lines)

    def _pass_on_unfinished(self) -> None:
        if self._unfinished:
            self._pass_on(self._unfinished)
            self._unfinished, self._is_line_cut = b"", True

    def _pass_on(self, line: bytes) -> None:
        # As on a terminal, what follows a carriage return replaces what came before it.
        text = printable(line.decode(errors="replace").rstrip("\r").rpartition("\r")[2])
        if text or not self._is_line_cut:
            self._output.write(format_line(self.label, text))
            self._record(self.label, text)
        self._lines, self._is_line_cut = self._lines + 1, False

    def _close_output(self) -> None:
        if not self._pipe.closed:
            asyncio.get_running_loop().remove_reader(self._pipe)
            self._pipe.close()
            self._drained.set()
