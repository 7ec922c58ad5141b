"""Our transport's server, in the test's own process."""

from eagerfleet_runtime.reservation import Reservation
from eagerfleet_worker.numpy_engine.transport.server import Server


def serving(method, handler):
    """The address of a new server with that one method."""
    server = Server(lambda *_: None)
    server.add(method, handler)
    with Reservation("127.0.0.1") as reservation:
        server.listen("127.0.0.1", reservation.port, lambda _: True)
        return f"127.0.0.1:{reservation.port}"
