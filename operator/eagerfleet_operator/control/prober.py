"""The operator's own probes, which are a second opinion on members that are out of touch."""

import asyncio
from collections.abc import Mapping

from eagerfleet_operator.state.observed import Pod
from eagerfleet_operator.state.record import Record
from eagerfleet_operator.state.view import admitted
from eagerfleet_proto.stubs.control_pb2 import CONTACT_HEARD, CONTACT_QUIET, CONTACT_SILENT, Contact, Sighting
from eagerfleet_runtime.probe import Reach, probe
from eagerfleet_runtime.tasks import Background
from eagerfleet_runtime.timing import Backoff

MAX_AT_ONCE = 128
MAX_WITNESSES = 16
FIRST_PAUSE_SECONDS = 0.01


def members_to_probe(
    record: Record, pods: Mapping[str, Pod], coordinator: Contact, sightings: Mapping[str, Sighting]
) -> dict[str, str]:
    """The addresses of the agents that the coordinator does not hear, by member.

    If the coordinator itself is silent, those of some agents on different nodes instead. Any answer from them shows
    that the fault is not in the operator's own network.
    """
    unheard = {name for name, each in sightings.items() if each.contact != CONTACT_HEARD}
    needs_witnesses = coordinator in (CONTACT_QUIET, CONTACT_SILENT)
    if not unheard and not needs_witnesses:
        return {}
    names = set(admitted(record))
    addresses = {each.name: each.agent_address for each in record.members if each.name in names and each.agent_address}
    if needs_witnesses:
        by_node = {pods[name].node: name for name in addresses if name in pods and not pods[name].ending}
        unheard = set(list(by_node.values())[:MAX_WITNESSES])
    return {name: address for name, address in addresses.items() if name in unheard}


class Prober:
    """Probes members again and again, and wakes the loop when an outcome changes."""

    def __init__(self, token: str, changed: asyncio.Event, tasks: Background) -> None:
        # Set when a member is found dead, so that its repair waits for nothing.
        self.found_dead = asyncio.Event()
        self._token = token
        self._changed = changed
        self._tasks = tasks
        self._found: dict[str, Reach] = {}
        self._probes: dict[str, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(MAX_AT_ONCE)

    def watch(self, addresses: Mapping[str, str], failure_timeout: float) -> None:
        """Probes these members, and forgets all others."""
        for member in self._probes.keys() - addresses.keys():
            self._probes.pop(member).cancel()
            self._found.pop(member, None)
        for member in addresses.keys() - self._probes.keys():
            self._probes[member] = self._tasks.start(self._probe(member, addresses[member], failure_timeout / 4))

    def those(self, reach: Reach) -> frozenset[str]:
        """The members whose latest probe had this outcome."""
        return frozenset(member for member, found in self._found.items() if found is reach)

    async def _probe(self, member: str, address: str, timeout: float) -> None:
        # A dying process can close its stream an instant before its listener, so look again soon.
        backoff = Backoff(FIRST_PAUSE_SECONDS, timeout, factor=4)
        while True:
            async with self._turns:
                reach = await probe(address, self._token, member, timeout)
            if reach is not self._found.get(member):
                self._found[member] = reach
                self._changed.set()
                if reach is Reach.REFUSES:
                    self.found_dead.set()
            await asyncio.sleep(backoff.next())
