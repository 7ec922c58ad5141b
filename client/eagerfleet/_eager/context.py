"""The context, through which a program uses a cluster."""

from __future__ import annotations

import atexit
import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from google.protobuf.message import DecodeError

from eagerfleet._cluster.endpoint import find_endpoint
from eagerfleet._cluster.follower import Follower
from eagerfleet._eager.copied import CopiedVariable
from eagerfleet._eager.devices import CustomDevice
from eagerfleet._eager.dispatch import Dispatcher, device_name
from eagerfleet._eager.fleet import Fleet, Health, membership_of
from eagerfleet._eager.function import Function
from eagerfleet._eager.link import Terms
from eagerfleet._eager.parallel import ParallelDevice
from eagerfleet._eager.tape import GradientTape
from eagerfleet._eager.tensor import LOCAL, Tensor, as_dtype
from eagerfleet._eager.trace import RunMetadata
from eagerfleet._eager.variable import TaskVariable, Variable
from eagerfleet._errors import DeadlineExceededError, Error, OpError
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs.tf_server_pb2 import ConfigProto, ServerDef
from eagerfleet_proto.tensorflow import serverdef
from eagerfleet_proto.tensorflow.names import DeviceName
from eagerfleet_runtime.threads import spawn
from eagerfleet_runtime.timing import Deadline

TIMEOUT = 60.0
OP_TIMEOUT = 3600.0
KEEP_ALIVE = 600
HEALTH_TIMEOUT = 5.0
RETRIES = 3
# The task that stands for this process in a ServerDef made here. It has no address: nobody dials it.
CLIENT = Task("eagerfleet_client", 0)


def connect(
    name: str | None = None,
    *,
    address: str | None = None,
    token: str | None = None,
    namespace: str | None = None,
    kube_context: str | None = None,
    timeout: float = TIMEOUT,
    op_timeout: float = OP_TIMEOUT,
    keep_alive: int = KEEP_ALIVE,
    isolate: bool = False,
) -> Context:
    """Opens a context on the Cluster `name` on Kubernetes, or the one at `address`, or the environment's.

    The context follows the Cluster as tasks are replaced or scaled. `timeout` bounds each wait for the coordinator or
    for a task, and `op_timeout` each op, in seconds.
    """
    context = Context(timeout=timeout, op_timeout=op_timeout)
    try:
        endpoint = find_endpoint(name, address=address, token=token, namespace=namespace, kube_context=kube_context)
        context._owned.callback(endpoint.close)
        terms = context._terms(keep_alive, ConfigProto(isolate_session_state=isolate))
        fleet = Fleet(replace(terms, route=endpoint.route, is_followed=True))
        context._switch_to(fleet)
        follower = Follower(endpoint, fleet.adopt, fleet.fail)
        context._owned.callback(follower.close)
        follower.first(timeout)
    except BaseException:
        context.close()
        raise
    return context


class _Owned(ExitStack):
    """What a context closes. A forked child that exits must leave all that to its parent."""

    def __init__(self) -> None:
        super().__init__()
        self._pid = os.getpid()

    def close(self) -> None:
        if os.getpid() == self._pid:
            super().close()


class Context:
    """A client's session on a set of tasks: it makes tensors and variables there, and runs ops on them.

    `connect` makes one that follows a Cluster. One made directly uses the tasks that `set_server_def` names.
    """

    def __init__(self, *, timeout: float = TIMEOUT, op_timeout: float = OP_TIMEOUT) -> None:
        terms = Terms(_seconds("timeout", timeout), _seconds("op_timeout", op_timeout), KEEP_ALIVE, ConfigProto())
        self._dispatcher = Dispatcher(Fleet(terms))
        self._owned = _Owned()
        self._owned.callback(self._dispatcher.lanes.close)
        self._owned.callback(self._fleet.close)
        # Tensors keep the dispatcher, so a context that was never closed works for as long as they do.
        weakref.finalize(self._dispatcher, _close_in_background, self._owned).atexit = False
        atexit.register(self._owned.close)
        self._owned.callback(atexit.unregister, self._owned.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees what the context holds on its tasks. Variables that are shared by name stay."""
        self._owned.close()

    # The cluster

    @property
    def id(self) -> int:
        """The number by which the tasks know this context. Only `set_server_def` changes it."""
        return self._fleet.terms.context_id

    @property
    def epoch(self) -> int:
        """The version of the membership that this context has. It rises with each change of the tasks."""
        return self._fleet.membership.epoch

    @property
    def server_def(self) -> ServerDef:
        """The tasks that serve ops, at the addresses that they have now."""
        return serverdef.server_def(self._fleet.addresses, CLIENT)

    def wait_for_epoch(self, epoch: int, timeout: float | None = None) -> int:
        """Waits for that epoch or a later one, and returns the one reached."""
        timeout = self._fleet.terms.timeout if timeout is None else timeout
        if not self._fleet.wait(lambda membership: membership.epoch >= epoch, Deadline(timeout)):
            raise DeadlineExceededError(f"the epoch is still {self.epoch}, not {epoch}, after {timeout:g} s")
        return self.epoch

    def tasks(self, job: str | None = None) -> list[str]:
        """The full names of the present tasks."""
        return [task.tf_name for task in sorted(self._fleet.membership.slots) if job in (None, task.job)]

    def check_alive(self, task: str, timeout: float = HEALTH_TIMEOUT) -> bool:
        """Whether the task answers. Raises for one that is not in the cluster."""
        return self.check_health(task, timeout) in (Health.HEALTHY, Health.RESTARTED)

    def check_health(self, task: str, timeout: float = HEALTH_TIMEOUT) -> Health:
        """Probes a task, and tells whether it is healthy, down, silent or has restarted."""
        if (owner := device_name(task).owner) is None:
            raise OpError(Code.INVALID_ARGUMENT, f"{task!r} is not the name of a task, such as /job:worker/task:0")
        return self._fleet.health(owner, _seconds("timeout", timeout))

    def set_server_def(
        self,
        server_def: Any,
        *,
        init_timeout: float | None = None,
        retries: int = RETRIES,
        keep_alive: int = KEEP_ALIVE,
        clear_existing_contexts: bool = False,
        isolate: bool | None = None,
        local_only: bool = False,
    ) -> None:
        """Starts afresh, on the tasks of a ServerDef (a message or its bytes) or of a dict of addresses by job.

        If a task does not join, nothing has changed. With `local_only` no task is called until an op needs it.
        """
        addresses, config = self._read_server_def(server_def)
        if local_only and clear_existing_contexts:
            raise Error("local_only calls no task, so it cannot clear their contexts")
        if isolate is not None:
            config.isolate_session_state = isolate
        fleet = Fleet(self._terms(keep_alive, config))
        try:
            if local_only:
                fleet.adopt(membership_of(addresses, epoch=1))
            else:
                fleet.impose(
                    addresses, self._init_deadline(init_timeout), retries, clears_others=clear_existing_contexts
                )
        except BaseException:
            fleet.close()
            raise
        self._switch_to(fleet)

    def update_server_def(self, server_def: Any, *, init_timeout: float | None = None, retries: int = RETRIES) -> None:
        """Adds, removes and replaces tasks. What the others hold stays valid."""
        self._fleet.impose(self._read_server_def(server_def)[0], self._init_deadline(init_timeout), retries)

    # Ops

    def device(self, name: str | None) -> AbstractContextManager[None]:
        """Places this thread's ops. What a name leaves open is taken from the enclosing block; None clears that."""
        scope = self._dispatcher.scope
        outer = LOCAL if name is None or scope.device in self._dispatcher.custom_devices else scope.device
        return scope.changed(device=device_name(name).within(outer))

    def constant(self, value: Any, dtype: Any = None, *, device: str | None = None) -> Tensor:
        """Puts a value on `device`, or on that of the scope. With neither, it stays here until an op needs it."""
        tensor = self._dispatcher.tensor(value, None if dtype is None else as_dtype(dtype))
        with self._placed(device):
            return tensor if self._dispatcher.scope.device == LOCAL else self._dispatcher.apply("Identity", tensor)

    def from_dlpack(self, array: Any) -> Tensor:
        """A local tensor on the memory of another library's array, which must not change while it is in use."""
        shared = np.from_dlpack(array)
        return Tensor(self._dispatcher, as_dtype(shared.dtype), LOCAL, shared)

    def variable(
        self, initial: Any, dtype: Any = None, *, name: str | None = None, device: str | None = None, copies: int = 1
    ) -> Variable:
        """A new variable, or the one that has this name on the device already, which keeps its value."""
        if self._dispatcher.scope.trace is not None:
            raise Error("a variable cannot be made inside a traced function: make it first, and use it there")
        if type(copies) is not int or copies < 1:
            raise OpError(Code.INVALID_ARGUMENT, f"copies is a number from 1 up, not {copies!r}")
        value = self._dispatcher.tensor(initial, None if dtype is None else as_dtype(dtype))
        with self._placed(device):
            if copies == 1:
                return TaskVariable(self._dispatcher, value, name or None)
            return CopiedVariable(self._dispatcher, value, name or None, copies)

    def execute(self, op: str, /, *inputs: Any, **attrs: Any) -> Any:
        """Runs any op by its TensorFlow name. Returns its output, a list if it has several, or None."""
        outputs = self._dispatcher.call(op, *inputs, **attrs)
        return outputs[0] if len(outputs) == 1 else outputs or None

    def function(self, body: Callable[..., Any]) -> Function:
        """A decorator: `body` is traced into a graph, which a task then runs with one call."""
        return Function(self._dispatcher, body)

    @contextmanager
    def collect_graphs(self) -> Iterator[list[RunMetadata]]:
        """Gives a list, to which each function call of this thread adds its run metadata."""
        collected: list[RunMetadata] = []
        with self._dispatcher.scope.changed(metadata=collected):
            yield collected

    def gradient_tape(self) -> GradientTape:
        """A tape that records this thread's ops while its `with` block is open."""
        return GradientTape(self._dispatcher)

    @contextmanager
    def async_scope(self) -> Iterator[None]:
        """In the block, this thread's ops return at once. Its end waits for them."""
        with self._dispatcher.scope.changed(is_async=True):
            try:
                yield
            finally:
                self._dispatcher.lanes.wait()
        self.async_wait()

    def async_wait(self) -> None:
        """Waits for all ops so far, and raises the first error that no read has raised."""
        self._dispatcher.lanes.drain()

    def register_device(self, name: str, device: CustomDevice) -> None:
        """Hands the ops that are placed on `name`, a full device name, to `device`."""
        try:
            parsed = device_name(name)
            if not parsed.is_full:
                raise OpError(Code.INVALID_ARGUMENT, f"{name!r} lacks a job, replica, task, type or number")
            if parsed in self._dispatcher.custom_devices or self._is_real(parsed):
                raise OpError(Code.ALREADY_EXISTS, f"there is a device {parsed} already")
        except Error:
            device.close()
            raise
        self._dispatcher.custom_devices[parsed] = device
        self._owned.callback(device.close)

    def parallel_device(self, components: Sequence[str]) -> ParallelDevice:
        """Makes and registers a device that runs each op on all of `components` at once."""
        if not components:
            raise OpError(Code.INVALID_ARGUMENT, "a parallel device needs a component")
        places = []
        for component in components:
            with self._dispatcher.scope.changed(device=device_name(component)):
                places.append(self._dispatcher.place([]))
        name = DeviceName(CLIENT.job, 0, CLIENT.number, "PARALLEL", len(self._dispatcher.custom_devices))
        device = ParallelDevice(self._dispatcher, name, places)
        self.register_device(device.name, device)
        return device

    @property
    def _fleet(self) -> Fleet:
        return self._dispatcher.fleet

    def _placed(self, device: str | None) -> AbstractContextManager[None]:
        return self._dispatcher.scope.changed() if device is None else self.device(device)

    def _is_real(self, device: DeviceName) -> bool:
        task = device.owner
        return task is not None and task in self._fleet.membership.slots and device in self._fleet.link(task).devices

    def _terms(self, keep_alive: int, config: ConfigProto) -> Terms:
        if type(keep_alive) is not int or not 0 <= keep_alive < 2**31:
            raise Error(f"keep_alive is a whole number of seconds, or 0 for ever, not {keep_alive!r}")
        return Terms(self._fleet.terms.timeout, self._fleet.terms.op_timeout, keep_alive, config)

    def _init_deadline(self, given: float | None) -> Deadline:
        return Deadline(self._fleet.terms.timeout if given is None else _seconds("init_timeout", given))

    def _switch_to(self, fleet: Fleet) -> None:
        old, self._dispatcher.fleet = self._fleet, fleet
        self._owned.callback(fleet.close)
        old.close()

    def _read_server_def(self, given: Any) -> tuple[dict[Task, str], ConfigProto]:
        self._fleet.check_open()
        if self._fleet.terms.is_followed:
            raise Error("this context follows its Cluster; for one that you steer, call eagerfleet.Context()")
        parsed = _as_server_def(given)
        addresses = {Task(job.name, index): at for job in parsed.cluster.job for index, at in job.tasks.items()}
        # As in TensorFlow, a ServerDef's own task is the client.
        addresses.pop(Task(parsed.job_name, parsed.task_index), None)
        for task, address in addresses.items():
            if device_name(task.tf_name).owner != task or not address.rpartition(":")[2].isdigit():
                raise OpError(Code.INVALID_ARGUMENT, f"{task.tf_name} needs an address like HOST:PORT, not {address!r}")
        return addresses, parsed.default_session_config


def _close_in_background(owned: ExitStack) -> None:
    """Closes in a thread, because the garbage collector may call this while a lock is held, gRPC's too."""
    # The owner is gone already, so a failure is only logged.
    spawn("eagerfleet-close", owned.close, on_failure=lambda _: None)


def _as_server_def(given: Any) -> ServerDef:
    try:
        if not isinstance(given, Mapping):
            return ServerDef.FromString(given if isinstance(given, bytes) else given.SerializeToString())
        addresses = {
            Task(job, index): address
            for job, tasks in given.items()
            for index, address in (tasks.items() if isinstance(tasks, Mapping) else enumerate(tasks))
        }
        return serverdef.server_def(addresses, CLIENT)
    except (AttributeError, DecodeError, TypeError, ValueError) as error:
        raise OpError(Code.INVALID_ARGUMENT, f"that is no ServerDef, nor a dict of addresses by job: {error}") from None


def _seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise Error(f"{name} is a number of seconds above zero, not {value!r}")
    return value
