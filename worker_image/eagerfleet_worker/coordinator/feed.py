"""Hands the membership to any number of streams, each at its own pace."""

import asyncio
from collections.abc import AsyncGenerator

from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs.control_pb2 import Neighbourhood, Notice
from eagerfleet_runtime.tasks import woken


class Feed:
    """The latest membership, and the streams that wait for the next one."""

    def __init__(self) -> None:
        self.membership = Membership()
        self.neighbourhood = Neighbourhood()
        self._listeners: set[asyncio.Event] = set()
        # By the epoch that a listener holds. Nearly all hold the same one.
        self._changes: dict[int, Notice] = {}

    def publish(self, membership: Membership) -> None:
        """Replaces the membership and wakes every stream."""
        self.membership, self._changes = membership, {}
        for listener in self._listeners:
            listener.set()

    def publish_neighbourhood(self, neighbourhood: Neighbourhood) -> None:
        """Replaces the neighbourhood and wakes every stream, if it has changed."""
        if neighbourhood != self.neighbourhood:
            self.neighbourhood = neighbourhood
            for listener in self._listeners:
                listener.set()

    async def notices(self, wake: asyncio.Event) -> AsyncGenerator[Notice, None]:
        """Changes, and heartbeats between them. Nothing queues: a slow reader skips epochs."""
        sent = Membership()
        self._listeners.add(wake)
        try:
            while True:
                current = self.membership
                if current is not sent and current.epoch:
                    if sent.epoch not in self._changes:
                        self._changes[sent.epoch] = Notice(update=current.changes_since(sent))
                    yield self._changes[sent.epoch]
                    sent = current
                else:
                    yield Notice()
                await woken(wake, current.heartbeat)
        finally:
            self._listeners.discard(wake)
