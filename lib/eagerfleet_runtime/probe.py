"""Asks whether an agent or a coordinator is there."""

import enum

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from eagerfleet_proto import rpc
from eagerfleet_runtime import tls
from eagerfleet_runtime.knock import is_open

CHECK = rpc.Method("/grpc.health.v1.Health/Check", HealthCheckRequest, HealthCheckResponse)


class Reach(enum.Enum):
    """What a probe found."""

    ANSWERS = enum.auto()
    SILENT = enum.auto()
    # The host is there and nothing listens: the process is dead.
    REFUSES = enum.auto()


async def answers(channel: grpc.aio.Channel, timeout: float) -> bool:
    """Whether the health check on an open channel is answered in time."""
    try:
        await CHECK.on(channel)(HealthCheckRequest(), timeout=timeout)
    except grpc.aio.AioRpcError:
        return False
    return True


async def probe(address: str, token: str, peer: str, timeout: float) -> Reach:
    """Connects afresh to `peer`, in the Cluster of that token, and makes one health check."""
    # gRPC does not tell a refusal from other failures, so connect by hand first.
    if not (is_accepted := await is_open(address, timeout)):
        return Reach.SILENT if is_accepted is None else Reach.REFUSES
    async with tls.aio_channel(address, token, peer) as channel:
        return Reach.ANSWERS if await answers(channel, timeout) else Reach.SILENT
