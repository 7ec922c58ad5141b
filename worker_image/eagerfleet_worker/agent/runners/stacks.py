"""Reads the Python stacks of a running program with py-spy, which needs nothing of it and does not stop it."""

import asyncio
import contextlib
import json
import sysconfig
from pathlib import Path
from typing import Any

import psutil

from eagerfleet_proto.control.frames import MAX_SAMPLING_SECONDS
from eagerfleet_proto.stubs.control_pb2 import AgentConfig, Stack, Stacks
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.agent.runners.children import Children

YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
MAX_PROCESSES, MAX_THREADS, MAX_FRAMES, MAX_FRAME_LENGTH = 8, 32, 64, 200
DUMP_SECONDS, PAUSE_SECONDS = 10.0, 0.1
# A stack can change while it is read.
TRIES = 3


def has_yama() -> bool:
    """Whether a program has to allow the reading of its stacks, which the launcher does for it."""
    with contextlib.suppress(OSError):
        return YAMA.read_text().strip() == "1"
    return False


class StackReader:
    """For the agent's own descendants."""

    def __init__(self, children: Children, config: AgentConfig) -> None:
        self._children = children
        self._has_launcher = bool(config.more_processes)
        # In another image it is started by the loader that came with it. See worker_image/bundle.py.
        injected = [*config.python[:3], str(Path(config.python[3]).with_name("py-spy"))] if config.python else []
        self._command = injected or [str(Path(sysconfig.get_path("scripts"), "py-spy"))]

    async def read(self, pid: int, seconds: float = 0.0) -> Stacks:
        """Those of the process and its descendants, and for so long samples of the first that runs Python."""
        found, main, sampling = Stacks(trouble="it runs no Python"), 0, Deadline(min(seconds, MAX_SAMPLING_SECONDS))
        for each in _pythons(pid, with_root=not self._has_launcher):
            threads, found.trouble = await self._dump(each)
            for thread in threads if main else ():
                thread.thread = f"{thread.thread} of process {each}"
            found.threads.extend(threads)
            main = main or (each if threads else 0)
        while main and not sampling.has_passed:
            found.samples.extend((await self._dump(main))[0][:1])
            await asyncio.sleep(PAUSE_SECONDS)
        del found.threads[MAX_THREADS:]
        found.trouble = "" if main else found.trouble
        return found

    async def _dump(self, pid: int) -> tuple[list[Stack], str]:
        command = [*self._command, "dump", "--nonblocking", "--json", "--pid", str(pid)]
        for _ in range(TRIES):
            try:
                code, output = await self._children.capture(command, DUMP_SECONDS)
                if not code:
                    return _parsed(json.loads(output), pid), ""
            except (OSError, ValueError) as error:
                output = repr(error)
        return [], f"py-spy cannot read it: {output.strip().partition(chr(10))[0][:MAX_FRAME_LENGTH]}"


def _pythons(pid: int, *, with_root: bool) -> list[int]:
    found = []
    with contextlib.suppress(psutil.Error):
        family = [root := psutil.Process(pid), *root.children(recursive=True)] if pid else []
        for process in family if with_root else family[1:]:
            with contextlib.suppress(psutil.Error):
                found += [process.pid] if "python" in Path(process.exe()).name else []
    return found[:MAX_PROCESSES]


def _parsed(threads: list[Any], pid: int) -> list[Stack]:
    def is_main(thread: Any) -> bool:
        return bool(thread["os_thread_id"] == pid or thread["thread_name"] == "MainThread")

    return [
        Stack(
            thread=thread["thread_name"] or "a thread",
            frames=[
                f"{frame['filename']}:{frame['line']} in {frame['name']}"[-MAX_FRAME_LENGTH:]
                for frame in reversed(thread["frames"][:MAX_FRAMES])
            ],
        )
        for thread in sorted(threads, key=lambda each: not is_main(each))
    ]
