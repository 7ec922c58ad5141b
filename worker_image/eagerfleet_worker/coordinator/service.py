"""The Coordinator service of control.proto."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, nullcontext
from typing import Any

import grpc

from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_runtime.tasks import forever, race, tick, woken
from eagerfleet_worker.coordinator.callers import Callers, host_of
from eagerfleet_worker.coordinator.coordination.operator_line import OperatorLine
from eagerfleet_worker.coordinator.feed import Feed
from eagerfleet_worker.coordinator.insight import Insight
from eagerfleet_worker.coordinator.presence import Presence

MAX_FOLLOWERS = 8192
MAX_OPEN_REQUESTS = 64
MAX_REPORT_BYTES = 32 << 10
ANSWER_SECONDS = 30.0
ANNOUNCE_SECONDS_PER_MEMBER = 0.001

Code = grpc.StatusCode


class Coordinator:
    """Relays the operator's membership to agents and clients, and their reports and requests to the operator."""

    def __init__(self, key: str, line: OperatorLine, on_membership: Callable[[Membership], None]) -> None:
        self.feed = Feed()
        self.presence = Presence()
        self.followers = 0
        self._key = key
        self._callers = Callers()
        self._insight = Insight(key)
        self._line = line
        line.on_news = self._tell_operator
        self._on_membership = on_membership
        self._revision = 0
        # What wakes each member's stream, and the operator's.
        self._attending: dict[str, asyncio.Event] = {}
        self._operator: asyncio.Event | None = None
        self._has_new_standby = asyncio.Event()
        self._request_ids = itertools.count(1)
        self._unsent: list[pb.Request] = []
        self._answers: dict[int, asyncio.Future[pb.Answer]] = {}

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        """The gRPC handlers to add to the coordinator's server."""
        return [
            rpc.ATTEND.served_by(self._attend),
            rpc.FOLLOW.served_by(self._follow),
            rpc.STEER.served_by(self._steer),
            rpc.ASK.served_by(self._ask),
        ]

    async def keep_time(self) -> None:
        """Does the work that time makes due. Runs until cancelled."""
        await race(self._count_silence(), self._announce_standbys())

    async def _announce_standbys(self) -> None:
        """Each list of standbys goes to every member, so in a large Cluster those that come together share one."""
        while True:
            await woken(self._has_new_standby, None)
            self._tell_neighbourhood()
            await asyncio.sleep(ANNOUNCE_SECONDS_PER_MEMBER * len(self._attending))

    async def _count_silence(self) -> None:
        while True:
            passed = await tick(self.feed.membership.heartbeat / 2)
            membership = self.feed.membership
            self.presence.pass_time(passed, membership.settings.failure_timeout, membership.node_timeout)
            self._tell_operator()
            self._tell_neighbourhood()

    def _tell_operator(self) -> None:
        if self._operator and (self.presence.has_news or self._unsent or self._line.has_news):
            self._operator.set()

    def _tell_neighbourhood(self) -> None:
        standbys = self.presence.hosts(apart_from=self.feed.membership.holders)
        self.feed.publish_neighbourhood(self._callers.neighbourhood(standbys))

    async def _caller(self, context: Any) -> str:
        subject = tokens.verify(self._key, tokens.proof_sent(context.invocation_metadata()))
        if subject is None:
            await context.abort(Code.UNAUTHENTICATED, "the call needs a token of this Cluster")
        await self._refuse_if_fenced(str(subject), context)
        if subject == tokens.CLIENT:
            self._callers.greet(host_of(context.peer()))
            self._tell_neighbourhood()
        return str(subject)

    async def _refuse_if_fenced(self, subject: str, context: Any) -> None:
        if tokens.is_member(subject) and self.presence.is_fenced(subject):
            await context.abort(Code.PERMISSION_DENIED, f"{subject} is no longer a member of the Cluster")

    async def _attend(self, reports: AsyncIterator[pb.AgentReport], context: Any) -> None:
        member = await self._caller(context)
        if not tokens.is_member(member):
            await context.abort(Code.PERMISSION_DENIED, "only a member's token may attend")
        wake = asyncio.Event()
        if earlier := self._attending.get(member):
            earlier.set()
        self._attending[member] = wake

        is_oversized = has_ended = False

        async def listen() -> None:
            nonlocal is_oversized, has_ended
            is_first = True
            async for report in reports:
                if report.ByteSize() > MAX_REPORT_BYTES:
                    is_oversized = True
                    break
                self.presence.hear(member, report, wake)
                if report.HasField("activity"):
                    self._insight.hear(self.feed.membership, member, report.activity)
                if is_first and member not in self.feed.membership.holders:
                    self._has_new_standby.set()
                is_first = False
                self._tell_operator()
            # The writer has to end by itself: a status that follows a cancelled write can be lost.
            has_ended = True
            wake.set()
            await forever()

        def is_wanted() -> bool:
            return self._attending.get(member) is wake and not has_ended

        try:
            await race(listen(), self._notify(member, context, wake, is_wanted))
        finally:
            if self._attending.get(member) is wake:
                del self._attending[member]
            self.presence.hang_up(member, wake)
            self._tell_operator()
        await self._refuse_if_fenced(member, context)
        if is_oversized:
            await context.abort(Code.RESOURCE_EXHAUSTED, f"a report has at most {MAX_REPORT_BYTES} bytes")

    async def _follow(self, _: pb.FollowRequest, context: Any) -> None:
        subject = await self._caller(context)
        if self.followers >= MAX_FOLLOWERS:
            await context.abort(Code.RESOURCE_EXHAUSTED, f"a Cluster has at most {MAX_FOLLOWERS} clients at a time")
        self.followers += 1
        try:
            with self._callers.present(host_of(context.peer())) if subject == tokens.CLIENT else nullcontext():
                await self._notify(subject, context, asyncio.Event(), lambda: True)
        finally:
            self.followers -= 1
        await self._refuse_if_fenced(subject, context)

    async def _notify(self, subject: str, context: Any, wake: asyncio.Event, is_wanted: Callable[[], bool]) -> None:
        is_member = owes_key = tokens.is_member(subject)
        described = None
        async with aclosing(self.feed.notices(wake)) as notices:
            async for notice in notices:
                # Checked before each write, so that a replaced member never learns its successor's address.
                if not is_wanted() or (is_member and self.presence.is_fenced(subject)):
                    return
                if owes_key and notice.HasField("update"):
                    notice, owes_key = pb.Notice(update=notice.update, peer_key=tokens.peer_key(self._key)), False
                # Not before the operator has spoken: agents keep what the last coordinator told them until then.
                if is_member and self._callers.operator_host and described is not self.feed.neighbourhood:
                    shared, described = notice, self.feed.neighbourhood
                    notice = pb.Notice(neighbourhood=described)
                    notice.MergeFrom(shared)
                if not await _write(context, notice):
                    return

    async def _steer(self, messages: AsyncIterator[pb.ToCoordinator], context: Any) -> None:
        if await self._caller(context) != tokens.OPERATOR:
            await context.abort(Code.PERMISSION_DENIED, "only the operator may steer")
        host = host_of(context.peer())
        self._take(await anext(messages, pb.ToCoordinator()), host)
        wake = self._operator = asyncio.Event()
        self._line.connect()

        async def listen() -> None:
            async for message in messages:
                self._take(message, host)
            # As in `_attend`, the writer has to end by itself.
            self._lose_operator(wake)
            wake.set()
            await forever()

        async def report() -> None:
            is_first = True
            while self._operator is wake:
                requests, self._unsent = self._unsent, []
                news = self._line.take_news()
                news.MergeFrom(pb.ToOperator(sightings=self.presence.take_news(everything=is_first), requests=requests))
                if not await _write(context, news):
                    return
                is_first = False
                self._tell_operator()
                await woken(wake, self.feed.membership.heartbeat)

        try:
            await race(listen(), report())
        finally:
            self._lose_operator(wake)

    def _lose_operator(self, wake: asyncio.Event) -> None:
        if self._operator is wake:
            self._operator = None
            for request_id in self._answers:
                self._answer(pb.Answer(id=request_id))

    def _take(self, message: pb.ToCoordinator, host: str) -> None:
        if message.HasField("surroundings"):
            self._callers.surroundings, self._callers.operator_host = message.surroundings, host
            self._line.hear_departing(message.surroundings.departing)
            self._tell_neighbourhood()
        if message.HasField("answer"):
            self._answer(message.answer)
        self._line.hear_answer(message.keeper_answer)
        roster = message.roster
        if roster.revision <= self._revision:
            return
        self._revision, before = roster.revision, self.presence.admitted
        self.presence.admit(roster)
        self._line.hear_record(roster.ledger)
        for member in before - self.presence.admitted:
            self._insight.forget(member)
            if member in self._attending:
                self._attending[member].set()
        membership = self.feed.membership.apply(roster.update)
        if membership is not self.feed.membership:
            self.feed.publish(membership)
            # So that both changes travel in one notice.
            self._tell_neighbourhood()
            self._on_membership(membership)
        self._tell_operator()

    def _answer(self, answer: pb.Answer) -> None:
        if (future := self._answers.get(answer.id)) and not future.done():
            future.set_result(answer)

    async def _ask(self, request: pb.Request, context: Any) -> pb.Answer:
        if tokens.is_member(await self._caller(context)) and not request.HasField("status"):
            await context.abort(Code.PERMISSION_DENIED, "a member's token can ask only for status")
        if request.HasField("stacks"):
            return await self._insight.stacks(self.feed.membership, request.stacks)
        if request.HasField("previous_log"):
            return self._insight.previous_log(self.feed.membership, request.previous_log)
        if request.HasField("status"):
            request.status.CopyFrom(pb.Request.Status(activities=self._insight.activities))
        if len(self._answers) >= MAX_OPEN_REQUESTS:
            await context.abort(Code.RESOURCE_EXHAUSTED, f"{MAX_OPEN_REQUESTS} requests are waiting already")
        answer = pb.Answer()
        if self._operator:
            request.id = next(self._request_ids)
            future = self._answers[request.id] = asyncio.get_running_loop().create_future()
            self._unsent.append(request)
            self._tell_operator()
            try:
                await asyncio.wait([future], timeout=ANSWER_SECONDS)
            finally:
                del self._answers[request.id]
                self._unsent = [each for each in self._unsent if each is not request]
            answer = future.result() if future.done() else answer
        if not answer.json and not answer.refusal:
            await context.abort(Code.UNAVAILABLE, "the operator is not answering")
        return answer


async def _write(context: Any, message: pb.Notice | pb.ToOperator) -> bool:
    """False if the caller has hung up, which gRPC reports as an internal error."""
    try:
        await context.write(message)
    except grpc.aio.InternalError:
        return False
    return True
