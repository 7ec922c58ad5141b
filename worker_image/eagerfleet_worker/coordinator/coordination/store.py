"""Keeps the table on a few agents, so that what was acknowledged outlives the coordinator.

A change is safe once two keepers hold it, or the only one. A new coordinator claims a higher term from every agent
that may be a keeper, which shuts its predecessor out, and starts from the newest table among their answers.
"""

import asyncio
import heapq
import logging
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import grpc

from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.coordination_rpc import CLAIM, KEEP
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs.control_pb2 import Slot
from eagerfleet_proto.stubs.coordination_pb2 import ClaimRequest, Kept, TableUpdate
from eagerfleet_runtime import tls
from eagerfleet_runtime.authority import Authority
from eagerfleet_runtime.tasks import Background, cancel
from eagerfleet_runtime.timing import Backoff, Deadline
from eagerfleet_worker.common.key_table import Place, Table
from eagerfleet_worker.common.refusal import NotNow
from eagerfleet_worker.coordinator.coordination.signals import Signals

logger = logging.getLogger(__name__)

KEEPERS = 3
COPIES = 2
# A new coordinator asks more agents than keep the table: membership may have moved on since the last one chose.
SEARCHED = 8
CALL_SECONDS = 10.0
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.05, 1.0
# How many failure timeouts one silent agent may hold up a new coordinator. The operator replaces a lost one sooner.
PATIENCE = 3


class Agent(NamedTuple):
    """A member's agent, as a possible keeper of the table."""

    member: str
    address: str


def choose_agents(membership: Membership, count: int) -> list[Agent]:
    """The agents best suited to keep the table: on different nodes, and with low indices, which scaling spares."""

    def preference(slot: Slot) -> tuple[bool, int, str]:
        return slot.is_leaving, slot.index, slot.job

    held = [slot for slot in membership.slots.values() if slot.member and slot.agent_address]
    running = [slot for slot in held if not slot.is_finished] or held
    first_on_node: dict[str, Slot] = {}
    for slot in sorted(running, key=preference):
        first_on_node.setdefault(slot.node, slot)
        if len(first_on_node) == KEEPERS:
            break
    slots = [*first_on_node.values(), *heapq.nsmallest(count, running, key=preference)]
    return list(dict.fromkeys(Agent(slot.member, slot.agent_address) for slot in slots))[:count]


@dataclass
class Copy:
    """What one keeper holds, and what it lacks."""

    version: int = -1
    stale: set[Place] = field(default_factory=set)
    feeder: asyncio.Task[None] | None = None


class Store:
    """The key table and its replication. Change `table` after `ready()`, and reveal nothing of it before `sync()`."""

    def __init__(self, key: str, tasks: Background) -> None:
        self.table = Table()
        self._authority = Authority(key)
        self._membership = Membership()
        # Zero unless this coordinator leads.
        self._term = 0
        self._highest_term = 0
        self._safe_version = -1
        self._copies: dict[Agent, Copy] = {}
        self._signals = Signals()
        self._background = tasks
        self._tasks: set[asyncio.Task[Any]] = set()
        self._recovery = self._spawn(self._recover())

    def on_membership(self, membership: Membership) -> None:
        """Takes a new epoch, and moves the copies if other agents are now the best keepers."""
        self._membership = membership
        self._signals.wake("search")
        if self._term:
            self._keep_on(choose_agents(membership, KEEPERS))

    async def ready(self) -> None:
        """Waits until this coordinator has recovered the table and leads."""
        if self._term:
            return
        # A coordinator that was shut out claims again only when called, so a forgotten one stays out.
        if self._recovery.done():
            self._recovery = self._spawn(self._recover())
        await self._signals.until("progress", lambda: self._term)

    async def sync(self) -> None:
        """Waits until the table as it is now is safe."""
        term, version = self._term, self.table.version
        await self._signals.until("progress", lambda: not term or self._term != term or self._safe_version >= version)
        if not term or self._term != term:
            raise NotNow("another coordinator has taken over")

    async def close(self) -> None:
        """Stops all calls to keepers."""
        self._term = 0
        await cancel(*self._tasks)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = self._background.start(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _recover(self) -> None:
        await self._signals.until("search", lambda: self._membership.epoch)
        while True:
            # The clock only saves a round: a term that is too low is answered with the one to beat.
            term = max(time.time_ns(), self._highest_term + 1)
            answers = await self._claim_all(term)
            self._highest_term = max([term, *(kept.promised for kept in answers)])
            if self._highest_term == term:
                break
        tables = [kept.table for kept in answers]
        newest = max(tables, key=lambda table: (table.term, table.version), default=TableUpdate())
        self.table = Table(newest.entries, newest.version, self._on_change)
        self._term, self._safe_version = term, -1
        self._keep_on(choose_agents(self._membership, KEEPERS))

    async def _claim_all(self, term: int) -> list[Kept]:
        claims: dict[Agent, asyncio.Task[Kept]] = {}
        patience = Deadline(PATIENCE * self._membership.settings.failure_timeout)

        def is_complete(*, is_impatient: bool) -> bool:
            agents = choose_agents(self._membership, SEARCHED)
            for agent in [each for each in claims if each not in agents and not claims[each].done()]:
                claims.pop(agent).cancel()
            for agent in agents:
                if agent not in claims:
                    claims[agent] = self._spawn(self._claim(agent, term))
                    claims[agent].add_done_callback(lambda _: self._signals.wake("search"))
            silent = sum(not claims[agent].done() for agent in agents)
            return not silent or (is_impatient and silent < min(COPIES, len(agents)))

        try:
            if not await self._signals.within(patience, "search", lambda: is_complete(is_impatient=False)):
                await self._signals.until("search", lambda: is_complete(is_impatient=True))
            return [claim.result() for claim in claims.values() if claim.done()]
        finally:
            for claim in claims.values():
                claim.cancel()

    async def _claim(self, agent: Agent, term: int) -> Kept:
        async with tls.aio_channel(agent.address, self._authority.token(agent.member), agent.member) as channel:
            backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
            while (kept := await self._call(agent, CLAIM.on(channel), ClaimRequest(term=term))) is None:
                await asyncio.sleep(backoff.next())
            return kept

    async def _call(self, agent: Agent, method: Any, request: ClaimRequest | TableUpdate) -> Kept | None:
        """The keeper's answer, or None if the call failed."""
        metadata = tokens.bearer(self._authority.token(agent.member))
        try:
            kept: Kept = await method(request, metadata=metadata, timeout=CALL_SECONDS)
        except grpc.RpcError as error:
            logger.debug("keeper %s did not answer: %s", agent.member, error.code())
            return None
        return kept

    def _keep_on(self, agents: list[Agent]) -> None:
        for agent in self._copies.keys() - agents:
            if feeder := self._copies.pop(agent).feeder:
                feeder.cancel()
        for agent in agents:
            if agent not in self._copies:
                copy = self._copies[agent] = Copy()
                copy.feeder = self._spawn(self._feed(agent, copy))
        self._count_copies()

    def _on_change(self, place: Place) -> None:
        for copy in self._copies.values():
            copy.stale.add(place)
        self._signals.wake("change")

    async def _feed(self, agent: Agent, copy: Copy) -> None:
        """Sends one keeper all that it lacks. Changes made during one call travel together in the next."""
        async with tls.aio_channel(agent.address, self._authority.token(agent.member), agent.member) as channel:
            keep, is_whole = KEEP.on(channel), True
            backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
            while True:
                await self._signals.until("change", lambda: copy.version < self.table.version)
                update = TableUpdate(
                    term=self._term,
                    version=self.table.version,
                    base_version=max(copy.version, 0),
                    is_whole=is_whole,
                    entries=self.table.entries() if is_whole else self.table.entries_at(copy.stale),
                )
                copy.stale.clear()
                kept = await self._call(agent, keep, update)
                if kept and kept.promised > self._term:
                    self._step_down(kept.promised)
                    return
                is_whole = not kept or (kept.table.term, kept.table.version) != (update.term, update.version)
                if not kept:
                    await asyncio.sleep(backoff.next())
                elif not is_whole:
                    backoff.reset()
                    copy.version = update.version
                    self._count_copies()

    def _count_copies(self) -> None:
        if versions := heapq.nlargest(COPIES, (copy.version for copy in self._copies.values())):
            self._safe_version = max(self._safe_version, versions[-1])
        self._signals.wake("progress")

    def _step_down(self, term: int) -> None:
        logger.warning("another coordinator has claimed the keys")
        self._term, self._highest_term = 0, term
        self._keep_on([])
