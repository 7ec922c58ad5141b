"""The ops that move values from one task to another. The chief only gives the orders."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from eagerfleet_hooks.repair import tensorflow_adapter as adapter
from eagerfleet_hooks.repair.hosts import Host
from eagerfleet_hooks.repair.shards import Resource

# What one call moves at most. That bounds the memory at both ends, and the wait of a repair for its turn.
PIECE_BYTES, PIECE_VARIABLES = 8 << 20, 256
# From this size on, asking a `numpy` task which rows have changed costs less than sending all.
TRACKED_BYTES = 256 << 10

raw = tf.raw_ops


def touch(host: Host) -> Any:
    """A new tensor on the host, made from its sentinel if it has one."""
    source = tf.constant(0.0) if host.sentinel is None else host.sentinel
    with tf.device(host.peer.device):
        return raw.Neg(x=source)


def tracks_rows(resource: Resource, host: Host) -> bool:
    """Whether that host is asked which of the variable's rows have changed."""
    return host.peer.engine == "numpy" and resource.size >= TRACKED_BYTES


def goes_by_rows(resource: Resource, host: Host) -> bool:
    """Whether the variable is sent from that host some rows at a time."""
    return resource.size > PIECE_BYTES or tracks_rows(resource, host)


def pieces(resources: Sequence[Resource]) -> Iterator[list[Resource]]:
    """Groups of variables that are sent whole, and together."""
    piece: list[Resource] = []
    size = 0
    for resource in resources:
        if piece and (size + resource.size > PIECE_BYTES or len(piece) == PIECE_VARIABLES):
            yield piece
            piece, size = [], 0
        piece.append(resource)
        size += resource.size
    if piece:
        yield piece


def new_variable(like: Resource, host: Host) -> Any:
    """The handle of a variable that has no value yet."""
    with tf.device(host.peer.device):
        return raw.VarHandleOp(dtype=like.attrs["dtype"], shape=like.attrs["shape"], shared_name=adapter.ANONYMOUS)


def make_again(resource: Resource, host: Host) -> Any:
    """The handle of a new resource, made as the script made this one."""
    with tf.device(host.peer.device):
        return adapter.run_op(resource.op, resource.inputs, resource.attrs)


def assign(handle: Any, value: Any) -> None:
    """Gives a variable a value."""
    with tf.device(handle.device):
        raw.AssignVariableOp(resource=handle, value=value)


def read_here(resource: Resource) -> Any:
    """A variable's value, in the chief's memory."""
    return adapter.to_chief(raw.ReadVariableOp(resource=resource.handle, dtype=resource.attrs["dtype"]))


def copy_whole(resources: Sequence[Resource], sources: Sequence[Any], targets: Sequence[Any], runner: Host) -> None:
    """Assigns each source variable to its target, in one call."""
    function = _copying(tuple(each.attrs["dtype"] for each in resources))
    with tf.device(runner.peer.device):
        function(*sources, *targets)


def make_room(like: Resource, handle: Any) -> None:
    """Gives a variable its full size, so that rows can be written to it."""
    dims, zero = tf.constant(like.attrs["shape"], tf.int64), tf.zeros((), like.attrs["dtype"])
    with tf.device(handle.device):
        assign(handle, raw.Fill(dims=dims, value=zero))


def take_changed_rows(handle: Any) -> Any:
    """The rows that a `numpy` task has written since it was last asked, as a tensor there.

    A stock client sends only ops that it knows, so this is asked by exporting the variable as if it were a table.
    """
    with tf.device(handle.device):
        return raw.LookupTableExportV2(table_handle=handle, Tkeys=tf.int64, Tvalues=tf.int64)[0]


def spans(resource: Resource, rows: Any = None) -> list[tuple[int, int]]:
    """The pieces in which those rows are sent, or else all rows."""
    total = resource.attrs["shape"][0]
    count, step = total if rows is None else rows.shape[0], max(PIECE_BYTES * total // resource.size, 1)
    return [(start, min(start + step, count)) for start in range(0, count, step)]


def copy_rows(resource: Resource, source: Any, target: Any, span: tuple[int, int], rows: Any = None) -> None:
    """Sends one of `spans`."""
    start, stop, one = (tf.constant(each, tf.int64) for each in (*span, 1))
    begin, end, strides = (tf.constant([each], tf.int64) for each in (*span, 1))
    with tf.device(source.device):
        indices = raw.Range(start=start, limit=stop, delta=one)
        if rows is not None:
            indices = raw.GatherV2(params=rows, indices=indices, axis=0)
        values = raw.ResourceGather(resource=source, indices=indices, dtype=resource.attrs["dtype"])
    with tf.device(target.device):
        if rows is None:
            raw.ResourceStridedSliceAssign(ref=target, begin=begin, end=end, strides=strides, value=values)
        else:
            raw.ResourceScatterUpdate(resource=target, indices=indices, updates=values)


def export_table(resource: Resource, handle: Any, holder: Host) -> Any:
    """The table's keys and values, as tensors on the holder."""
    attrs = resource.attrs
    with tf.device(handle.device):
        content = raw.LookupTableExportV2(table_handle=handle, Tkeys=attrs["key_dtype"], Tvalues=attrs["value_dtype"])
    with tf.device(holder.peer.device):
        return [raw.Identity(input=each) for each in content]


def import_table(handle: Any, content: Sequence[Any]) -> None:
    """Fills a table with what `export_table` gave."""
    with tf.device(handle.device):
        raw.LookupTableImportV2(table_handle=handle, keys=content[0], values=content[1])


@functools.lru_cache(1024)
def _copying(dtypes: tuple[int, ...]) -> Any:
    def eagerfleet_copy(*handles: Any) -> None:
        for dtype, source, target in zip(dtypes, handles, handles[len(dtypes) :]):
            raw.AssignVariableOp(resource=target, value=raw.ReadVariableOp(resource=source, dtype=dtype))

    specs = [tf.TensorSpec((), tf.resource)] * (2 * len(dtypes))
    return tf.function(eagerfleet_copy, autograph=False).get_concrete_function(*specs)
