"""The state that all contexts of a task share."""

import threading

from eagerfleet_proto.control.membership import Task
from eagerfleet_worker.numpy_engine.agent_link import EngineConfig, Seat
from eagerfleet_worker.numpy_engine.concurrency import threads
from eagerfleet_worker.numpy_engine.eager.metrics import Metrics
from eagerfleet_worker.numpy_engine.eager.provided_ops import ProvidedOp
from eagerfleet_worker.numpy_engine.eager.rendezvous import Rendezvous
from eagerfleet_worker.numpy_engine.kernels import KernelTable, Resources, denormals
from eagerfleet_worker.numpy_engine.transport.client import Client


class Host:
    """The task as its contexts see it: its place in the Cluster, its ops, and its connections to other tasks."""

    def __init__(self, config: EngineConfig) -> None:
        # Before any thread is started.
        denormals.flush_to_zero()
        self.config = config
        self.seat: Seat | None = None
        self.kernels = KernelTable(config.kernel_modules)
        self.provided: dict[str, ProvidedOp] = {}
        # The variables and tables of all contexts that are not isolated.
        self.resources = Resources()
        self.rendezvous = Rendezvous()
        self.metrics = Metrics()
        self.client = Client()
        self._has_task = threading.Event()

    def take_seat(self, seat: Seat) -> None:
        """Records a new membership, and this member's task in it."""
        self.seat = seat
        if seat.task:
            self._has_task.set()

    def wait_for_task(self, timeout: float) -> Task | None:
        """This member's task, or None if it is still a spare after `timeout` seconds."""
        if not self._has_task.is_set():
            threads.step_aside()
            self._has_task.wait(timeout)
        return self.seat.task if self.seat else None
