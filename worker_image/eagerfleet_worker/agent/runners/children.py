"""The agent's descendants: starts them, reaps them all, and ends them all."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from eagerfleet_runtime import processes
from eagerfleet_worker.agent.guard.port_guard import PortGuard
from eagerfleet_worker.agent.memory_file import MemoryFile
from eagerfleet_worker.agent.runners.output import Output


@dataclass(frozen=True)
class Child:
    """A process that the agent started."""

    pid: int
    # A shell's exit code.
    code: asyncio.Future[int]

    async def exit(self) -> int:
        """Waits for its exit code. The wait can be cancelled and repeated."""
        return await asyncio.shield(self.code)


class Children:
    """Starts processes whose output goes through the agent."""

    def __init__(self, *, is_local: bool) -> None:
        self.output = Output(ends_progress_bars=not is_local)
        self.guard: PortGuard | None = None
        self._reaper = processes.Reaper()

    def start(self, command: Sequence[str], env: Mapping[str, str], pass_fds: Sequence[int] = ()) -> Child:
        """Starts a process in a group of its own. One that cannot be run ends at once, with a shell's code."""

        def launch() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=self.output.stdout,
                stderr=self.output.stderr,
                pass_fds=pass_fds,
                process_group=0,
            )

        try:
            process = self.guard.run(launch) if self.guard else launch()
        except OSError as error:
            os.write(self.output.stderr, f"cannot run {command[0]}: {error.strerror}\n".encode())
            code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
            code.set_result(127 if isinstance(error, FileNotFoundError) else 126)
            return Child(0, code)
        return Child(process.pid, self._reaper.watch(process))

    async def capture(
        self, command: Sequence[str], seconds: float, env: Mapping[str, str] | None = None
    ) -> tuple[int, str]:
        """Runs a helper, by default with no variables, and returns its exit code and its output."""
        output = MemoryFile()
        process = subprocess.Popen(
            command, env=env or {}, stdin=subprocess.DEVNULL, stdout=output.fileno(), stderr=subprocess.STDOUT
        )
        code = self._reaper.watch(process)
        try:
            return await asyncio.wait_for(asyncio.shield(code), seconds), Path(output.path).read_text(errors="replace")
        finally:
            if not code.done():
                os.kill(process.pid, signal.SIGKILL)

    async def end_all(self, apart_from: int | None = None) -> None:
        """Kills every descendant, or all but one, and waits for their death."""
        await self._reaper.end(lambda process: process.pid != apart_from)
        if self.guard:
            self.guard.release()
