"""The parts of the engine, and the hooks by which copies and collectives extend it."""

import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from eagerfleet_proto.rpc import Method, Received, Sent
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.tensorflow.tensors import Value
from eagerfleet_worker.numpy_engine.admission import Admission
from eagerfleet_worker.numpy_engine.agent_link import EngineConfig, Seat
from eagerfleet_worker.numpy_engine.concurrency import threads
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.eager.contexts import Contexts
from eagerfleet_worker.numpy_engine.eager.host import Host
from eagerfleet_worker.numpy_engine.eager.provided_ops import OpCall, ProvidedOp
from eagerfleet_worker.numpy_engine.eager.service import Service
from eagerfleet_worker.numpy_engine.transport.server import Server

COLLECTION_SECONDS = 0.5


class Engine:
    """The eager server of one task. Install its extensions before `start`."""

    def __init__(self, config: EngineConfig, report_settled: Callable[[int], None]) -> None:
        self.host = Host(config)
        self.admission = Admission(config.host)
        self._contexts = Contexts(self.host)
        self._server = Server(self.host.metrics.observe)
        self._seat_callbacks: list[Callable[[Seat], object]] = []
        self._report_settled = report_settled
        self._settles_at_once = True
        Service(self.host, self._contexts, self._server)

    def start(self) -> None:
        """Listens on the configured port, and serves in background threads."""
        self._server.listen(self.host.config.host, self.host.config.port, self.admission.judge)
        threads.keep_running("closing idle contexts", self._collect_idle_contexts)

    def take_seat(self, seat: Seat) -> None:
        """Takes a new membership: hangs up on the tasks that have left, and tells the extensions."""
        older, self.admission.membership = self.host.seat, seat.membership
        self.host.take_seat(seat)
        for address in _held_addresses(older) - _held_addresses(seat):
            self.host.client.disconnect(address, "The task has left the Cluster")
        for callback in self._seat_callbacks:
            callback(seat)
        if self._settles_at_once:
            self._report_settled(seat.membership.epoch)

    def render_metrics(self) -> str:
        """The engine's metrics in Prometheus's text format, for the agent to serve."""
        contexts = self._contexts.all()
        gauges = {
            "contexts": ("Open contexts", len(contexts)),
            "handles": ("Tensors kept for clients", sum(len(context.handles) for context in contexts)),
            "functions": ("Registered functions", sum(len(context.functions) for context in contexts)),
            "steps": ("Contexts and runs of functions that can send tensors", len(self.host.rendezvous)),
            "shared_resources": ("Variables and other resources shared by name", len(self.host.resources.named)),
            "connections": ("Connections from clients and peers", len(self._server.connections)),
        }
        return self.host.metrics.render(gauges)

    def _collect_idle_contexts(self) -> NoReturn:
        while True:
            time.sleep(COLLECTION_SECONDS)
            self._contexts.collect_idle()

    # Hooks

    def on_seat(self, callback: Callable[[Seat], object]) -> None:
        """Has `callback` called with each new membership. It must not block."""
        self._seat_callbacks.append(callback)

    def take_over_settling(self) -> Callable[[int], None]:
        """Stops reporting each epoch as settled at once, and returns the function by which the caller does so."""
        self._settles_at_once = False
        return self._report_settled

    def serve(self, method: Method[Sent, Received], handler: Callable[[Sent], Received]) -> None:
        """Answers a unary method on the engine's port. `handler` may block, and refuses by raising StatusError."""

        def answer(request: Sent, _: Scope) -> Received:
            threads.step_aside()
            return handler(request)

        self._server.add(method, answer)

    def call(self, address: str, method: Method[Sent, Received], request: Sent, timeout: float) -> Received:
        """Calls a peer. Raises StatusError, and does so at once when the peer leaves the Cluster."""
        promise = self.host.client.call(address, method, request)
        try:
            return Scope().wait(promise, timeout)
        finally:
            promise.fail(StatusError(Code.CANCELLED, "The caller gave up"))

    def provide(self, op: str, run: Callable[[OpCall], Sequence[Value]], outputs: Sequence[str] = ("data",)) -> None:
        """Adds an op that may wait for peers. Other work goes on meanwhile."""

        def run_aside(call: OpCall) -> Sequence[Value]:
            threads.step_aside()
            return run(call)

        self.host.provided[op] = ProvidedOp(run_aside, outputs)


def _held_addresses(seat: Seat | None) -> set[str]:
    slots = seat.membership.slots.values() if seat else ()
    holders = {slot.address for slot in slots if slot.member}
    return holders | {slot.successor_address for slot in slots if slot.successor_incarnation}
