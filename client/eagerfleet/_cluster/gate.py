"""Closes the port of a TensorFlow server in this process to all but the Cluster's tasks."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterable, Iterator

from eagerfleet_runtime import address_filter as bpf

REUSE_PORT = "TF_GRPC_REUSE_PORT"
# Sockets that share a port are numbered in the order in which they listen.
GATE, SERVER = 0, 1


class Gate:
    """Listens on a free port first, and shares it with the server. Strangers are steered here, and get no answer."""

    def __init__(self) -> None:
        is_dual = socket.has_dualstack_ipv6()
        self._socket = socket.socket(socket.AF_INET6 if is_dual else socket.AF_INET)
        if is_dual:
            self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        bpf.attach(self._socket, bpf.SO_ATTACH_FILTER, [(bpf.RETURN, 0, 0, bpf.DROP)])
        self._socket.bind(("", 0))
        # Only after the port is chosen, or it could be one that another of this user's servers shares.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._socket.listen()
        self.port: int = self._socket.getsockname()[1]
        self.admit(())

    def admit(self, hosts: Iterable[str]) -> None:
        """From now on, these addresses and this machine reach the server."""
        networks = [ipaddress.ip_network(each) for each in hosts]
        bpf.attach(self._socket, bpf.SO_ATTACH_REUSEPORT_CBPF, bpf.by_source(networks, SERVER, GATE))

    @contextlib.contextmanager
    def sharing(self) -> Iterator[None]:
        """A TensorFlow server that starts in the block can listen on the port too."""
        before = os.environ.get(REUSE_PORT)
        os.environ[REUSE_PORT] = "true"
        try:
            yield
        finally:
            del os.environ[REUSE_PORT]
            if before is not None:
                os.environ[REUSE_PORT] = before
