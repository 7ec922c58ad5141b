"""`python janitor.py FOLDER` cleans up after a local Cluster whose owner was killed, perhaps along with its agents.

It waits until its standard input closes, kills every process that has FOLDER in the variable `MARK`, and removes the
folder. It is run as a script and imports little, so that it costs a start next to nothing.
"""

import contextlib
import os
import shutil
import signal
import sys
import time

MARK = "EAGERFLEET_RUN"
# A process can start another while it is being found.
MAX_SWEEPS = 100
SWEEP_SECONDS = 0.05


def kill_marked(folder: str) -> bool:
    """Whether there were any."""
    entry, has_found = os.fsencode(f"{MARK}={folder}"), False
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
            if entry in environment.read().split(b"\0"):
                os.kill(int(pid), signal.SIGKILL)
                has_found = True
    return has_found


def main(folder: str) -> None:
    """Waits for the owner's death, and cleans up."""
    # The kernel wakes a stopped process whose group is orphaned, with SIGHUP and then SIGCONT.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    sys.stdin.buffer.read()
    for _ in range(MAX_SWEEPS):
        if not kill_marked(folder):
            break
        time.sleep(SWEEP_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
