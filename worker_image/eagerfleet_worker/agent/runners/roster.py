"""Keeps the hooks in a ParameterServerStrategy's chief informed of its workers and `ps` tasks."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from eagerfleet_hooks import channel
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_runtime.knock import is_open
from eagerfleet_runtime.tasks import background, woken
from eagerfleet_runtime.timing import Backoff
from eagerfleet_worker.agent.state import State

JOBS = ("ps", "worker")
CONNECT_SECONDS = 1.0


async def send_rosters(state: State, send: Callable[[channel.Message], None], *, is_local: bool) -> NoReturn:
    """Sends one for each epoch, and whenever a task begins to listen. TensorFlow cannot take in one that does not."""
    # By incarnation.
    probes: dict[int, asyncio.Task[None]] = {}
    addresses: dict[Task, str] = {}
    sent = None
    async with background() as tasks:
        with state.watching() as changed:
            while True:
                membership = state.membership
                slots = {task: slot for task, slot in membership.slots.items() if task.job in JOBS and slot.incarnation}
                for incarnation in probes.keys() - {slot.incarnation for slot in slots.values()}:
                    probes.pop(incarnation).cancel()
                for task, slot in slots.items():
                    if slot.incarnation not in probes:
                        old, addresses[task] = addresses.get(task, "") if is_local else "", slot.address
                        probes[slot.incarnation] = tasks.start(_await_server(slot.address, old, changed))
                serving = {incarnation for incarnation, probe in probes.items() if probe.done()}
                if sent != (membership.epoch, serving):
                    sent = (membership.epoch, serving)
                    send(_roster(membership, serving))
                await woken(changed, None)


async def _await_server(address: str, predecessor: str, changed: asyncio.Event) -> None:
    """Locally the stable port leads to the slot's last holder for as long as that lives."""
    backoff = Backoff(0.005, 0.1, factor=1.2)
    while not await is_open(address, CONNECT_SECONDS) or (
        predecessor not in ("", address) and await is_open(predecessor, CONNECT_SECONDS)
    ):
        await asyncio.sleep(backoff.next())
    changed.set()


def _roster(membership: Membership, serving: set[int]) -> channel.Roster:
    peers = [
        [
            str(task),
            f"127.0.0.1:{slot.stable_port}",
            slot.node,
            membership.engine(task),
            slot.incarnation,
            slot.incarnation in serving,
            slot.is_draining or (slot.is_leaving and task.job == "worker"),
        ]
        for task, slot in membership.slots.items()
        if task.job in JOBS
    ]
    return channel.Roster(membership.epoch, membership.settings.max_rollback, peers)
