"""The agent's gRPC server, its stream to the coordinator and its probes of peers."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import grpc

from eagerfleet_proto import rpc
from eagerfleet_runtime import tls
from eagerfleet_runtime.tasks import race
from eagerfleet_worker.agent.peers import Peers
from eagerfleet_worker.agent.service import ReadStacks, Service
from eagerfleet_worker.agent.state import State
from eagerfleet_worker.agent.state_keeper import fetch_states, state_handler
from eagerfleet_worker.agent.uplink import Uplink
from eagerfleet_worker.common.health import health_handler

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Access:
    """What makes an agent a member: where its coordinator is, its token, and its server's key and certificate."""

    coordinator: str
    token: str
    identity: str


def is_ready(state: State) -> bool:
    """The pod's readiness. The PodDisruptionBudget relies on it, so a task that lacks a copy is not ready."""
    return state.report.settled_epoch >= state.report.epoch if state.task else state.report.is_warm


async def take_part(
    state: State, access: Access, host: str, listen: str, health_port: int = 0, read_stacks: ReadStacks | None = None
) -> None:
    """Serves, attends and probes. Returns when this member is fenced."""
    token, report = access.token, state.report
    health = health_handler(
        {"ready": lambda: is_ready(state), "started": lambda: report.incarnation, "member": lambda: not report.pauses}
    )
    handlers: Sequence[grpc.GenericRpcHandler] = [health, state_handler(state), *Service(token, read_stacks).handlers()]
    server = grpc.aio.server(handlers=handlers, options=rpc.SERVER_OPTIONS)
    state.say(agent_address=rpc.join_address(host, server.add_secure_port(listen, tls.presenting(access.identity))))
    if health_port:
        server.add_insecure_port(f"[::]:{health_port}")
    await server.start()
    try:
        uplink = Uplink(state, access.coordinator, token)
        log.info("exiting: %s", await race(uplink.attend(), Peers(state, token).watch(), fetch_states(state, token)))
    finally:
        await server.stop(0)
