"""The channels between operator, coordinator, agents and clients.

A caller trusts only the authority in its token, and names the member that it means. So a token never goes to whoever
has that address now.
"""

import functools
import re
import ssl
from typing import Any

import grpc

from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens

# The name in the certificate of each coordinator. A member's always ends in a number.
COORDINATOR = "coordinator"


def channel(address: str, token: str, peer: str = COORDINATOR) -> grpc.Channel:
    """A blocking channel to `peer`, in the Cluster of that token."""
    return grpc.secure_channel(address, _trusting(tokens.authority_in(token)), _options(peer, {}))


def aio_channel(
    address: str, token: str, peer: str = COORDINATOR, options: dict[str, Any] | None = None
) -> grpc.aio.Channel:
    """The same for asyncio. `options` replace the usual ones."""
    return grpc.aio.secure_channel(address, _trusting(tokens.authority_in(token)), _options(peer, options or {}))


def presenting(identity: str) -> grpc.ServerCredentials:
    """For a server, from the identity that the Cluster's authority has issued."""
    # TLS reads the part that it needs of each, and skips the other.
    return grpc.ssl_server_credentials([(identity.encode(), identity.encode())])


def is_stranger(error: Any) -> bool:
    """Whether a call failed because the server is not of the token's Cluster."""
    # gRPC gives no code for it, and its wording varies by version.
    return bool(re.search("SSL_ERROR_SSL.*certificate", error.details() or "", re.IGNORECASE))


@functools.lru_cache(maxsize=1024)
def _trusting(authority: bytes) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(ssl.DER_cert_to_PEM_cert(authority).encode())


def _options(peer: str, own: dict[str, Any]) -> list[tuple[str, Any]]:
    return list((dict(rpc.CHANNEL_OPTIONS) | {"grpc.ssl_target_name_override": peer} | own).items())
