"""Probes the holders of the next few slots, so that a loss has several witnesses."""

import asyncio

from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_runtime import tls
from eagerfleet_runtime.probe import answers
from eagerfleet_runtime.tasks import background, cancel, woken
from eagerfleet_worker.agent.state import State

PEERS = 3


def neighbours(membership: Membership, task: Task) -> list[Task]:
    """The next few slots after `task`. The first slot of the Cluster follows its last."""
    jobs, found, current = sorted(membership.jobs), [], task
    for _ in range(min(PEERS, len(membership.slots) - 1)):
        current = Task(current.job, current.number + 1)
        if current not in membership.slots:
            current = Task(jobs[(jobs.index(current.job) + 1) % len(jobs)], 0)
        found.append(current)
    return found


class Peers:
    """Keeps `reached` and `unreached` in the agent's report up to date."""

    def __init__(self, state: State, token: str) -> None:
        self._state = state
        self._token = token
        self._is_reached: dict[str, bool] = {}

    async def watch(self) -> None:
        """Probes the neighbours, whoever they are in each epoch."""
        probes: dict[str, asyncio.Task[None]] = {}
        async with background() as tasks:
            with self._state.watching() as changed:
                while True:
                    wanted = self._wanted()
                    for member in wanted.keys() - probes.keys():
                        probes[member] = tasks.start(self._probe(member, wanted[member]))
                    if gone := probes.keys() - wanted.keys():
                        await cancel(*(probes.pop(member) for member in gone))
                        self._is_reached = {
                            member: is_up for member, is_up in self._is_reached.items() if member in probes
                        }
                        self._report()
                    await woken(changed, None)

    def _wanted(self) -> dict[str, str]:
        membership, task = self._state.membership, self._state.task
        if not task or task not in membership.slots:
            return {}
        slots = (membership.slots[each] for each in neighbours(membership, task))
        return {slot.member: slot.agent_address for slot in slots if slot.member and not slot.is_finished}

    async def _probe(self, member: str, address: str) -> None:
        """Two misses in a row take less than the failure timeout, so the witness is ready when it is asked."""
        misses = 0
        # A new neighbour has just been seated, and handshakes would take the processor from its first work.
        await asyncio.sleep(self._state.membership.heartbeat)
        while True:
            # A new connection after each miss: TCP would go on retrying the old one at ever longer intervals.
            async with tls.aio_channel(address, self._token, member) as channel:
                while await answers(channel, self._state.failure_timeout / 4):
                    misses, self._is_reached[member] = 0, True
                    self._report()
                    await asyncio.sleep(self._state.failure_timeout / 4)
            misses += 1
            if misses >= 2:
                self._is_reached[member] = False
                self._report()
            await asyncio.sleep(self._state.membership.heartbeat)

    def _report(self) -> None:
        outcomes = sorted(self._is_reached.items())
        self._state.say(
            reached=[member for member, is_up in outcomes if is_up],
            unreached=[member for member, is_up in outcomes if not is_up],
        )
