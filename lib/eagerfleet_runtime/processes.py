"""Making sure that no process outlives its owner."""

import asyncio
import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable

import psutil

KILL_SECONDS = 30.0

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36


class Reaper:
    """Reaps every child. Descendants that lose their parent become children too, to be found and ended."""

    def __init__(self) -> None:
        self.watched: dict[int, tuple[subprocess.Popen[bytes], asyncio.Future[int]]] = {}
        _prctl(_SET_CHILD_SUBREAPER, 1)
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self.reap)

    def watch(self, process: subprocess.Popen[bytes]) -> asyncio.Future[int]:
        """The process's future exit code, as a shell would give it."""
        code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.watched[process.pid] = (process, code)
        return code

    def reap(self) -> None:
        """Collects every child that has ended."""
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if entry := self.watched.pop(reaped[0], None):
                    process, code = entry
                    process.returncode = status = os.waitstatus_to_exitcode(reaped[1])
                    if not code.done():
                        code.set_result(128 - status if status < 0 else status)

    async def end(self, is_doomed: Callable[[psutil.Process], bool] = lambda _: True) -> None:
        """Kills such descendants, and those that they start meanwhile. Returns when they are dead."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(KILL_SECONDS):
                while _kill(filter(is_doomed, psutil.Process().children(recursive=True))):
                    await asyncio.sleep(0.002)
        self.reap()


async def stop_descendants() -> None:
    """Sends SIGSTOP to every descendant, and to those that they start meanwhile."""
    stopped: set[psutil.Process] = set()
    while running := set(psutil.Process().children(recursive=True)) - stopped:
        _send(running, signal.SIGSTOP)
        stopped |= running
        await asyncio.sleep(0.002)


def continue_descendants() -> None:
    """Undoes `stop_descendants`."""
    _send(psutil.Process().children(recursive=True), signal.SIGCONT)


def _send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def signal_when_orphaned(number: signal.Signals) -> None:
    """Has the kernel send this process a signal when its parent dies."""
    _prctl(_SET_PARENT_DEATH_SIGNAL, number)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)


def _kill(processes: Iterable[psutil.Process]) -> bool:
    """Sends SIGKILL. False once none of them is left alive."""
    is_any_alive = False
    for process in processes:
        with contextlib.suppress(psutil.Error):
            # The main thread is a zombie before the others have gone, and they hold the sockets.
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                process.kill()
                is_any_alive = True
    return is_any_alive


def describe_exit(code: int) -> str:
    """A shell's exit code in words, to follow the name of what exited."""
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(code - 128).name} (exit code {code})"
    return f"exited with code {code}"


def raise_file_limit() -> None:
    """Connections to thousands of members need more than the usual 1,024 descriptors. Children inherit the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
