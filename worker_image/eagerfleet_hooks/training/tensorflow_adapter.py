"""All use of TensorFlow's private names. Importing this module checks that they are there."""

from __future__ import annotations

import functools
import os
import sys
import zlib
from dataclasses import dataclass
from typing import Any, Callable, Protocol

import numpy as np
import tensorflow as tf
from tensorflow.python.data.util import random_seed
from tensorflow.python.distribute import collective_all_reduce_strategy, distribute_lib, parameter_server_strategy_v2
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry, ops
from tensorflow.python.ops import gen_dataset_ops, gen_io_ops, gen_resource_variable_ops, io_ops, resource_variable_ops
from tensorflow.python.trackable import base

from eagerfleet_hooks.training import hurry
from eagerfleet_hooks.training.graphs import DRAW_COUNTER, Analyser

# Far from the keys that TensorFlow counts up from 1.
GROUP_KEY = 0x7EA6_0000

_read, _assign = gen_resource_variable_ops.read_variable_op, gen_resource_variable_ops.assign_variable_op
_Variable = resource_variable_ops.BaseResourceVariable
_Extended = collective_all_reduce_strategy.CollectiveAllReduceExtended


@dataclass
class Tag:
    """What is known of a variable. It is attached to the handle, which is all that a call shows of it."""

    name: str
    dtype: Any
    shape: tuple[int, ...] | None
    is_trainable: bool
    # Each worker has its own value, as of a metric.
    is_own: bool
    is_draw_counter: bool = False
    # Its number in the state, once a journaled call has used it.
    number: int | None = None
    # A replay has skipped writes to it.
    is_stale: bool = False


class Listener(Protocol):
    """What the patches call."""

    holds_state: bool

    def around_call(self, name: str, inputs: list[Any], run: Callable[[], Any]) -> Any:
        """Stands for a call of a traced function from Python."""

    def around_reduce(self, run: Callable[[], Any], like: Any) -> Any:
        """Stands for `strategy.reduce` from Python. The result has the structure of `like`."""

    def around_save(self, target: str, run: Callable[[], Any], instead: Callable[[], Any]) -> Any:
        """Stands for a save."""

    def around_connect(self, run: Callable[[], None]) -> None:
        """Stands for a ParameterServerStrategy's connecting to its tasks."""

    def on_stale_read(self, tag: Tag) -> None:
        """Never returns to a script."""


@dataclass
class Seen:
    """What the script has done so far."""

    weight_assignments: int = 0
    checkpoint_reads: int = 0
    has_unseeded_data: bool = False
    # Its MultiWorkerMirroredStrategy's own part.
    extended: Any = None


seen = Seen()
analyser = Analyser(
    lambda name: context.context().get_function_def(name),
    functools.lru_cache(None)(lambda op: getattr(op_def_registry.get(op), "is_stateful", None)),
)


def tag_of(tensor: Any) -> Tag | None:
    """The tag of a variable's handle. None for any other tensor."""
    return getattr(tensor, "_eagerfleet_tag", None)


def read(handle: Any) -> Any:
    """The variable's value. It shares the variable's buffer, which the next update then leaves alone."""
    return _read(handle, handle._eagerfleet_tag.dtype)


def view(tensor: Any) -> Any:
    """A tensor as an array, without a copy if it is in main memory."""
    return np.asarray(tensor._numpy())


def assign(handle: Any, data: Any) -> None:
    """Gives a variable the value with these bytes."""
    tag = handle._eagerfleet_tag
    with tf.device(handle.device):
        _assign(handle, tf.constant(np.frombuffer(data, tag.dtype.as_numpy_dtype).reshape(tag.shape)))


def is_local(handle: Any) -> bool:
    """Whether the variable lives in this process."""
    here, there = (tf.DeviceSpec.from_string(each) for each in (context.context().host_address_space(), handle.device))
    return bool((here.job, here.task) == (there.job, there.task))


def draw(iterator: Any, node: Any) -> None:
    """Takes an element from an iterator, as that node would."""
    types, shapes = node.attr["output_types"].list.type, node.attr["output_shapes"].list.shape
    with tf.device(iterator.device):
        gen_dataset_ops.iterator_get_next_as_optional(
            iterator, list(map(tf.as_dtype, types)), list(map(tf.TensorShape, shapes))
        )


def gather(numbers: list[int]) -> list[list[int]]:
    """Every worker's three numbers, in no set order."""
    with tf.device("/CPU:0"):
        workers, own = seen.extended._num_workers, tf.constant([numbers], tf.int64)
        if workers > 1:
            keys = {"group_key": GROUP_KEY, "instance_key": GROUP_KEY}
            own = tf.raw_ops.CollectiveGatherV2(input=own, group_size=workers, ordering_token=[], **keys)
    return list(own.numpy().tolist())


def is_chief() -> bool:
    """Whether this worker's saves are the ones that count."""
    return bool(seen.extended.should_checkpoint)


def install(listener: Listener) -> None:
    """Patches TensorFlow."""
    patch(_Variable, "__init__", _tagging)
    patch(_Extended, "__init__", _noting_strategy)
    patch(gen_resource_variable_ops, "assign_variable_op", _counting_assignments)
    for module in (gen_io_ops, io_ops):
        patch(module, "restore_v2", _counting_reads)

    def calling(call: Any, own: Any, name: Any, tensor_inputs: list[Any], *args: Any, **kwargs: Any) -> Any:
        return listener.around_call(name, tensor_inputs, lambda: call(own, name, tensor_inputs, *args, **kwargs))

    def connecting(connect: Any, *args: Any, **kwargs: Any) -> None:
        listener.around_connect(functools.partial(connect, *args, **kwargs))

    _watch_saves(listener)
    if listener.holds_state:
        patch(parameter_server_strategy_v2.ParameterServerStrategyV2, "_connect_to_cluster", connecting)
        _install_for_replay(listener)
    patch(context.Context, "call_function", calling)


def _watch_saves(listener: Listener) -> None:
    def writing(write: Any, checkpoint: Any, file_prefix: Any, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(write, checkpoint, file_prefix, *args, **kwargs)
        is_plain = context.executing_eagerly() and isinstance(file_prefix, (str, os.PathLike))
        return listener.around_save(os.fspath(file_prefix), run, lambda: os.fspath(file_prefix)) if is_plain else run()

    def saving(save: Any, checkpoint: Any, file_prefix: Any, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(save, checkpoint, file_prefix, *args, **kwargs)
        return listener.around_save(
            os.path.dirname(file_prefix) or ".", run, lambda: _skip_save(checkpoint, file_prefix, None)
        )

    def managing(save: Any, manager: Any, checkpoint_number: Any = None, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(save, manager, checkpoint_number, *args, **kwargs)
        skip = functools.partial(_skip_save, manager.checkpoint, manager._prefix, checkpoint_number)
        return listener.around_save(os.path.join(manager.directory, "checkpoint"), run, skip)

    patch(tf.train.Checkpoint, "write", writing)
    patch(tf.train.Checkpoint, "save", saving)
    patch(tf.train.CheckpointManager, "save", managing)


def _install_for_replay(listener: Listener) -> None:
    def reducing(reduce: Any, strategy: Any, reduce_op: Any, value: Any, axis: Any) -> Any:
        run = functools.partial(reduce, strategy, reduce_op, value, axis)
        return listener.around_reduce(run, value) if context.executing_eagerly() else run()

    def reading(read: Any, resource: Any, *args: Any, **kwargs: Any) -> Any:
        tag = tag_of(resource)
        if tag and tag.is_stale and context.executing_eagerly():
            listener.on_stale_read(tag)
        return read(resource, *args, **kwargs)

    patch(distribute_lib.StrategyBase, "reduce", reducing)
    for name in ("read_variable_op", "resource_gather", "resource_gather_nd"):
        patch(gen_resource_variable_ops, name, reading)
    for name in ("iterator_get_next", "iterator_get_next_as_optional"):
        patch(gen_dataset_ops, name, _counting_draws)
    patch(random_seed, "get_seed", _noting_seed)
    patch(_Extended, "_get_variable_creator_initial_value", _sparing_broadcasts)


def watch_fast_reads(on_read: Callable[[Tag], None] | None) -> None:
    """An op that is given a variable reads it from C, which shows only as a look at `_handle`. None ends the watch."""
    if not on_read:
        del _Variable._handle
        return

    def handle_of(variable: Any) -> Any:
        if "_handle" not in vars(variable):
            raise AttributeError("_handle")
        tag = tag_of(vars(variable)["_handle"])
        if tag and tag.is_stale and ".gen_" in sys._getframe(1).f_globals.get("__name__", ""):
            on_read(tag)
        return vars(variable)["_handle"]

    _Variable._handle = property(handle_of, lambda variable, handle: vars(variable).update(_handle=handle))


def patch(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Has `around` called in place of a function, with that function before its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, patched)


def _tagging(initialise: Any, variable: Any, *args: Any, **kwargs: Any) -> None:
    initialise(variable, *args, **kwargs)
    handle = variable._handle
    if isinstance(handle, ops.EagerTensor) and not tag_of(handle):
        shape = tuple(variable._shape.as_list()) if variable._shape.is_fully_defined() else None
        is_own = variable._synchronization == tf.VariableSynchronization.ON_READ
        handle._eagerfleet_tag = Tag(
            variable._handle_name, variable._dtype.base_dtype, shape, variable._trainable, is_own
        )


def _noting_strategy(initialise: Any, extended: Any, *args: Any, **kwargs: Any) -> None:
    hurry.begin()
    initialise(extended, *args, **kwargs)
    seen.extended = extended


def _sparing_broadcasts(make: Any, extended: Any, replica_id: int, device: Any, primary_var: Any, **kwargs: Any) -> Any:
    """The chief sends each new variable's value to all. Most are zeros or seeded, and a checksum shows them equal."""

    def initial_value() -> Any:
        value = kwargs["initial_value"]
        if context.executing_eagerly():
            with tf.device(device):
                value = value() if callable(value) else value
                value = value.wrapped_value if isinstance(value, base.CheckpointInitialValue) else value
                value = tf.convert_to_tensor(value, dtype=kwargs.get("dtype"))
            if value.dtype.is_floating or value.dtype.is_integer:
                data = np.ascontiguousarray(view(value)).reshape(-1).view(np.uint8)
                own = [zlib.crc32(data.data), data.size, value.dtype.as_datatype_enum]
                if all(each == own for each in gather(own)):
                    return value
        return make(extended, replica_id, device, primary_var, **{**kwargs, "initial_value": value})()

    if replica_id or not hurry.is_resuming() or extended is not seen.extended:
        return make(extended, replica_id, device, primary_var, **kwargs)
    return initial_value


def _counting_assignments(assign: Any, resource: Any, *args: Any, **kwargs: Any) -> Any:
    tag = tag_of(resource)
    seen.weight_assignments += bool(tag and tag.is_trainable and tag.dtype.is_floating)
    return assign(resource, *args, **kwargs)


def _counting_reads(restore: Any, *args: Any, **kwargs: Any) -> Any:
    seen.checkpoint_reads += 1
    return restore(*args, **kwargs)


def _noting_seed(get_seed: Any, seed: Any) -> Any:
    seen.has_unseeded_data |= seed is None and context.global_seed() is None
    return get_seed(seed)


def _counting_draws(get_next: Any, *args: Any, **kwargs: Any) -> Any:
    """In a loop, only a count at run time tells how many batches a call has drawn."""
    if not seen.extended or context.executing_eagerly() or not ops.executing_eagerly_outside_functions():
        return get_next(*args, **kwargs)
    with ops.init_scope(), tf.device("/CPU:0"):
        counter = resource_variable_ops.ResourceVariable(0, trainable=False, dtype=tf.int64, name=DRAW_COUNTER)
        counter.handle._eagerfleet_tag.is_draw_counter = True
    graph = ops.get_default_graph()
    with graph.name_scope("draw"):
        with graph.colocate_with(None, ignore_existing=True), tf.device("/CPU:0"):
            count = gen_resource_variable_ops.assign_add_variable_op(
                counter.handle, tf.constant(1, tf.int64), name=DRAW_COUNTER
            )
        with graph.control_dependencies([count]):
            return get_next(*args, **kwargs)


def _skip_save(checkpoint: Any, prefix: Any, number: Any) -> str:
    count = checkpoint.save_counter.assign_add(1)
    return f"{os.fspath(prefix)}-{int(count if number is None else number)}"
