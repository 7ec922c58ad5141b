"""Who may reach the tasks' engines without holding a slot. Engines take no token, so this goes by address."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from eagerfleet_proto import rpc
from eagerfleet_proto.stubs.control_pb2 import Neighbourhood, Surroundings
from eagerfleet_runtime.timing import Deadline

# Long enough to fetch a ServerDef and start stock TensorFlow with it. Not longer, since addresses are reused.
LINGER_SECONDS = 120.0
MAX_LINGERING = 1024


def host_of(peer: str) -> str:
    """The IP address in gRPC's name for a caller, such as `ipv4:10.0.0.1:4000`."""
    return rpc.split_address(unquote(peer).partition(":")[2])[0]


class Callers:
    """The addresses from which the client token is shown, or lately was, and what the operator adds."""

    def __init__(self) -> None:
        self.surroundings = Surroundings()
        self.operator_host = ""
        self._present: Counter[str] = Counter()
        # Oldest first.
        self._lingering: dict[str, Deadline] = {}

    def greet(self, host: str) -> None:
        """Admits the address for a while."""
        self._lingering.pop(host, None)
        self._lingering[host] = Deadline(LINGER_SECONDS)
        if len(self._lingering) > MAX_LINGERING:
            del self._lingering[next(iter(self._lingering))]

    @contextmanager
    def present(self, host: str) -> Iterator[None]:
        """Admits the address for the length of the block, and for a while after."""
        self._present[host] += 1
        try:
            yield
        finally:
            self._present -= Counter([host])
            self.greet(host)

    def neighbourhood(self, standbys: Iterable[str]) -> Neighbourhood:
        """What agents are told now. Standbys' addresses are in it, so that all admit a task before it starts."""
        self._lingering = {host: until for host, until in self._lingering.items() if not until.has_passed}
        known = self.surroundings
        return Neighbourhood(
            callers=sorted({*standbys, *self._present, *self._lingering, *known.client_networks}),
            coordinator_node=known.coordinator_node,
            operator_node=known.operator_node,
            operator_host=self.operator_host,
        )
