"""Puts the coordinator's services on one port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from eagerfleet_proto import rpc
from eagerfleet_runtime import tls
from eagerfleet_runtime.authority import Authority
from eagerfleet_runtime.tasks import background
from eagerfleet_worker.common.health import health_handler
from eagerfleet_worker.coordinator.coordination.operator_line import OperatorLine
from eagerfleet_worker.coordinator.coordination.service import Coordination
from eagerfleet_worker.coordinator.service import Coordinator

# After a change of coordinator, every agent calls in the same moment.
BACKLOG_OPTIONS = [("grpc.server.max_pending_requests", 16384), ("grpc.server.max_pending_requests_hard_limit", 32768)]


@asynccontextmanager
async def serving(key: str, address: str) -> AsyncIterator[Coordinator]:
    """Serves at `address` for the length of the block. An error in background work is raised from it."""
    async with background() as tasks:
        line = OperatorLine()
        coordination = Coordination(key, line, tasks)
        coordinator = Coordinator(key, line, coordination.on_membership)
        handlers = [*coordinator.handlers(), *coordination.handlers(), health_handler({})]
        server = grpc.aio.server(handlers=handlers, options=rpc.SERVER_OPTIONS + BACKLOG_OPTIONS)
        server.add_secure_port(address, tls.presenting(Authority(key).identity(tls.COORDINATOR)))
        await server.start()
        try:
            yield coordinator
        finally:
            await server.stop(0)
            await coordination.close()
