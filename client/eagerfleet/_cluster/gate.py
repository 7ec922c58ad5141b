"""Closes the port of a TensorFlow server in this process to all but the Cluster's tasks."""

import contextlib
import os
import socket
from collections.abc import Iterator

from eagerfleet_runtime.address_filter import Gate

REUSE_PORT = "TF_GRPC_REUSE_PORT"


def open_gate() -> Gate:
    """A gate on a free port of every interface."""
    is_dual = socket.has_dualstack_ipv6()
    own = socket.socket(socket.AF_INET6 if is_dual else socket.AF_INET)
    if is_dual:
        own.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    own.bind(("", 0))
    return Gate(own)


@contextlib.contextmanager
def sharing_ports() -> Iterator[None]:
    """A TensorFlow server that starts in the block can listen on a gate's port."""
    before = os.environ.get(REUSE_PORT)
    os.environ[REUSE_PORT] = "true"
    try:
        yield
    finally:
        del os.environ[REUSE_PORT]
        if before is not None:
            os.environ[REUSE_PORT] = before
