"""What an agent does for the control plane: it keeps a copy of the coordinator's table, knocks, and reads stacks."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.coordination_rpc import CLAIM, KEEP
from eagerfleet_proto.control.table_copy import TableCopy
from eagerfleet_proto.stubs.control_pb2 import KnockAnswer, KnockRequest, Request, Stacks
from eagerfleet_proto.stubs.coordination_pb2 import ClaimRequest, Kept, TableUpdate
from eagerfleet_runtime.knock import knock

# Takes the seconds for which to sample.
ReadStacks = Callable[[float], Awaitable[Stacks]]


class Service:
    """Serves callers that show this member's own proof, which only the coordinator and the operator can make."""

    def __init__(self, token: str, read_stacks: ReadStacks | None = None) -> None:
        self._read_stacks = read_stacks
        self._proof = tokens.proof_in(token)
        self._copy = TableCopy()

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        """The gRPC handlers to add to the agent's server."""
        return [
            CLAIM.served_by(self._claim),
            KEEP.served_by(self._keep),
            rpc.KNOCK.served_by(self._knock),
            rpc.READ_STACKS.served_by(self._stacks),
        ]

    async def _stacks(self, request: Request.Stacks, context: grpc.aio.ServicerContext[Any, Any]) -> Stacks:
        await self._admit(context)
        if not self._read_stacks:
            return Stacks(trouble="it runs its image's entrypoint, which its agent cannot see")
        return await self._read_stacks(request.seconds)

    async def _claim(self, request: ClaimRequest, context: grpc.aio.ServicerContext[Any, Any]) -> Kept:
        await self._admit(context)
        return self._copy.claim(request)

    async def _keep(self, update: TableUpdate, context: grpc.aio.ServicerContext[Any, Any]) -> Kept:
        await self._admit(context)
        return self._copy.keep(update)

    async def _knock(self, request: KnockRequest, context: grpc.aio.ServicerContext[Any, Any]) -> KnockAnswer:
        await self._admit(context)
        return KnockAnswer(is_answered=await knock(request.addresses, request.seconds))

    async def _admit(self, context: grpc.aio.ServicerContext[Any, Any]) -> None:
        if not hmac.compare_digest(tokens.proof_sent(context.invocation_metadata()).encode(), self._proof.encode()):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "only the control plane may call an agent")
