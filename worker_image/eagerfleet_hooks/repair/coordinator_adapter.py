"""The private names of TensorFlow's ClusterCoordinator, whose workers here come and go with the membership."""

from __future__ import annotations

import functools
import threading
import types
import weakref
from collections.abc import Iterator
from typing import Any, Callable

from tensorflow.python.distribute.coordinator import cluster_coordinator, values
from tensorflow.python.framework import func_graph

from eagerfleet_hooks.repair.fleet import Fleet
from eagerfleet_hooks.repair.hosts import Host
from eagerfleet_hooks.repair.interception import Interceptor
from eagerfleet_hooks.repair.steps import Stepper
from eagerfleet_hooks.repair.tensorflow_adapter import own_executor
from eagerfleet_hooks.training.tensorflow_adapter import patch

# How often a worker without a task looks whether its coordinator has been stopped.
PARKED_SECONDS = 5.0


class PerWorker:
    """The values of a `PerWorkerValues`, such as an iterator: one for each worker, however many there are."""

    def __init__(self, cluster: Any, make_closure: Callable[[], Any]) -> None:
        self._cluster = cluster
        self._make_closure = make_closure
        self._values: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self._cluster.workers)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Any:
        return self._values.get(index) or self._values.setdefault(
            index, self._make_closure().build_output_remote_value()
        )


class Crew:
    """One coordinator's workers, and the resources that each has to build."""

    def __init__(self, cluster: Any, strategy: Any) -> None:
        self.resources: weakref.WeakValueDictionary[int, PerWorker] = weakref.WeakValueDictionary()
        self.latest = 0
        self.lock = threading.Lock()
        self._cluster = weakref.ref(cluster)
        self._strategy = weakref.ref(strategy)
        # Those beyond the job's size wait until it grows again.
        self._workers: list[Any] = []

    def add(self, resource: PerWorker) -> None:
        """Has every worker build it."""
        with self.lock:
            self.latest += 1
            self.resources[self.latest] = resource
        cluster: Any = self._cluster()
        for worker in cluster.workers:
            cluster.closure_queue.put(types.SimpleNamespace(), tag=worker.worker_index)

    def resize(self, size: int) -> None:
        """Changes the number of workers, also as the script sees it."""
        cluster, strategy = self._cluster(), self._strategy()
        if cluster and strategy:
            self._workers = self._workers or list(cluster.workers)
            for index in range(len(self._workers), size):
                self._workers.append(cluster_coordinator.Worker(index, f"/job:worker/replica:0/task:{index}", cluster))
            cluster.workers = self._workers[:size]
            cluster._num_workers = strategy._num_workers = strategy.extended._num_workers = size


class WorkerLoop:
    """Takes the place of the loop in each worker's thread, which goes by the text of errors."""

    def __init__(self, worker: Any, fleet: Fleet, interceptor: Interceptor) -> None:
        self._worker = worker
        self._queue, self._crew = worker._cluster.closure_queue, worker._cluster._eagerfleet_crew
        self._fleet = fleet
        self._interceptor = interceptor
        self._stepper = Stepper(fleet, interceptor, self._forget_resources)
        self._host: Host | None = None
        # The number of the last resource that has been built on that host.
        self._built = 0

    @own_executor()
    def run(self) -> None:
        """Returns when the coordinator is stopped."""
        index = self._worker.worker_index
        self._worker._maybe_delay()
        while self._queue._should_process_closures:
            host = self._fleet.usable_host(f"worker/{index}", PARKED_SECONDS)
            if host and host is not self._host:
                self._host, self._built = host, 0
            if host and self._build(host):
                closure = self._queue.get(tag=index)
                if closure and closure.tag is None:
                    self._process(host, closure)
                del closure

    def _forget_resources(self) -> None:
        self._built = 0

    def _build(self, host: Host) -> bool:
        if self._built == self._crew.latest:
            return True
        with self._crew.lock:
            latest, resources = self._crew.latest, sorted(self._crew.resources.items())
        for number, resource in (each for each in resources if each[0] > self._built):
            value = resource[self._worker.worker_index]
            build = functools.partial(value._closure.execute_on, self._worker)
            try:
                if not self._stepper.attempt(host, build, is_update=False):
                    return False
            except Exception as error:
                value._set_error(error)
            self._built = number
        self._built = latest
        return True

    def _process(self, host: Host, closure: Any) -> None:
        execute = functools.partial(self._execute, closure)
        try:
            is_done = self._built == self._crew.latest and self._stepper.attempt(host, execute, is_update=True)
        except Exception as error:
            if not self._worker._cluster._record_and_ignore_transient_timeouts(error):
                closure.maybe_call_with_output_remote_value(functools.partial(_set_error, error))
                self._queue.mark_failed(error)
                return
            is_done = False
        if is_done:
            self._queue.mark_finished()
        else:
            self._queue.put_back(closure)

    def _execute(self, closure: Any) -> None:
        """The script sees the results only once they are at the chief, where no loss can take them."""
        reference = closure._output_remote_value_ref
        draft = values.RemoteValueImpl(None, closure._output_type_spec)
        closure._output_remote_value_ref = weakref.ref(draft)
        try:
            closure.execute_on(self._worker)
        finally:
            closure._output_remote_value_ref = reference
        if result := reference():
            results = draft.get()
            self._interceptor.remember_counters(results)
            result._fetched_tensors, result._has_fetched_to_local = results, True
            result._set_values(results)


def _set_error(error: Exception, result: Any) -> None:
    result._set_error(error)


def take_over(fleet: Fleet, interceptor: Interceptor, on_worker_index: Callable[[], None]) -> Callable[[int], None]:
    """Patches every coordinator that is made from now on. Returns the function that resizes them."""
    crews: weakref.WeakSet[Crew] = weakref.WeakSet()

    def starting(initialise: Any, cluster: Any, strategy: Any) -> None:
        crew = cluster._eagerfleet_crew = Crew(cluster, strategy)
        initialise(cluster, strategy)
        with fleet.changed:
            crews.add(crew)
            fleet.changed.notify_all()

    def creating(kind: Any, _: Any, coordinator: Any, function: Any, args: Any = None, kwargs: Any = None) -> Any:
        cluster = coordinator._cluster
        resource = PerWorker(cluster, lambda: kind(function, cluster.resource_cancellation_mgr, args, kwargs))
        cluster._eagerfleet_crew.add(resource)
        return values.PerWorkerValues(resource)

    def wrapping(initialise: Any, wrapper: Any, given: Any) -> None:
        initialise(wrapper, given)
        if isinstance(given, PerWorker):
            wrapper._values = given

    def capturing(capture: Any, graph: Any, closure: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(closure, "__name__", "") == "call_time_worker_index":
            on_worker_index()
        return capture(graph, closure, *args, **kwargs)

    def resize(size: int) -> None:
        for crew in crews:
            # Worker 0's values stand for all when a function is traced.
            crew.resize(max(size, 1))

    module = cluster_coordinator
    patch(module.Cluster, "__init__", starting)
    patch(module.Worker, "_process_queue", lambda _, worker: WorkerLoop(worker, fleet, interceptor).run())
    for name, kind in (("resources", module.ResourceClosure), ("variables", module.PerWorkerVariableClosure)):
        patch(module.ClusterCoordinator, f"_create_per_worker_{name}", functools.partial(creating, kind))
    patch(values.PerWorkerValues, "__init__", wrapping)
    patch(func_graph.FuncGraph, "capture_call_time_value", capturing)
    return resize
