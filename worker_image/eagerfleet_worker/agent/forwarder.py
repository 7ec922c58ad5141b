"""Stable addresses: one loopback port for each slot, leading to whoever holds it now."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable

from eagerfleet_proto import rpc
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs.control_pb2 import Slot
from eagerfleet_runtime.peer_uid import is_own_user
from eagerfleet_runtime.tasks import Background, background, cancel, race, woken
from eagerfleet_runtime.timing import Backoff
from eagerfleet_worker.agent.relay import Relay
from eagerfleet_worker.agent.state import State

log = logging.getLogger(__name__)

MAX_CALLERS_PER_SLOT = 256
HOLD_SECONDS = 120.0
CONNECT_SECONDS = 2.0
RETRY_SECONDS = 0.01
MAX_RETRY_SECONDS = 0.1


class Port:
    """One slot's listener and its connections."""

    def __init__(self, number: int, tasks: Background, *, is_local: bool) -> None:
        self._tasks = tasks
        self._is_local = is_local
        self._number = number
        # The holder's address and incarnation, while something runs there.
        self._route: tuple[str, int] | None = None
        self._holds_callers = True
        self._rerouted = asyncio.Event()
        self._relays: set[Relay] = set()
        self._held: set[asyncio.Task[None]] = set()
        self._listening = self._tasks.start(self._listen())

    def route(self, slot: Slot, *, holds_callers: bool) -> None:
        """Leads new connections to the slot's holder. If that has changed, closes the old ones.

        TensorFlow would otherwise wait on them for ever, since a lost node sends no reset.
        """
        route = (slot.address, slot.incarnation) if slot.incarnation else None
        self._holds_callers = holds_callers
        if route != self._route:
            self._route = route
            self._cut()
            self._rerouted.set()
            self._rerouted = asyncio.Event()

    async def close(self) -> None:
        """Stops listening, and closes all connections."""
        await cancel(self._listening, *self._held)
        self._cut()

    def _cut(self) -> None:
        for relay in list(self._relays):
            relay.cut()

    async def _listen(self) -> None:
        is_reported = False
        while True:
            try:
                with socket.create_server(("127.0.0.1", self._number)) as listener:
                    listener.setblocking(False)
                    await self._accept(listener)
            except OSError as error:
                # Locally, the last holder may not be quite dead yet.
                if not is_reported:
                    log.warning("cannot serve the stable port %d yet: %s", self._number, error.strerror)
                is_reported = True
                await asyncio.sleep(MAX_RETRY_SECONDS)

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            caller, _ = await asyncio.get_running_loop().sock_accept(listener)
            is_full = len(self._held) + len(self._relays) >= MAX_CALLERS_PER_SLOT
            # Locally, other users share the loopback address.
            if is_full or (self._is_local and not is_own_user(caller)):
                caller.close()
                continue
            holding = self._tasks.start(self._hold(caller))
            self._held.add(holding)
            holding.add_done_callback(self._held.discard)

    async def _hold(self, caller: socket.socket) -> None:
        """Keeps the caller waiting until the slot is filled. If it were refused, it would back off and lose time."""
        with contextlib.ExitStack() as unless_relayed, contextlib.suppress(TimeoutError):
            unless_relayed.enter_context(caller)
            async with asyncio.timeout(HOLD_SECONDS):
                holder = await self._dial()
            unless_relayed.pop_all()
            loop = asyncio.get_running_loop()
            self._relays.add(Relay(caller, holder, lambda relay: _soon(loop, self._relays.discard, relay)))

    async def _dial(self) -> socket.socket:
        backoff = Backoff(RETRY_SECONDS, MAX_RETRY_SECONDS, factor=1.1)
        while True:
            route, rerouted = self._route, self._rerouted
            if not route and not self._holds_callers:
                raise TimeoutError
            if not route:
                await rerouted.wait()
                continue
            host, port = rpc.split_address(route[0])
            with contextlib.ExitStack() as unless_connected, contextlib.suppress(OSError):
                holder = unless_connected.enter_context(
                    socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
                )
                holder.setblocking(False)
                async with asyncio.timeout(CONNECT_SECONDS):
                    is_connected = await race(_connect(holder, host, port), rerouted.wait())
                if is_connected and not rerouted.is_set():
                    unless_connected.pop_all()
                    return holder
            await asyncio.sleep(backoff.next())


async def _connect(connection: socket.socket, host: str, port: int) -> bool:
    # A lost holder refuses just as its slot is rerouted, and `race` would log that as a failure.
    try:
        await asyncio.get_running_loop().sock_connect(connection, (host, port))
    except OSError:
        return False
    return True


def _soon(loop: asyncio.AbstractEventLoop, callback: Callable[[Relay], None], relay: Relay) -> None:
    with contextlib.suppress(RuntimeError):  # the agent is exiting
        loop.call_soon_threadsafe(callback, relay)


async def forward(state: State, *, is_local: bool, binds_own_port: bool) -> None:
    """In a pod, serves every slot's port. Locally all share one loopback, so each serves its own slot's alone."""

    def served() -> dict[int, Slot]:
        own: Task | None = state.task
        if not own or not state.slot or not state.slot.stable_port:
            return {}
        slots = {own: state.slot} if is_local else state.membership.slots
        return {slot.stable_port: slot for task, slot in slots.items() if task != own or not binds_own_port}

    ports: dict[int, Port] = {}
    try:
        async with background() as tasks:
            with state.watching() as changed:
                while True:
                    slots = served()
                    for number in ports.keys() - slots.keys():
                        await ports.pop(number).close()
                    for number, slot in slots.items():
                        if number not in ports:
                            ports[number] = Port(number, tasks, is_local=is_local)
                        # A chief that follows the membership knows when to call again, and has other work meanwhile.
                        ports[number].route(slot, holds_callers=state.followed_epoch is None)
                    await woken(changed, None)
    finally:
        for port in ports.values():
            await port.close()
