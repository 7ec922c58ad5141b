"""Where a Cluster's coordinator is, and the token for it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from eagerfleet._errors import Error
from eagerfleet_runtime.timing import Backoff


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
    if not (token := token.strip()).isascii() or not token.isprintable():
        raise Error("the token is not one of eagerfleet's: it has characters other than printable ASCII")
    return Endpoint(address, token)
