"""Ties a local member to `eagerfleet run`, however that ends."""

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
