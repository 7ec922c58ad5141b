"""Small asyncio pieces that agent, coordinator and operator share."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

# A failure timeout can be shortened while a tick lasts.
MAX_TICK_SECONDS = 2.0


async def woken(event: asyncio.Event, timeout: float | None) -> bool:
    """Waits for the event and takes it. False if the time ran out first."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set


async def cancel(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def race(*coroutines: Coroutine[Any, Any, Any]) -> Any:
    """The outcome of whichever ends first. The others are cancelled."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        await cancel(*tasks)


async def tick(seconds: float) -> float:
    """Sleeps for that long, or a little if that is long, and returns the time to charge to a silent peer.

    That is at most twice the time asked for: while this process itself is stalled, it could not have heard anyone.
    """
    loop = asyncio.get_running_loop()
    start, seconds = loop.time(), min(seconds, MAX_TICK_SECONDS)
    await asyncio.sleep(seconds)
    return min(loop.time() - start, 2 * seconds)
