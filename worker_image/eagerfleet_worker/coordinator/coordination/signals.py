"""Waiting by topic, so that a change wakes only those whom it concerns."""

import asyncio
import math
from collections.abc import Callable, Hashable
from typing import TypeVar

from eagerfleet_proto.status import Code
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.common.refusal import Refusal

T = TypeVar("T")


class Signals:
    """Condition variables for asyncio, one for each topic that has a waiter."""

    def __init__(self) -> None:
        self._waiters: dict[Hashable, set[asyncio.Event]] = {}

    def wake(self, topic: Hashable) -> None:
        """Has everyone who waits on the topic look again."""
        for waiter in self._waiters.get(topic, ()):
            waiter.set()

    async def until(self, topic: Hashable, look: Callable[[], T | None]) -> T:
        """The first true value of `look()`, which runs now and whenever `topic` is woken."""
        woken = asyncio.Event()
        waiters = self._waiters.setdefault(topic, set())
        waiters.add(woken)
        try:
            while not (found := look()):
                await woken.wait()
                woken.clear()
            return found
        finally:
            waiters.remove(woken)
            if not waiters:
                del self._waiters[topic]

    async def within(self, deadline: Deadline, topic: Hashable, look: Callable[[], T | None]) -> T | None:
        """Like `until`, but returns what `look()` gives when the deadline passes."""
        try:
            async with asyncio.timeout(deadline.left if deadline.seconds < math.inf else None):
                return await self.until(topic, look)
        except TimeoutError:
            return look()


def deadline_of(timeout: float) -> Deadline:
    """The deadline for a caller's timeout. One that is negative or NaN is refused."""
    if not timeout >= 0:
        raise Refusal(Code.INVALID_ARGUMENT, f"{timeout} is not a timeout")
    return Deadline(timeout)
