"""One Cluster's tokens and certificates, for tests that stand in for a part of it."""

from eagerfleet_proto.control import tokens
from eagerfleet_runtime import tls
from eagerfleet_runtime.authority import Authority

KEY = "the Cluster's key"
AUTHORITY = Authority(KEY)
CLIENT_TOKEN = AUTHORITY.token(tokens.CLIENT)


def listen(server, name=tls.COORDINATOR):
    """Has a gRPC server listen on a free port as `name`, and returns the address."""
    return f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', tls.presenting(AUTHORITY.identity(name)))}"
