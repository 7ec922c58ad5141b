"""Typed gRPC methods, addressed by path, and the options that all control channels share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from google.protobuf.message import Message

from eagerfleet_proto.stubs import control_pb2 as pb

if TYPE_CHECKING:
    import grpc

Sent = TypeVar("Sent", bound=Message)
Received = TypeVar("Received", bound=Message)

MAX_CONTROL_MESSAGE_BYTES = 24 << 20
CONNECT_TIMEOUT = "grpc.min_reconnect_backoff_ms"
CHANNEL_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_CONTROL_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
    # A new channel must be a new connection: the old one may lead to a lost node.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    # Despite its name, the time allowed for connecting, which from a laptop includes setting up a port-forward.
    (CONNECT_TIMEOUT, 4000),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
SERVER_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_CONTROL_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),
]


@dataclass(frozen=True)
class Method(Generic[Sent, Received]):
    """One RPC: its path, its message types and whether they stream."""

    path: str
    request: type[Sent]
    response: type[Received]
    shape: Literal["unary_unary", "unary_stream", "stream_stream"] = "unary_unary"

    def on(self, channel: grpc.Channel | grpc.aio.Channel) -> Any:
        """The callable for this method, blocking or not as the channel is."""
        return getattr(channel, self.shape)(
            self.path, request_serializer=self.request.SerializeToString, response_deserializer=self.response.FromString
        )

    def served_by(self, behaviour: Callable[..., Any]) -> grpc.GenericRpcHandler:
        """A handler for a gRPC server, which answers this method with `behaviour`."""
        # Only here: the numpy engine has a transport of its own, and starts quicker without gRPC's.
        import grpc

        _, service, name = self.path.split("/")
        handler = getattr(grpc, f"{self.shape}_rpc_method_handler")(
            behaviour, request_deserializer=self.request.FromString, response_serializer=self.response.SerializeToString
        )
        return grpc.method_handlers_generic_handler(service, {name: handler})


ATTEND = Method("/eagerfleet.v1.Coordinator/Attend", pb.AgentReport, pb.Notice, "stream_stream")
FOLLOW = Method("/eagerfleet.v1.Coordinator/Follow", pb.FollowRequest, pb.Notice, "unary_stream")
STEER = Method("/eagerfleet.v1.Coordinator/Steer", pb.ToCoordinator, pb.ToOperator, "stream_stream")
ASK = Method("/eagerfleet.v1.Coordinator/Ask", pb.Request, pb.Answer)
KNOCK = Method("/eagerfleet.v1.Agent/Knock", pb.KnockRequest, pb.KnockAnswer)
READ_STACKS = Method("/eagerfleet.v1.Agent/ReadStacks", pb.Request.Stacks, pb.Stacks)
FETCH_STATE = Method("/eagerfleet.v1.Agent/FetchState", pb.HeldState, pb.StateChunk, "unary_stream")


def join_address(host: str, port: int) -> str:
    """HOST:PORT, with brackets around an IPv6 address."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str) -> tuple[str, int]:
    """The inverse of `join_address`."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
