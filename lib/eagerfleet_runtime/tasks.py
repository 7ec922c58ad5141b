"""Runs asyncio tasks so that none outlives its owner or fails unseen. All are children of an `asyncio.TaskGroup`."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from eagerfleet_runtime.timing import Backoff, Deadline

log = logging.getLogger(__name__)

T = TypeVar("T")

# A failure timeout can be shortened while a tick lasts.
MAX_TICK_SECONDS = 2.0


class Background:
    """The tasks of one owner, which gets this from `background`."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs `work` until it returns, is cancelled, or the owner ends. If it raises, so does the owner."""
        try:
            task = self._group.create_task(work, name=_name_of(work))
        except RuntimeError:
            # The group is closing, so the work ends as it would have a moment later.
            work.close()
            raise asyncio.CancelledError from None
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def cancel(self) -> None:
        """Cancels every task that still runs."""
        for task in self._tasks:
            task.cancel()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("the task %r failed", task.get_name(), exc_info=error)


@contextlib.asynccontextmanager
async def background() -> AsyncIterator[Background]:
    """Owns tasks for the length of a block. A task's error is logged, interrupts the block, and is raised from it."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = Background(group)
            try:
                yield tasks
            finally:
                tasks.cancel()
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
    else:
        return
    raise first


async def race(*coroutines: Coroutine[Any, Any, Any]) -> Any:
    """The result or error of whichever ends first. The others are cancelled, and any error of theirs is logged."""
    outcomes: list[tuple[Any, Exception | None]] = []

    async def enter(coroutine: Coroutine[Any, Any, Any]) -> None:
        try:
            outcomes.append((await coroutine, None))
        except Exception as error:
            if outcomes:
                log.exception("the task %r failed", _name_of(coroutine))
            outcomes.append((None, error))

    try:
        async with background() as tasks:
            await asyncio.wait([tasks.start(enter(each)) for each in coroutines], return_when=asyncio.FIRST_COMPLETED)
    finally:
        # One that was cancelled before its first step has never been awaited.
        for coroutine in coroutines:
            coroutine.close()
    if not outcomes:
        raise asyncio.CancelledError
    result, error = outcomes[0]
    if error:
        raise error
    return result


async def keep_running(name: str, work: Callable[[], Coroutine[Any, Any, NoReturn]], backoff: Backoff) -> NoReturn:
    """Runs endless `work`. An error is logged, and the work starts again after a pause."""
    while True:
        steady = Deadline(backoff.longest)
        try:
            await work()
        except Exception:
            log.exception("%s failed, and starts again", name)
        if steady.has_passed:
            backoff.reset()
        await asyncio.sleep(backoff.next())


async def cancel(*tasks: asyncio.Task[Any]) -> None:
    """Cancels tasks of a `Background`, and waits until they have ended."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def forever() -> NoReturn:
    """Waits to be cancelled: for an entrant of a race that must not win."""
    while True:
        await asyncio.Future()


async def woken(event: asyncio.Event, timeout: float | None) -> bool:
    """Waits for the event and clears it. False if the time ran out first."""
    if timeout is None:
        await event.wait()
    else:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set


async def tick(seconds: float) -> float:
    """Sleeps for that long, or a little if that is long, and returns the time to charge to a silent peer.

    That is at most twice the time asked for: while this process itself is stalled, it could not have heard anyone.
    """
    loop = asyncio.get_running_loop()
    start, seconds = loop.time(), min(seconds, MAX_TICK_SECONDS)
    await asyncio.sleep(seconds)
    return min(loop.time() - start, 2 * seconds)


def _name_of(coroutine: object) -> str:
    return str(getattr(coroutine, "__qualname__", coroutine))
