"""The agent's one stream to the coordinator."""

import asyncio
import contextlib
import logging
from typing import Any

import grpc

from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.membership import MissedUpdateError
from eagerfleet_proto.stubs.control_pb2 import AgentReport
from eagerfleet_runtime import tls
from eagerfleet_runtime.tasks import forever, race, tick, woken
from eagerfleet_runtime.timing import Backoff, Deadline
from eagerfleet_worker.agent.state import State

log = logging.getLogger(__name__)

FIRST_REDIAL_SECONDS = 0.05
MAX_REDIAL_SECONDS = 1.0
MANY_SLOTS, ACKNOWLEDGE_SECONDS_PER_SLOT = 64, 0.0005
# For a moment after a coordinator's loss, its Service still leads to where nothing answers.
CHANNEL_OPTIONS = {rpc.CONNECT_TIMEOUT: 1000}


class Uplink:
    """Sends the agent's report whenever it changes, and receives the membership."""

    def __init__(self, state: State, address: str, token: str) -> None:
        self._state = state
        self._address = address
        self._token = token
        self._silence = 0.0

    async def attend(self) -> str:
        """Redials for as long as it takes. Returns the coordinator's words once this member is fenced."""
        state, backoff = self._state, Backoff(FIRST_REDIAL_SECONDS, MAX_REDIAL_SECONDS, factor=1.3, jitter=0.5)
        while True:
            try:
                await self._attend_once()
            except grpc.aio.AioRpcError as error:
                if error.code() in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAUTHENTICATED):
                    return str(error.details())
                if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
                    log.error("the coordinator refuses this agent's report: %s", error.details())
                    await asyncio.sleep(MAX_REDIAL_SECONDS)
            except MissedUpdateError as error:
                log.warning("%s", error)
            if state.is_connected:
                log.info("lost the coordinator; redialling")
                state.is_connected = False
                backoff.reset()
                state.announce()
            backoff.longest = min(state.membership.heartbeat, MAX_REDIAL_SECONDS)
            await asyncio.sleep(backoff.next())

    async def _attend_once(self) -> None:
        async with tls.aio_channel(self._address, self._token, options=CHANNEL_OPTIONS) as channel:
            call = rpc.ATTEND.on(channel)(metadata=tokens.bearer(self._token))
            self._silence = 0.0
            await race(self._listen(call), self._speak(call), self._outwait_silence())

    async def _listen(self, call: Any) -> None:
        async for notice in call:
            self._silence = 0.0
            if not self._state.is_connected:
                self._state.is_connected = True
                self._state.announce()
            self._state.receive(notice)

    async def _speak(self, call: Any) -> None:
        state, sent = self._state, None
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            while True:
                state.has_said.clear()
                state.has_news.clear()
                is_changed, sent = state.version != sent, state.version
                if is_changed:
                    await call.write(state.report)
                activity, state.activity = state.activity, None
                if activity or not is_changed:
                    await call.write(AgentReport(activity=activity))
                await self._next_turn()
        # A write does not say why the call ended. The reader will.
        await forever()

    async def _next_turn(self) -> None:
        """Waits for a change, or the next heartbeat. In a large Cluster a mere acknowledgement waits a little longer.

        The coordinator is then still sending that epoch to the others, and a thousand answers would hold it up.
        """
        state, heartbeat = self._state, Deadline(self._state.membership.heartbeat)
        await woken(state.has_said, heartbeat.left)
        if (slots := len(state.membership.slots)) >= MANY_SLOTS:
            await woken(state.has_news, min(slots * ACKNOWLEDGE_SECONDS_PER_SLOT, heartbeat.left))

    async def _outwait_silence(self) -> None:
        """Returns when the coordinator has been silent for too long. One on a lost node sends no reset."""
        while self._silence < max(0.75 * self._state.membership.node_timeout, 1.0):
            passed = await tick(self._state.membership.heartbeat)
            self._silence += passed
