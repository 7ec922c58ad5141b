"""Who may connect to the engine. Stock TensorFlow cannot send a token, so this goes by user or by address."""

import ipaddress
import socket
from collections.abc import Sequence

from eagerfleet_proto.control.membership import Membership
from eagerfleet_runtime.peer_uid import is_own_user


class Admission:
    """Locally, admits this user. In a pod, admits the pod itself, the holders of slots and the agent's callers."""

    def __init__(self, host: str) -> None:
        self.membership = Membership()
        self._is_local = ipaddress.ip_address(host).is_loopback
        self._networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []

    def admit(self, callers: Sequence[str]) -> None:
        """Replaces the addresses and networks that may connect."""
        self._networks = [ipaddress.ip_network(each, strict=False) for each in callers]

    def judge(self, connection: socket.socket) -> bool | None:
        """Whether to serve a connection. None means not yet: the news of its caller may be on the way."""
        if self._is_local:
            return is_own_user(connection)
        try:
            peer, own = (
                each[0].removeprefix("::ffff:") for each in (connection.getpeername(), connection.getsockname())
            )
        except OSError:
            return False
        address = ipaddress.ip_address(peer)
        is_known = peer == own or address.is_loopback or peer in self.membership.hosts
        return is_known or any(address in each for each in self._networks) or None
