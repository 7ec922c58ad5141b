"""An agent's copy of the coordinator's table, from which the next coordinator starts."""

import hmac
from typing import Any

import grpc

from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.coordination_rpc import CLAIM, KEEP
from eagerfleet_proto.stubs.coordination_pb2 import ClaimRequest, Kept, TableUpdate
from eagerfleet_worker.common.key_table import Table


class Keeper:
    """Holds a copy of the key table for the coordinator, and refuses a coordinator that has been replaced.

    Each coordinator claims a higher term than the last, as a leader does in Raft.
    """

    def __init__(self, token: str) -> None:
        self._proof = tokens.proof_in(token)
        self._promised = 0
        self._term = 0
        self._table = Table()

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        """The gRPC handlers to add to the agent's server."""
        return [CLAIM.served_by(self._claim), KEEP.served_by(self._keep)]

    async def _claim(self, request: ClaimRequest, context: grpc.aio.ServicerContext[Any, Any]) -> Kept:
        await self._admit(context)
        self._promised = max(self._promised, request.term)
        kept = self._summary()
        kept.table.entries.extend(self._table.entries())
        return kept

    async def _keep(self, update: TableUpdate, context: grpc.aio.ServicerContext[Any, Any]) -> Kept:
        """The answer shows whether the update was taken. A late one, or one from an earlier term, is not."""
        await self._admit(context)
        held = (self._term, self._table.version)
        if update.term >= self._promised and (update.term, update.version) > held:
            self._promised = update.term
            if update.is_whole:
                self._term, self._table = update.term, Table(update.entries, update.version)
            elif (update.term, update.base_version) == held:
                self._table.apply(update.entries)
                self._table.version = update.version
        return self._summary()

    def _summary(self) -> Kept:
        return Kept(promised=self._promised, table=TableUpdate(term=self._term, version=self._table.version))

    async def _admit(self, context: grpc.aio.ServicerContext[Any, Any]) -> None:
        if not hmac.compare_digest(tokens.proof_sent(context.invocation_metadata()).encode(), self._proof.encode()):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "only the coordinator may call a keeper")
