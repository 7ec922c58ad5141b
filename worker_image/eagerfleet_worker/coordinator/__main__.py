"""The coordinator's process. On Kubernetes it needs only EAGERFLEET_KEY; locally, EAGERFLEET_LISTEN too."""

import asyncio
import os
import signal
from functools import partial

from eagerfleet_proto.control import ports
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_runtime import logs
from eagerfleet_runtime.processes import raise_file_limit
from eagerfleet_runtime.tasks import race
from eagerfleet_worker.common.lifeline import owner_gone
from eagerfleet_worker.coordinator.server import serving
from eagerfleet_worker.coordinator.service import Coordinator

UNWIND_SECONDS = 1.0
CONTACTS = {
    "heard": pb.CONTACT_HEARD,
    "awaited": pb.CONTACT_AWAITED,
    "quiet": pb.CONTACT_QUIET,
    "silent": pb.CONTACT_SILENT,
}


def serve_metrics(coordinator: Coordinator) -> None:
    """Serves the epoch and the counts of clients and members to Prometheus."""
    from prometheus_client import Gauge, start_http_server

    prefix = "eagerfleet_coordinator"
    Gauge(f"{prefix}_epoch", "The epoch being relayed.").set_function(lambda: coordinator.feed.membership.epoch)
    Gauge(f"{prefix}_clients", "Clients that follow membership.").set_function(lambda: coordinator.followers)
    members = Gauge(f"{prefix}_members", "Members, by how well they are heard.", ["contact"])
    for name, contact in CONTACTS.items():
        members.labels(name).set_function(partial(coordinator.presence.count, contact))
    start_http_server(ports.METRICS, "::" if ":" in os.environ["EAGERFLEET_HOST"] else "0.0.0.0")


async def main() -> None:
    """Serves until SIGTERM, or locally until `eagerfleet run` is gone."""
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    local_address = os.environ.get("EAGERFLEET_LISTEN")
    async with serving(os.environ["EAGERFLEET_KEY"], local_address or f"[::]:{ports.COORDINATOR}") as coordinator:
        if local_address:
            await race(stopped.wait(), coordinator.keep_time(), owner_gone())
        else:
            serve_metrics(coordinator)
            await race(stopped.wait(), coordinator.keep_time())
    # gRPC prints a traceback for each call that is still unwinding when the loop closes.
    if unwinding := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(unwinding, timeout=UNWIND_SECONDS)


if __name__ == "__main__":
    logs.configure()
    raise_file_limit()
    asyncio.run(main())
