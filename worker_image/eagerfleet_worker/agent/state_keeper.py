"""Keeps a script's state between two attempts, and passes it from agent to agent."""

import asyncio
import contextlib
import hmac
import logging
import os
from collections.abc import AsyncIterator
from typing import Any, NoReturn

import grpc

from eagerfleet_proto import rpc
from eagerfleet_proto.stubs.control_pb2 import HeldState, Resume, StateChunk
from eagerfleet_runtime import tls
from eagerfleet_runtime.tasks import race
from eagerfleet_worker.agent.memory_file import MemoryFile
from eagerfleet_worker.agent.state import State

log = logging.getLogger(__name__)

CHUNK_BYTES = 1 << 20
RETRY_SECONDS = 0.25
PROOF = "eagerfleet-member-proof"


def state_handler(state: State) -> grpc.GenericRpcHandler:
    """Serves the state that this agent holds."""

    async def send(wanted: HeldState, context: Any) -> AsyncIterator[StateChunk]:
        shown = str(dict(context.invocation_metadata()).get(PROOF, ""))
        if not state.peer_key or not hmac.compare_digest(shown.encode(), _proof(state, state.member).encode()):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "only members may fetch a state")
        file, offset = state.held, 0
        if not file or wanted != state.report.training.held:
            await context.abort(grpc.StatusCode.NOT_FOUND, "this member does not hold that state")
        while file and (data := os.pread(file.fileno(), CHUNK_BYTES, offset)):
            yield StateChunk(data=data)
            offset += len(data)

    return rpc.FETCH_STATE.served_by(send)


async def fetch_states(state: State, token: str) -> NoReturn:
    """Fetches the state that the operator names, whenever this member lacks it. The operator bounds the wait."""

    def wanted() -> Resume | None:
        resume, slot = state.membership.settings.resume, state.slot
        is_ours = resume.relay == state.member or (resume.is_for_all and slot and slot.attempt and slot.is_held)
        return resume if is_ours and resume.state.position and resume.state != state.report.training.held else None

    while True:
        resume = await state.until(wanted)
        await race(_fetch(state, token, resume), state.until(lambda: wanted() != resume))  # noqa: B023


async def _fetch(state: State, token: str, resume: Resume) -> None:
    with contextlib.suppress(grpc.aio.AioRpcError):
        file = MemoryFile()
        async with tls.aio_channel(resume.donor_address, token, resume.donor) as channel:
            async for chunk in rpc.FETCH_STATE.on(channel)(
                resume.state, metadata=((PROOF, _proof(state, resume.donor)),)
            ):
                os.write(file.fileno(), chunk.data)
        log.info("fetched the state of step %d from %s", resume.state.step, resume.donor)
        state.hold(file, resume.state)
        return
    await asyncio.sleep(RETRY_SECONDS)


def _proof(state: State, donor: str) -> str:
    return hmac.digest(state.peer_key, f"state of {donor}".encode(), "sha256").hex()
