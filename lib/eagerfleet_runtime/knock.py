"""Asks whether a host's kernel is there. That answers a TCP handshake however starved its processes are."""

import asyncio
from collections.abc import Sequence

from eagerfleet_proto import rpc
from eagerfleet_runtime.tasks import background, woken

KNOCKS = 8
MAX_PAUSE_SECONDS = 1.0


async def is_open(address: str, timeout: float) -> bool | None:
    """True if a connection is accepted, False if it is refused, and None if there is no answer."""
    try:
        async with asyncio.timeout(timeout):
            _, writer = await asyncio.open_connection(*rpc.split_address(address))
    except ConnectionRefusedError:
        return False
    except OSError:
        return None
    writer.close()
    return True


async def knock(addresses: Sequence[str], seconds: float) -> bool:
    """Whether any of the addresses accepts or refuses a connection within that time.

    Each try is a new connection, so lost packets cost little. Time in which this process itself was late does not
    count, since it might then have missed an answer.
    """
    loop, answered = asyncio.get_running_loop(), asyncio.Event()
    pause, waited = min(seconds / KNOCKS, MAX_PAUSE_SECONDS), 0.0

    async def try_once(address: str) -> None:
        if await is_open(address, KNOCKS * pause) is not None:
            answered.set()

    async with background() as tries:
        while waited < seconds:
            began = loop.time()
            for address in addresses:
                tries.start(try_once(address))
            if await woken(answered, pause):
                return True
            if (passed := loop.time() - began) < 2 * pause:
                waited += passed
    return False
