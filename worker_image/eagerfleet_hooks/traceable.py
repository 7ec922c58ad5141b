"""`traceable AGENT PROGRAM...` becomes the program, whose stacks that agent's helper may then read.

Where the kernel has Yama, only a process's ancestors may read its memory, unless it names another process.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys

SET_PTRACER = 0x59616D61


def let_read(agent: int) -> None:
    """Lets that process, and those that it starts, read this one. That lasts through exec, but not through fork."""
    with contextlib.suppress(ImportError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(SET_PTRACER, ctypes.c_ulong(agent), 0, 0, 0)


def main() -> None:
    """Ends with a shell's exit code if the program cannot be run."""
    agent, *program = sys.argv[1:]
    let_read(int(agent))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(program[0], program)
    except OSError as error:
        print(f"cannot run {program[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
