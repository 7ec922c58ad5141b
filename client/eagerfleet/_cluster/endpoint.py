"""Where a Cluster's coordinator is, and the token for it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

import grpc

from eagerfleet._errors import Error
from eagerfleet_proto.control import tokens
from eagerfleet_runtime import tls
from eagerfleet_runtime.timing import Backoff

OTHER_CLUSTER = "the token is of another Cluster"


@dataclass(frozen=True)
class Endpoint:
    """How to reach one Cluster: its coordinator's address, a token, and a route for addresses inside it."""

    address: str
    token: str = field(repr=False)
    # Turns an address inside the Cluster, `address` included, into one that this process can dial. Call it per dial.
    route: Callable[[str], str] = str
    close: Callable[[], None] = lambda: None
    # Raises Error if the route has failed for good, as when port-forwarding is forbidden. Call it before a redial.
    check: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        if not tokens.is_well_formed(self.token):
            self.close()
            raise Error(
                "the token is not one of this release's: it is incomplete, or its Cluster needs to be upgraded "
                "by suspending and resuming it"
            )

    def dial(self) -> grpc.Channel:
        """A new channel to the coordinator."""
        return tls.channel(self.route(self.address), self.token)


def redial_backoff() -> Backoff:
    """The pauses between two dials of the coordinator. They stay short, because recovery waits for the next dial."""
    return Backoff(0.05, 0.1)


def find_endpoint(
    name: str | None = None,
    *,
    address: str | None = None,
    token: str | None = None,
    namespace: str | None = None,
    kube_context: str | None = None,
) -> Endpoint:
    """Finds the Cluster `name` on Kubernetes, or else the one at `address`, or else the environment's."""
    if name is not None:
        if address or token:
            raise Error("give a Cluster's name, or an address and a token, not both")
        from eagerfleet._cluster.tunnel import Tunnel

        tunnel = Tunnel(name, namespace, kube_context)
        return Endpoint(tunnel.coordinator, tunnel.token, tunnel.ports.route, tunnel.ports.close, tunnel.ports.check)
    if namespace or kube_context:
        raise Error("a namespace or a Kubernetes context needs a Cluster's name")
    address = address or os.environ.get("EAGERFLEET_ADDRESS")
    token = token or os.environ.get("EAGERFLEET_TOKEN")
    if not address:
        raise Error("no Cluster: give its name, or set EAGERFLEET_ADDRESS and EAGERFLEET_TOKEN")
    if not token:
        raise Error(f"no token for {address}: set EAGERFLEET_TOKEN")
    return Endpoint(address, token.strip())
