"""Stands between the chief's ops and the `ps` tasks: it follows handles to their successors, and notes each change."""

from __future__ import annotations

import contextlib
import enum
import functools
import math
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, Callable

import tensorflow as tf

from eagerfleet_hooks.repair import tensorflow_adapter as adapter
from eagerfleet_hooks.repair import transfer
from eagerfleet_hooks.repair.fleet import Fleet
from eagerfleet_hooks.repair.retrying import Patience
from eagerfleet_hooks.repair.shards import STATIC_TABLES, Resource
from eagerfleet_hooks.training.graphs import Effects

# Results of up to this size are brought to the chief at once, since on a `ps` they could be lost before their use.
FETCHED_BYTES = 16 << 20
READS = ("Read", "_Read", "ResourceGather", "Var", "DisableCopyOnRead", "Identity")
READS_OF_TABLES = ("LookupTableFind", "LookupTableSize", "LookupTableExport")
REPLACEMENTS = ("AssignVariableOp", "LookupTableImport", "InitializeTable")
# What a server says of a tensor that its predecessor had.
LOST_TENSOR = ("remote_handle", "context_id", "unknown device", "invalid device")

Run = Callable[[Any], Any]


class Caller(enum.Enum):
    """On whose behalf a thread is at work."""

    HOOKS = enum.auto()
    STEP = enum.auto()
    SCRIPT = enum.auto()
    # Like SCRIPT, but the values stay on the `ps`, which writes them.
    SAVE = enum.auto()


class _Thread(threading.local):
    caller: Caller | None = None
    # Those of its latest call.
    resources: tuple[Resource, ...] = ()


class Interceptor:
    """The listener of `tensorflow_adapter.intercept`."""

    def __init__(self, fleet: Fleet, fall_back: Callable[[str], None]) -> None:
        # By the id of the script's handle.
        self.resources: dict[int, Resource] = {}
        self._fleet = fleet
        self._fall_back = fall_back
        self._first_hosts = [shard.host for shard in fleet.shards.values()]
        self._thread = _Thread()

    @property
    def is_passive(self) -> bool:
        """Whether this thread's ops are the hooks' own."""
        return self._thread.caller is Caller.HOOKS

    @contextlib.contextmanager
    def acting_for(self, caller: Caller) -> Iterator[None]:
        """Says whose ops this thread makes."""
        outer, self._thread.caller = self._thread.caller, caller
        try:
            yield
        finally:
            self._thread.caller = outer

    def around_op(self, op: str, inputs: list[Any], attrs: Any, run: Run) -> Any:
        """Runs an op or a traced function that involves a `ps`."""
        caller, used = self._thread.caller, [self.resources.get(id(each)) for each in inputs]

        def follow() -> Any:
            return run([given if each is None else each.handle for given, each in zip(inputs, used)])

        if op == "DestroyResourceOp":
            # This comes from destructors, which must not wait.
            self._forget(id(inputs[0]))
            with contextlib.suppress(tf.errors.OpError):
                return follow()
            return None
        if caller is Caller.STEP:
            self._thread.resources = tuple(filter(None, used))
        if caller in (Caller.HOOKS, Caller.STEP):
            return follow()
        if effects := adapter.effects_of(op):
            return self.around_whole(functools.partial(self._call, effects, used, follow))
        if any(used):
            return self.around_whole(functools.partial(self._use, op, list(filter(None, used)), follow))
        return self.around_whole(functools.partial(self._create, op, inputs, attrs, follow))

    def around_whole(self, work: Callable[[], Any], *, is_save: bool = False) -> Any:
        """Runs the script's call between two repairs, and again from its start if a loss has made it fail."""
        if self._thread.caller:
            return work()
        patience = Patience()
        while True:
            with self._fleet.script_turn() as disturbances, self.acting_for(Caller.SAVE if is_save else Caller.SCRIPT):
                try:
                    return work()
                except tf.errors.OpError as raised:
                    error = raised
            if self._fleet.is_disturbed_since(disturbances):
                continue
            if not self.falls_back_for(error) and not patience.wait_to_retry(error):
                raise error

    def falls_back_for(self, error: Any) -> bool:
        """Asks for the script's restart if the error shows that it needs something which no copy holds."""
        is_any_replaced = not all(each.is_alive for each in self._first_hosts)
        if is_lost := is_any_replaced and any(words in error.message for words in LOST_TENSOR):
            self._fall_back("the script uses a tensor that was on a lost `ps`, and is no variable")
        return is_lost

    def remember_counters(self, results: Any) -> None:
        """For a call whose results the script is about to see. Whole numbers among them may tell it of a counter."""
        flat = tf.nest.flatten(results, expand_composites=True)
        if any(isinstance(each, tf.Tensor) and each.dtype.is_integer for each in flat):
            for resource in filter(_is_counter, self._thread.resources):
                self._remember(resource)

    def _call(self, effects: Effects, used: list[Resource | None], follow: Callable[[], Any]) -> Any:
        if self._thread.caller is Caller.SAVE:
            return follow()
        written = [
            each
            for at, each in enumerate(used)
            if each and (at in effects.written if each.is_variable else effects.obstacle)
        ]
        self._fleet.note_update({each.shard for each in written})
        results = self._fetched(follow())
        for resource in written:
            self._note_write(resource, is_replacement=effects.is_checkpointing)
        self._thread.resources = tuple(filter(None, used))
        self.remember_counters(results)
        return results

    def _use(self, op: str, used: list[Resource], follow: Callable[[], Any]) -> Any:
        first, is_read = used[0], op.startswith((*READS, *READS_OF_TABLES))
        # No copy is made between a write and its note, so a write that is made again counts once.
        with first.shard.lock if first.is_small else contextlib.nullcontext():
            self._fleet.note_update(() if is_read else [first.shard])
            results = self._fetched(follow())
            if op == "ReadVariableOp" and _is_counter(first):
                first.remembered = adapter.to_chief(results[0])
            for resource in used:
                if not is_read:
                    self._note_write(resource, is_replacement=op.startswith(REPLACEMENTS))
                elif op.startswith("ResourceGather") and _is_counter(resource):
                    self._remember(resource)
        return results

    def _create(self, op: str, inputs: list[Any], attrs: Any, follow: Callable[[], Any]) -> Any:
        results = follow()
        for handle in (each for each in results or () if each.dtype == tf.resource):
            spec, key = tf.DeviceSpec.from_string(handle.device), id(handle)
            if not (shard := self._fleet.shards.get(f"{spec.job}/{spec.task}")):
                continue
            original = weakref.ref(handle, functools.partial(self._forget, key))
            resource = Resource(shard, op, [], dict(zip(attrs[::2], attrs[1::2])), original)
            if resource.is_variable:
                resource.size = _size_of(resource)
            elif resource.is_table:
                resource.inputs, resource.version = list(map(adapter.to_chief, inputs)), int(op not in STATIC_TABLES)
            self.resources[key] = shard.resources[key] = resource
            self._fleet.note_missing_copy(shard)
        return results

    def _forget(self, key: int, _: object = None) -> None:
        if resource := self.resources.pop(key, None):
            resource.shard.resources.pop(key, None)

    def _note_write(self, resource: Resource, *, is_replacement: bool) -> None:
        if resource.is_small:
            self._remember(resource)
        if not resource.version or (is_replacement and not resource.is_small):
            resource.version += 1
            self._fleet.note_missing_copy(resource.shard)
        elif not resource.is_small:
            with self._fleet.changed:
                self._fleet.last_update = self._fleet.last_update._replace(time=time.monotonic())

    def _remember(self, resource: Resource) -> None:
        with resource.shard.lock, self.acting_for(Caller.HOOKS):
            resource.remembered = transfer.read_here(resource)

    def _fetched(self, results: Any) -> Any:
        if self._thread.caller is Caller.SAVE or not results or adapter.is_on_ps():
            return results
        return [adapter.to_chief(each) if _is_fetched(each) else each for each in results]


def _is_fetched(tensor: Any) -> bool:
    is_plain = tensor.dtype not in (tf.resource, tf.variant) and "/job:ps/" in tensor.backing_device
    return is_plain and tensor.shape.num_elements() * tensor.dtype.size <= FETCHED_BYTES


def _is_counter(resource: Resource) -> bool:
    return resource.is_small and resource.attrs["dtype"] in (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum)


def _size_of(variable: Resource) -> int:
    dtype, shape = tf.as_dtype(variable.attrs["dtype"]), variable.attrs["shape"]
    has_size = shape is not None and None not in shape and dtype not in (tf.string, tf.variant)
    return int(math.prod(shape) * dtype.size) if has_size else 0
