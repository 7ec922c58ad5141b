"""Making sure that no process outlives its owner."""

import contextlib
import ctypes
import signal
import sys
from collections.abc import Iterable

import psutil

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Descendants that lose their parent become this process's children, so that they can be found and ended."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def signal_when_orphaned(number: signal.Signals) -> None:
    _prctl(_SET_PARENT_DEATH_SIGNAL, number)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)


def kill(processes: Iterable[psutil.Process]) -> bool:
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
    """For a shell's exit code."""
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(code - 128).name} (exit code {code})"
    return f"exited with code {code}"


def shell_code(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode
