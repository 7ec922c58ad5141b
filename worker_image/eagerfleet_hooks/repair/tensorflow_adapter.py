"""The private names of TensorFlow's eager runtime that a repair needs."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Container, Iterator, Mapping
from typing import Any, Callable, Protocol

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.checkpoint import checkpoint
from tensorflow.python.eager import context, core, execute, executor
from tensorflow.python.framework import constant_op, op_def_registry
from tensorflow.python.ops import resource_variable_ops
from tensorflow.python.training import server_lib

from eagerfleet_hooks.training.graphs import Effects
from eagerfleet_hooks.training.tensorflow_adapter import analyser, patch

# The shared name of a resource that lives for as long as its handle.
ANONYMOUS = context.anonymous_name()
FAIL_FAST = "GRPC_FAIL_FAST"

_Variable = resource_variable_ops.BaseResourceVariable


class Listener(Protocol):
    """What the patches call."""

    @property
    def resources(self) -> Container[int]:
        """The ids of the handles of resources on `ps` tasks."""

    @property
    def is_passive(self) -> bool:
        """Whether this thread's ops are left alone."""

    def around_op(self, op: str, inputs: list[Any], attrs: Any, run: Callable[[Any], Any]) -> Any:
        """Stands for an op or a traced function that involves a `ps`. `run` takes the inputs."""

    def around_whole(self, work: Callable[[], Any], *, is_save: bool = False) -> Any:
        """Stands for several ops that pass tensors on a `ps` from one to the next."""


@contextlib.contextmanager
def own_executor() -> Iterator[None]:
    """For a thread's whole life. Threads that share an executor get each other's errors, and can miss their own."""
    own = executor.new_executor(enable_async=False, enable_streaming_enqueue=False)
    with context.executor_scope(own):
        try:
            yield
        finally:
            own.clear_error()


def is_on_ps() -> bool:
    """Whether this thread's device is that of a `ps`."""
    return bool(context.context().device_name.startswith("/job:ps"))


def to_chief(tensor: Any) -> Any:
    """The tensor, in this process's memory."""
    with tf.device(_chief_device()):
        return run_op("Identity", [tensor], {"T": tensor.dtype.as_datatype_enum})


def _chief_device() -> str:
    return f"{context.context().host_address_space()}/device:CPU:0"


def run_op(op: str, inputs: list[Any], attrs: Mapping[str, Any]) -> Any:
    """The one result of an op."""
    flat = tuple(each for pair in attrs.items() for each in pair)
    return execute.quick_execute(op, 1, inputs, flat, context.context())[0]


def effects_of(op: str) -> Effects | None:
    """Those of the traced function with that name. None for a plain op."""
    return None if op_def_registry.get(op) else analyser.effects_of(op)


def addresses() -> dict[str, str]:
    """Those of the workers and `ps` tasks in the ServerDef, by JOB/INDEX."""
    jobs = (job for job in context.get_server_def().cluster.job if job.name in ("ps", "worker"))
    return {f"{job.name}/{index}": job.tasks[index] for job in jobs for index in sorted(job.tasks)}


def update_cluster(wanted: Mapping[str, str]) -> None:
    """Gives the ServerDef these workers and `ps` tasks. It also takes in those that have restarted."""
    server_def = tf.train.ServerDef()
    server_def.CopyFrom(context.get_server_def())
    workers = {int(name.partition("/")[2]): at for name, at in wanted.items() if name.startswith("worker/")}
    others = [job for job in server_def.cluster.job if job.name != "worker"]
    cluster = tf.train.ClusterDef(job=others + [tf.train.JobDef(name="worker", tasks=workers)] * bool(workers))
    server_def.cluster.CopyFrom(cluster)
    for job in server_def.cluster_device_filters.jobs:
        if job.name == "worker":
            for index in set(workers).difference(job.tasks):
                job.tasks[index].CopyFrom(job.tasks[0])
    with _failing_fast():
        context.context().update_server_def(server_def)


@contextlib.contextmanager
def _failing_fast() -> Iterator[None]:
    """An update would wait for a task that dies meanwhile, and may have no successor. Each call reads this variable."""
    before = os.environ.get(FAIL_FAST, "use_caller")
    os.environ[FAIL_FAST] = "true"
    try:
        yield
    finally:
        os.environ[FAIL_FAST] = before


@contextlib.contextmanager
def ps_seeing_each_other() -> Iterator[None]:
    """While the strategy connects. It hides the `ps` tasks from each other, which have to send each other copies."""
    filters = server_lib.ClusterDeviceFilters
    original = filters.set_device_filters

    def widened(own: Any, job: str, index: int, visible: list[str]) -> None:
        original(own, job, index, [*visible, "/job:ps"] if job == "ps" else visible)

    filters.set_device_filters = widened
    try:
        yield
    finally:
        filters.set_device_filters = original


def intercept(listener: Listener) -> None:
    """Patches TensorFlow, so that every op that involves a `ps` passes the listener."""
    known, fast = listener.resources, pywrap_tfe.TFE_Py_FastPathExecute

    def takes_resource(values: Any) -> bool:
        return any(id(each) in known or isinstance(each, _Variable) for each in values)

    def fast_unless_concerned(*args: Any) -> Any:
        # The fast path reads variables and records gradients in C, where handles cannot be exchanged.
        is_concerned = takes_resource(args) or any(takes_resource(each) for each in args if type(each) in (list, tuple))
        if (is_concerned or is_on_ps()) and not listener.is_passive:
            raise core._FallbackException
        return fast(*args)

    def executing(original: Any, op_name: Any, num_outputs: int, inputs: Any, attrs: Any, *args: Any, **kw: Any) -> Any:
        def run(given: Any) -> Any:
            return original(op_name, num_outputs, given, attrs, *args, **kw)

        if not is_on_ps() and not any(id(each) in known for each in inputs):
            return run(inputs)
        return listener.around_op(tf.compat.as_str(op_name), inputs, attrs, run)

    def converting(convert: Any, *args: Any, **kwargs: Any) -> Any:
        # A constant, such as a table's default, would be lost with the `ps`. Ops fetch it from the chief as well.
        with tf.device(_chief_device()) if is_on_ps() else contextlib.nullcontext():
            return convert(*args, **kwargs)

    def reading(read: Any, variable: Any) -> Any:
        if not context.executing_eagerly() or id(getattr(variable, "_handle", None)) not in known:
            return read(variable)
        return listener.around_whole(functools.partial(read, variable))

    def saving(save: Any, *args: Any, **kwargs: Any) -> Any:
        work = functools.partial(save, *args, **kwargs)
        return listener.around_whole(work, is_save=True) if context.executing_eagerly() else work()

    pywrap_tfe.TFE_Py_FastPathExecute = fast_unless_concerned
    patch(execute, "execute", executing)
    patch(execute, "execute_with_cancellation", executing)
    patch(constant_op, "convert_to_eager_tensor", converting)
    patch(_Variable, "read_value", reading)
    patch(checkpoint.TrackableSaver, "save", saving)
