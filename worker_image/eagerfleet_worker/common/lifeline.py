"""Lets a local process notice that `eagerfleet run` has ended, even if it was killed."""

import asyncio
import signal
import sys

from eagerfleet_runtime import processes
from eagerfleet_runtime.tasks import woken


async def owner_gone() -> None:
    """Returns when standard input closes, which `run` holds open and never writes to."""
    # A stopped process has to wake up to notice.
    processes.signal_when_orphaned(signal.SIGCONT)
    closed, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_reader(sys.stdin, closed.set)
    try:
        await woken(closed, None)
    finally:
        loop.remove_reader(sys.stdin)
