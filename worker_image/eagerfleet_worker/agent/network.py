"""The agent's gRPC server, its stream to the coordinator and its probes of peers."""

import logging
from collections.abc import Sequence

import grpc

from eagerfleet_proto import rpc
from eagerfleet_runtime.tasks import race
from eagerfleet_worker.agent.keeper import Keeper
from eagerfleet_worker.agent.peers import Peers
from eagerfleet_worker.agent.state import State
from eagerfleet_worker.agent.uplink import Uplink
from eagerfleet_worker.common.health import health_handler

log = logging.getLogger(__name__)


def is_ready(state: State) -> bool:
    """The pod's readiness. The PodDisruptionBudget relies on it, so a task that lacks a copy is not ready."""
    return state.report.settled_epoch >= state.report.epoch if state.task else state.report.is_warm


async def take_part(state: State, coordinator: str, token: str, host: str, listen: str) -> None:
    """Serves, attends and probes. Returns when this member is fenced."""
    health = health_handler({"ready": lambda: is_ready(state), "started": lambda: state.report.incarnation})
    handlers: Sequence[grpc.GenericRpcHandler] = [health, *Keeper(token).handlers()]
    server = grpc.aio.server(handlers=handlers, options=rpc.SERVER_OPTIONS)
    state.say(agent_address=rpc.join_address(host, server.add_insecure_port(listen)))
    await server.start()
    try:
        log.info("exiting: %s", await race(Uplink(state, coordinator, token).attend(), Peers(state).watch()))
    finally:
        await server.stop(0)
