"""Ragged tensors."""

from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, check_size
from eagerfleet_worker.numpy_engine.kernels.registry import (
    Family,
    check_indices,
    ranked,
    require,
    scalar,
    vector,
    zeros,
)

kernel = Family(__name__)

_INDEX = np.dtype(np.int64)


def _checked(splits: Array, count: int) -> Array:
    """Row splits over `count` elements."""
    is_sound = len(ranked(splits, "row splits", 1)) and splits[0] == 0 and splits[-1] <= count
    require(is_sound and (np.diff(splits) >= 0).all(), f"Row splits must rise from 0 to at most {count}")
    return splits.astype(_INDEX)


def _lay_out(lengths: Array) -> tuple[Array, Array, Array]:
    """The splits of rows with these lengths, and each element's row and its place there."""
    count = check_size([sum(lengths.tolist())], _INDEX)
    splits = np.concatenate([[0], lengths.cumsum()])
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return splits, rows, np.arange(count) - splits[rows]


@kernel("RaggedRange", widen=True)
def _ranges(starts: Array, limits: Array, deltas: Array) -> tuple[Array, Array]:
    given = [ranked(x, "starts, limits and deltas", 0, 1) for x in (starts, limits, deltas)]
    require(len({x.shape for x in given if x.ndim}) <= 1, "starts, limits, and deltas must have the same shape")
    starts, limits, deltas = np.broadcast_arrays(*map(np.atleast_1d, given))
    require(deltas.all(), "Requires delta != 0")
    lengths = np.ceil((limits.astype(np.float64) - starts) / deltas).clip(0)
    require((lengths < 2**62).all(), "A range is too long")
    splits, rows, places = _lay_out(lengths.astype(_INDEX))
    return splits, starts[rows] + places * deltas[rows]


@kernel("RaggedGather")
def _gather(nested_splits: list[Array], values: Array, indices: Array) -> list[Array]:
    require(values.ndim, "params.rank must be nonzero")
    counts = [*(splits.size - 1 for splits in nested_splits), len(values)]
    check_indices(indices, counts[0])
    gathered = []
    for axis in range(1, indices.ndim):
        gathered.append(np.arange(check_size(indices.shape[:axis], _INDEX) + 1) * indices.shape[axis])
    chosen = indices.reshape(-1)
    for splits, count in zip(nested_splits, counts[1:], strict=True):
        splits = _checked(splits, count)
        new_splits, rows, places = _lay_out(np.diff(splits)[chosen])
        gathered.append(new_splits)
        chosen = splits[chosen][rows] + places
    check_size((len(chosen), *values.shape[1:]), values.dtype)
    return [*gathered, values[chosen]]


def _coordinates(nested_splits: list[Array], count: int) -> tuple[list[Array], list[int]]:
    """Those of each value, one array for each axis, and the sizes that hold them all."""
    counts = [*(splits.size - 1 for splits in nested_splits), count]
    axes, sizes = [np.arange(counts[0])], counts[:1]
    for splits, inner in zip(nested_splits, counts[1:], strict=True):
        lengths = np.diff(_checked(splits, inner))
        require(splits[-1] == inner, f"Row splits must end at {inner}")
        _, rows, places = _lay_out(lengths)
        axes, sizes = [*(axis[rows] for axis in axes), places], [*sizes, int(lengths.max(initial=0))]
    return axes, sizes


@kernel("RaggedTensorToSparse")
def _to_sparse(nested_splits: list[Array], values: Array) -> tuple[Array, Array, list[int]]:
    require(values.ndim, "The values must have rank 1 or more")
    axes, sizes = _coordinates(nested_splits, len(values))
    check_size((values.size, len(axes) + values.ndim), _INDEX)
    owners, *inner = np.nonzero(np.ones(values.shape, bool))
    indices = np.stack([*(axis[owners] for axis in axes), *inner], -1)
    return indices, values.reshape(-1), [*sizes, *values.shape[1:]]


def _as_splits(partitions: list[Array], kinds: list[str]) -> list[Array]:
    require(len(kinds) == len(partitions), "Each row partition needs its type")
    rows = scalar(partitions[0], "The first size") if kinds[0] == "FIRST_DIM_SIZE" else None
    nested_splits = []
    for kind, partition in list(zip(kinds, partitions, strict=True))[rows is not None :]:
        require(kind == "ROW_SPLITS" or (kind == "VALUE_ROWIDS" and rows is not None), f"Cannot partition by {kind}")
        if kind == "VALUE_ROWIDS":
            check_indices(ranked(partition, "value_rowids", 1), check_size([rows or 0], _INDEX))
            partition = np.searchsorted(partition, np.arange((rows or 0) + 1))
        require(len(ranked(partition, "row splits", 1)), "Row splits must not be empty")
        nested_splits.append(partition)
        rows = int(partition[-1])
    return nested_splits


@kernel("RaggedTensorToTensor")
def _to_dense(
    shape: Array, values: Array, default: Array, partitions: list[Array], *, row_partition_types: Any
) -> Array:
    require(values.ndim, "The values must have rank 1 or more")
    axes, sizes = _coordinates(_as_splits(partitions, row_partition_types), len(values))
    sizes += values.shape[1:]
    wanted = vector(shape, "shape") if shape.ndim else sizes
    require(len(wanted) == len(sizes), f"The shape {wanted} does not have the rank of the tensor, {len(sizes)}")
    sizes = [least if size < 0 else size for size, least in zip(wanted, sizes, strict=True)]
    require(tuple(sizes[len(axes) :]) == values.shape[1:], f"The shape {wanted} does not fit the values")
    dense = zeros(sizes, values.dtype)
    dense[...] = np.broadcast_to(default, values.shape[1:])
    kept = np.all([axis < size for axis, size in zip(axes, sizes, strict=False)], 0)
    dense[tuple(axis[kept] for axis in axes)] = values[kept]
    return dense
