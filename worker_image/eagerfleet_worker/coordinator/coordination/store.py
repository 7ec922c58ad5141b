"""Keeps the table on a few agents, so that what was acknowledged outlives the coordinator.

A change is safe once two keepers hold it, or the only one. A new coordinator claims a higher term from every agent
that may be a keeper, which shuts its predecessor out, and starts from the newest table among their answers. If too few
of that table's keepers have answered, it notes a loss in the ledger.
"""

import asyncio
import heapq
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import grpc

from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.contact import record_seconds
from eagerfleet_proto.control.coordination_rpc import CLAIM, KEEP
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs.coordination_pb2 import ClaimRequest, Keepers, Kept, TableUpdate
from eagerfleet_runtime import tls
from eagerfleet_runtime.authority import Authority
from eagerfleet_runtime.tasks import Background, cancel
from eagerfleet_runtime.timing import Backoff, Deadline
from eagerfleet_worker.common.refusal import NotNow
from eagerfleet_worker.coordinator.coordination import keepers, ledger
from eagerfleet_worker.coordinator.coordination.keepers import COPIES, OPERATOR, Agent
from eagerfleet_worker.coordinator.coordination.operator_line import OperatorLine
from eagerfleet_worker.coordinator.coordination.signals import Signals
from eagerfleet_worker.coordinator.coordination.table import KEYS, NOTES, VARIABLES, Place, Table

logger = logging.getLogger(__name__)

# A new coordinator asks more agents than keep the table: membership may have moved on since the last one chose.
SEARCHED = 8
CALL_SECONDS = 10.0
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.05, 1.0
# How many failure timeouts one silent agent may hold up a new coordinator. The operator replaces a lost one sooner.
PATIENCE = 3
ROLL_CALL = "roll call"

# Gives a keeper's answer, or None if the call failed.
Call = Callable[[ClaimRequest | TableUpdate], Awaitable[Kept | None]]


@dataclass
class Copy:
    """What one keeper holds, and what it lacks."""

    version: int = -1
    # In the order of writing.
    stale: dict[Place, None] = field(default_factory=dict)
    is_whole_due: bool = True
    feeder: asyncio.Task[None] | None = None
    # For one that is no keeper any more, the version that says so. Without that, its table would pass for the latest.
    last_version: int | None = None


class Store:
    """The key table and its replication. Change `table` after `ready()`, and reveal nothing of it before a sync."""

    def __init__(self, key: str, operator: OperatorLine, tasks: Background) -> None:
        self.table = Table()
        self._authority = Authority(key)
        self._operator = operator
        operator.on_connect = self._refeed_operator
        operator.on_departing = self._review_keepers
        self._membership = Membership()
        # Zero unless this coordinator leads.
        self._term = 0
        self._highest_term = 0
        # The latest versions that two of the present agents hold, or the only one, and that as many as needed hold.
        self._shared_version = self._safe_version = -1
        # The version of the latest change to users' data.
        self._data_version = 0
        self._copies: dict[Agent, Copy] = {}
        # All who are on a list of keepers that a successor might find, and the version of the latest list.
        self._relied_on: set[str] = set()
        self._list_version = 0
        # Departing members that cannot be done without. Holding them up would gain nothing.
        self._excused: frozenset[str] = frozenset()
        self._signals = Signals()
        self._background = tasks
        self._tasks: set[asyncio.Task[Any]] = set()
        self._recovery = self._spawn(self._recover())

    def on_membership(self, membership: Membership) -> None:
        """Takes a new epoch, and moves the copies if other agents are now the best keepers."""
        self._membership = membership
        self._signals.wake("search")
        self._review_keepers()

    async def ready(self) -> None:
        """Waits until this coordinator has recovered the table and leads."""
        if self._term:
            return
        # A coordinator that was shut out claims again only when called, so a forgotten one stays out.
        if self._recovery.done():
            self._recovery = self._spawn(self._recover())
        await self._signals.until("progress", lambda: self._term)

    async def sync(self) -> None:
        """Waits until the present agents hold the table as it is now. News of a lost task cannot await a successor."""
        version = self.table.version
        await self._await_progress(lambda: self._shared_version >= version)

    async def sync_data(self) -> None:
        """Waits until the keys and the names of variables, as they are now, would survive the loss of any keeper.

        The keepers take a change also for a mere read. Otherwise a replaced coordinator would answer with old values.
        """
        self.table.put(NOTES, ROLL_CALL, b"")
        version, roll_call = self._data_version, self.table.version
        await self._await_progress(lambda: self._safe_version >= version and self._is_confirmed(roll_call))
        await self._operator.await_record()

    async def close(self) -> None:
        """Stops all calls to keepers."""
        self._term = 0
        await cancel(*self._tasks)

    def _is_confirmed(self, version: int) -> bool:
        """Whether two keepers have taken the version, or all that are left. A successor would have claimed one."""
        held = (copy.version for copy in self._copies.values() if copy.last_version is None)
        return all(each >= version for each in heapq.nlargest(COPIES, held))

    async def _await_progress(self, is_done: Callable[[], bool]) -> None:
        term = self._term
        await self._signals.until("progress", lambda: not term or self._term != term or is_done())
        if not term or self._term != term:
            raise NotNow("another coordinator has taken over")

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
            self._highest_term = max([term, *(kept.promised for kept in answers.values())])
            if self._highest_term == term:
                break
        newest = keepers.newest(answers)
        self.table = Table(newest.entries, newest.version, self._on_change)
        self._term, self._data_version = term, newest.version
        self._shared_version = self._safe_version = -1
        if not keepers.have_all_writes(answers):
            ledger.note_loss(self.table, self._operator.recorded)
        self._report_ledger()
        listed = keepers.listed_in(newest).members
        self._relied_on, self._list_version = set(listed), newest.version
        self._choose_keepers(former=[agent for agent in answers if agent.member in listed])
        if not newest.term and not self._data_version:
            # There is nothing yet that a reader could see and then lose.
            self._safe_version = 0

    async def _claim_all(self, term: int) -> dict[Agent, Kept]:
        claims: dict[Agent, asyncio.Task[Kept]] = {}
        patience = Deadline(PATIENCE * self._membership.settings.failure_timeout)

        def answers() -> dict[Agent, Kept]:
            return {agent: claim.result() for agent, claim in claims.items() if claim.done()}

        def is_complete(*, is_impatient: bool) -> bool:
            agents = [*keepers.choose_agents(self._membership, SEARCHED), OPERATOR]
            for agent in [each for each in claims if each not in agents and not claims[each].done()]:
                claims.pop(agent).cancel()
            for agent in agents:
                if agent not in claims:
                    claims[agent] = self._spawn(self._claim(agent, term))
                    claims[agent].add_done_callback(lambda _: self._signals.wake("search"))
            silent = {agent for agent in agents if not claims[agent].done()}
            if silent and silent != {OPERATOR} and not is_impatient:
                return False
            # A loss is never declared over the head of a keeper that may yet answer.
            return not silent or keepers.have_all_writes(answers()) or (is_impatient and self._is_new(answers()))

        try:
            if not await self._signals.within(patience, "search", lambda: is_complete(is_impatient=False)):
                await self._signals.until("search", lambda: is_complete(is_impatient=True))
            return answers()
        finally:
            for claim in claims.values():
                claim.cancel()

    def _is_new(self, answers: dict[Agent, Kept]) -> bool:
        return len(answers) > 1 and not keepers.newest(answers).term and ledger.is_blank(self._operator.recorded)

    def _report_ledger(self) -> None:
        self._operator.report(ledger.read(self.table), record_seconds(self._membership.heartbeat))

    async def _claim(self, agent: Agent, term: int) -> Kept:
        async with self._dial(agent) as call:
            backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
            while (kept := await call(ClaimRequest(term=term))) is None:
                await asyncio.sleep(backoff.next())
            return kept

    @asynccontextmanager
    async def _dial(self, agent: Agent) -> AsyncIterator[Call]:
        if agent == OPERATOR:
            yield lambda request: self._operator.call(request, CALL_SECONDS)
            return
        token = self._authority.token(agent.member)
        async with tls.aio_channel(agent.address, token, agent.member) as channel:
            claim, keep = CLAIM.on(channel), KEEP.on(channel)
            metadata = tokens.bearer(token)

            async def call(request: ClaimRequest | TableUpdate) -> Kept | None:
                method = claim if isinstance(request, ClaimRequest) else keep
                try:
                    kept: Kept = await method(request, metadata=metadata, timeout=CALL_SECONDS)
                except grpc.RpcError as error:
                    logger.debug("keeper %s did not answer: %s", agent.member, error.code())
                    return None
                return kept

            yield call

    def _review_keepers(self) -> None:
        if self._term:
            self._choose_keepers()

    def _choose_keepers(self, former: Iterable[Agent] = ()) -> None:
        membership, departing = self._membership, self._operator.departing
        staying = keepers.choose_without(membership, departing) if departing & membership.holders.keys() else []
        chosen = staying or keepers.choose_keepers(membership)
        self._excused = frozenset() if staying else departing
        listed = Keepers(members=sorted(each.member for each in chosen), needed=keepers.copies_needed(membership))
        if self.table[NOTES].get(keepers.PLACE[1]) != listed.SerializeToString():
            self.table.put(*keepers.PLACE, listed.SerializeToString())
            self._relied_on, self._list_version = self._relied_on.union(listed.members), self.table.version
        for agent in [*chosen, *former]:
            if agent not in self._copies:
                copy = self._copies[agent] = Copy()
                copy.feeder = self._spawn(self._feed(agent, copy))
        for agent, copy in list(self._copies.items()):
            task = membership.holders.get(agent.member)
            if agent in chosen:
                copy.last_version = None
            elif agent == OPERATOR or (task and not membership.slots[task].is_finished):
                copy.last_version = copy.last_version or self.table.version
            else:
                self._drop(agent)
        self._count_copies()

    def _drop(self, agent: Agent) -> None:
        if feeder := self._copies.pop(agent).feeder:
            feeder.cancel()

    def _refeed_operator(self) -> None:
        if copy := self._copies.get(OPERATOR):
            copy.version, copy.is_whole_due = -1, True
            self._signals.wake("change")

    def _on_change(self, place: Place) -> None:
        if place[0] in (KEYS, VARIABLES) or place == ledger.PLACE:
            self._data_version = self.table.version
        if place == ledger.PLACE:
            self._report_ledger()
        for copy in self._copies.values():
            copy.stale[place] = None
        self._signals.wake("change")

    async def _feed(self, agent: Agent, copy: Copy) -> None:
        """Sends one keeper all that it lacks. Changes made during one call travel together in the next."""
        async with self._dial(agent) as call:
            backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
            while copy.last_version is None or copy.version < copy.last_version:
                await self._signals.until("change", lambda: copy.version < self.table.version)
                update = TableUpdate(
                    term=self._term,
                    version=self.table.version,
                    base_version=max(copy.version, 0),
                    is_whole=copy.is_whole_due,
                    entries=self.table.entries() if copy.is_whole_due else self.table.entries_at(copy.stale),
                )
                copy.stale.clear()
                kept = await call(update)
                if kept and kept.promised > self._term:
                    self._step_down(kept.promised)
                    return
                copy.is_whole_due = not kept or (kept.table.term, kept.table.version) != (update.term, update.version)
                if not kept:
                    await asyncio.sleep(backoff.next())
                elif not copy.is_whole_due:
                    backoff.reset()
                    copy.version = update.version
                    self._count_copies()
            del self._copies[agent]
            self._count_copies()

    def _count_copies(self) -> None:
        held = {agent: copy.version for agent, copy in self._copies.items() if copy.last_version is None}
        needed = keepers.copies_needed(self._membership)
        # A successor need not wait for the operator, so the keeper that it stands in for has to know of that first.
        is_untold = OPERATOR in held and any(
            each.member in self._operator.departing for each in self._copies.keys() - held
        )
        if len(held) >= needed and not is_untold:
            self._safe_version = max(self._safe_version, heapq.nlargest(needed, held.values())[-1])
        if self._safe_version >= self._list_version:
            self._relied_on = {agent.member for agent in held}
        self._operator.rely_on(self._relied_on - self._excused)
        if versions := heapq.nlargest(COPIES, (version for agent, version in held.items() if agent != OPERATOR)):
            self._shared_version = max(self._shared_version, versions[-1])
        self._signals.wake("progress")

    def _step_down(self, term: int) -> None:
        logger.warning("another coordinator has claimed the keys")
        self._term, self._highest_term = 0, term
        for agent in list(self._copies):
            self._drop(agent)
        self._signals.wake("progress")
