"""The operator's stream to one coordinator."""

import asyncio
import contextlib
import copy
from collections import deque
from typing import Any

import grpc

from eagerfleet_operator.state.ledger import Ledger
from eagerfleet_operator.state.record import Record
from eagerfleet_operator.state.view import admitted, membership_of
from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.contact import contact_after, is_suspect, record_seconds
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.control.table_copy import TableCopy
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_runtime import tls
from eagerfleet_runtime.knock import is_open
from eagerfleet_runtime.tasks import Background, forever, race, tick, woken
from eagerfleet_runtime.timing import Deadline

REDIAL_SECONDS = 0.05
BACKLOG_SECONDS = 1.0
MAX_QUEUED = 128


class Link:
    """Sends committed records to the coordinator, and gathers its sightings and the requests that it relays."""

    def __init__(
        self,
        member: str,
        address: str,
        token: str,
        record: Record,
        table: TableCopy,
        changed: asyncio.Event,
        tasks: Background,
    ) -> None:
        self.member = member
        self.contact: pb.Contact = pb.CONTACT_AWAITED
        self.is_suspect = False
        self.is_refusing = False
        self.sightings: dict[str, pb.Sighting] = {}
        self.requests: deque[pb.Request] = deque(maxlen=MAX_QUEUED)
        self.ledger: Ledger | None = None
        self.keepers: frozenset[str] | None = None
        self._table = table
        self._address = address
        self._token = token
        self._changed = changed
        self._record = record
        self._membership = membership_of(record)
        self._surroundings = pb.Surroundings()
        self._answers: deque[pb.ToCoordinator] = deque(maxlen=MAX_QUEUED)
        self._has_news = asyncio.Event()
        self._has_stream = False
        self._silence = 0.0
        self._current = Deadline(0)
        self._backlog: Deadline | None = None
        self._tasks = tasks
        self._dialling, self._timing = tasks.start(self._dial()), tasks.start(self._keep_time())

    @property
    def is_current(self) -> bool:
        """Whether the coordinator has been heard too lately to have given up waiting for the record."""
        return not self._current.has_passed

    def push(self, record: Record) -> None:
        """Sends a record. Only one that has been committed may be sent."""
        settings = self._membership.settings
        if record.epoch != self._membership.epoch:
            self._membership = membership_of(record)
        if self._membership.settings != settings:
            self._silence = 0.0
        self._record = record
        self._has_news.set()

    def describe(self, surroundings: pb.Surroundings) -> None:
        """Sends what the coordinator needs to know beyond the record, if that has changed."""
        if surroundings != self._surroundings:
            self._surroundings = surroundings
            self._has_news.set()

    def answer(self, answer: pb.Answer) -> None:
        """Sends the answer to a request."""
        self._answers.append(pb.ToCoordinator(answer=answer))
        self._has_news.set()

    def punctuality(self) -> tuple[set[str], set[str]]:
        """The members that are suspect, and those that are heard in time. The coordinator is one of them."""
        if self.is_suspect or self.contact != pb.CONTACT_HEARD:
            return {self.member} if self.is_suspect else set(), set()
        late = {member for member, each in self.sightings.items() if each.is_suspect}
        heard = {member for member, each in self.sightings.items() if each.contact == pb.CONTACT_HEARD}
        return late, (heard - late) | {self.member}

    def close(self) -> None:
        """Hangs up."""
        self._dialling.cancel()
        self._timing.cancel()

    def try_again(self) -> None:
        """Redials, and gives the coordinator half of the timeout once more. For when our own network is back."""
        self._dialling.cancel()
        self._dialling = self._tasks.start(self._dial())
        self._has_stream, self._silence = False, self._membership.settings.failure_timeout / 2
        self._update_contact()

    async def _keep_time(self) -> None:
        while True:
            passed = await tick(self._membership.heartbeat / 2)
            self._silence += min(passed, self._membership.heartbeat)
            self._update_contact()

    def _update_contact(self) -> None:
        contact = contact_after(self._silence, self._membership.settings.failure_timeout, has_stream=self._has_stream)
        judged = contact, is_suspect(self._silence, self._membership.node_timeout)
        if judged != (self.contact, self.is_suspect):
            self.contact, self.is_suspect = judged
            self._changed.set()

    async def _dial(self) -> None:
        while True:
            timeout = self._membership.settings.failure_timeout / 2
            is_refusing = await is_open(self._address, timeout) is False
            if is_refusing != self.is_refusing:
                self.is_refusing = is_refusing
                self._changed.set()
            if is_refusing:
                # It is dead or still starting, which the planner can tell apart. Neither is silence.
                self._silence = 0.0
            else:
                await self._steer()
            await asyncio.sleep(REDIAL_SECONDS)

    async def _steer(self) -> None:
        async with tls.aio_channel(self._address, self._token) as channel:
            call = rpc.STEER.on(channel)(metadata=tokens.bearer(self._token))
            with contextlib.suppress(grpc.aio.AioRpcError):
                await race(self._listen(call), self._speak(call))
        self._has_stream = False
        self._update_contact()

    async def _listen(self, call: Any) -> None:
        async for message in call:
            self._note_hearing()
            if not self._has_stream:
                self.sightings = {}
            has_news = self._changed.is_set() or any(
                _without_progress(each) != _without_progress(self.sightings.get(each.member))
                for each in message.sightings
            )
            self.sightings.update((sighting.member, sighting) for sighting in message.sightings)
            self.requests.extend(message.requests)
            self._has_stream, self._silence = True, 0.0
            self._update_contact()
            if message.HasField("keeper_call"):
                self._keep(message.keeper_call)
            if message.HasField("ledger"):
                self.ledger = Ledger.of(message.ledger)
            if message.HasField("keepers"):
                self.keepers = frozenset(message.keepers.members)
            if has_news or message.requests or message.HasField("ledger") or message.HasField("keepers"):
                self._changed.set()

    def _note_hearing(self) -> None:
        # What arrives first after a stall may be old, and the rest may be lost with the connection.
        if self._has_stream and not self.is_current and not self._backlog:
            self._backlog = Deadline(BACKLOG_SECONDS)
        if not self._has_stream or not self._backlog or self._backlog.has_passed:
            self._current, self._backlog = Deadline(record_seconds(self._membership.heartbeat)), None

    def _keep(self, call: pb.KeeperCall) -> None:
        kept = self._table.claim(call.claim) if call.HasField("claim") else self._table.keep(call.keep)
        self._answers.append(pb.ToCoordinator(keeper_answer=pb.KeeperCall(id=call.id, answer=kept)))
        self._has_news.set()

    async def _speak(self, call: Any) -> None:
        # When the call ends, the reader is the one to say so.
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            await self._send_news(call)
        await forever()

    async def _send_news(self, call: Any) -> None:
        sent, revision, described = Membership(), 0, None
        while True:
            record, membership = self._record, self._membership
            if record.revision != revision:
                members = admitted(record)
                update = membership.changes_since(sent)
                roster = pb.Roster(
                    revision=record.revision,
                    update=update,
                    members=members,
                    next_serial=record.next_serial,
                    ledger=record.ledger.to_message(),
                )
                await call.write(pb.ToCoordinator(roster=roster))
                sent, revision = membership, record.revision
                self.sightings = {member: self.sightings[member] for member in members if member in self.sightings}
            if self._surroundings is not described:
                described = self._surroundings
                await call.write(pb.ToCoordinator(surroundings=described))
            while self._answers:
                await call.write(self._answers.popleft())
            await woken(self._has_news, None)


def _without_progress(sighting: pb.Sighting | None) -> pb.Sighting | None:
    if not sighting or not sighting.report.HasField("progress"):
        return sighting
    rest = copy.deepcopy(sighting)
    rest.report.ClearField("progress")
    return rest
