"""The operator's own look at members that the coordinator does not hear."""

import asyncio
from collections.abc import Mapping

from eagerfleet_runtime.probe import Reach, probe
from eagerfleet_runtime.tasks import cancel

MAX_AT_ONCE = 128
FIRST_PAUSE_SECONDS = 0.01


class Prober:
    def __init__(self, changed: asyncio.Event) -> None:
        self._changed = changed
        self._found: dict[str, Reach] = {}
        self._probes: dict[str, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(MAX_AT_ONCE)

    def watch(self, addresses: Mapping[str, str], failure_timeout: float) -> None:
        """Probes these members, and forgets all others."""
        for member in self._probes.keys() - addresses.keys():
            self._probes.pop(member).cancel()
            self._found.pop(member, None)
        for member in addresses.keys() - self._probes.keys():
            self._probes[member] = asyncio.create_task(self._probe(member, addresses[member], failure_timeout / 4))

    def those(self, reach: Reach) -> frozenset[str]:
        return frozenset(member for member, found in self._found.items() if found is reach)

    async def close(self) -> None:
        await cancel(*self._probes.values())

    async def _probe(self, member: str, address: str, timeout: float) -> None:
        # A dying process can close its stream an instant before its listener, so look again soon.
        pause = FIRST_PAUSE_SECONDS
        while True:
            async with self._turns:
                reach = await probe(address, timeout)
            if reach is not self._found.get(member):
                self._found[member] = reach
                self._changed.set()
            await asyncio.sleep(pause)
            pause = min(4 * pause, timeout)
