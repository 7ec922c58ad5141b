"""`launcher AGENT PROGRAM...` becomes the program, once for each of the task's processes.

That agent's helper may read their stacks. Where the kernel has Yama, only a process's ancestors may read its memory,
unless it names another process.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys

from eagerfleet_hooks.channel import PROCESSES

SET_PTRACER = 0x59616D61
# The agent sends these to the whole process group.
PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def let_read(agent: int) -> None:
    """Lets that process, and those that it starts, read this one. That lasts through exec, but not through fork."""
    with contextlib.suppress(ImportError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(SET_PTRACER, ctypes.c_ulong(agent), 0, 0, 0)


def fan_out() -> None:
    """Returns in each of the task's processes, with its own variables. Their parent exits as the first that fails."""
    running = set()
    for variables in json.loads(os.environ.pop(PROCESSES, "[]")):
        pid = os.fork()
        if not pid:
            os.environ.update(variables)
            return
        running.add(pid)
    if not running:
        return
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    code = 0
    while running and not code:
        pid, status = os.wait()
        code = exit_code(status) if pid in running else 0
        running.discard(pid)
    os._exit(code)


def exit_code(status: int) -> int:
    """A shell's, from the status of a wait."""
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def main() -> None:
    """Ends with a shell's exit code if the program cannot be run."""
    agent, *program = sys.argv[1:]
    fan_out()
    let_read(int(agent))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(program[0], program)
    except OSError as error:
        print(f"cannot run {program[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
