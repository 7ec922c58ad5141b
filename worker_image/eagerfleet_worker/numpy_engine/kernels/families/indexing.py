"""Slicing, gathering and scattering."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, check_size
from eagerfleet_worker.numpy_engine.kernels.registry import (
    Family,
    axis_of,
    check_indices,
    ranked,
    require,
    scalar,
    vector,
    zeros,
)

kernel = Family(__name__)


@kernel("Slice")
def _take_slice(x: Array, begin: Array, size: Array) -> Array:
    require(begin.shape == size.shape == (x.ndim,), f"begin and size must have the shape [{x.ndim}]")
    index: list[Any] = []
    for start, length, limit in zip(begin.tolist(), size.tolist(), x.shape, strict=True):
        stop = limit if length == -1 else start + length
        require(0 <= start <= stop <= limit, f"Cannot take {length} from position {start} of {limit}")
        index.append(slice(start, stop))
    return x[(*index, ...)]


def strided_index(begin: Array, end: Array, strides: Array, masks: dict[str, Any]) -> tuple[Any, ...]:
    """The NumPy index that TensorFlow's three vectors and five bit masks stand for. It always gives a view."""
    require(begin.shape == end.shape == ranked(strides, "strides", 1).shape, "begin, end and strides must match")
    index: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True)):
        bit = 1 << position
        if masks["ellipsis_mask"] & bit:
            index.append(...)
        elif masks["new_axis_mask"] & bit:
            index.append(None)
        elif masks["shrink_axis_mask"] & bit:
            require(step > 0, "Only a stride of 1 is allowed on non-range indexing")
            index.append(start)
        else:
            index.append(
                slice(None if masks["begin_mask"] & bit else start, None if masks["end_mask"] & bit else stop, step)
            )
    return tuple(index) if ... in index else (*index, ...)


@kernel("StridedSlice")
def _strided_slice(x: Array, begin: Array, end: Array, strides: Array, *, attrs: dict[str, Any]) -> Any:
    return x[strided_index(begin, end, strides, attrs)]


@kernel("StridedSliceGrad")
def _strided_slice_grad(shape: Array, begin: Array, end: Array, strides: Array, dy: Array, *, attrs: Any) -> Array:
    result = zeros(vector(shape, "shape"), dy.dtype)
    part = result[strided_index(begin, end, strides, attrs)]
    require(part.shape == dy.shape, f"The shape of dy is {list(dy.shape)} instead of {list(part.shape)}")
    part[...] = dy
    return result


@kernel("TensorStridedSliceUpdate")
def _strided_slice_update(x: Array, begin: Array, end: Array, strides: Array, value: Array, *, attrs: Any) -> Array:
    result = x.copy()
    result[strided_index(begin, end, strides, attrs)] = value
    return result


def gather(params: Array, indices: Array, axis: int, batch_dims: int) -> Any:
    """Takes slices along `axis`. The first `batch_dims` axes of `params` and `indices` are paired."""
    axis = axis_of(axis, params.ndim)
    batch_dims += indices.ndim if batch_dims < 0 else 0
    batch = params.shape[:batch_dims]
    require(0 <= batch_dims <= axis and batch == indices.shape[:batch_dims], f"batch_dims of {batch_dims} does not fit")
    shape = (*params.shape[:axis], *indices.shape[batch_dims:], *params.shape[axis + 1 :])
    if not check_size(shape, params.dtype):
        return zeros(shape, params.dtype)
    check_indices(indices, params.shape[axis])
    if not batch_dims:
        return params.take(indices, axis)
    count = math.prod(batch)
    rows = params.reshape(count, math.prod(params.shape[batch_dims:axis]), params.shape[axis], -1)
    return np.take_along_axis(rows, indices.reshape(count, 1, -1, 1), 2).reshape(shape)


@kernel("GatherV2")
def _gather_v2(params: Array, indices: Array, axis: Array, *, batch_dims: int) -> Any:
    return gather(params, indices, scalar(axis, "axis") or max(batch_dims, 0), batch_dims)


def coordinates(indices: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
    """The NumPy index for a tensor whose last axis holds coordinates."""
    require(indices.ndim and indices.shape[-1] <= len(shape), f"Cannot index {list(shape)} by {list(indices.shape)}")
    index = tuple(np.moveaxis(indices, -1, 0))
    for along, size in zip(index, shape, strict=False):
        check_indices(np.asarray(along), size)
    return index


@kernel("GatherNd")
def gather_nd(params: Array, indices: Array) -> Any:
    """Takes the elements or slices whose coordinates are on the last axis of `indices`."""
    require(params.ndim, "params must be at least a vector")
    index = coordinates(indices, params.shape)
    shape = (*indices.shape[:-1], *params.shape[len(index) :])
    check_size(shape, params.dtype)
    return params[index] if index else np.broadcast_to(params, shape).copy()


def scatter(target: Array, index: tuple[Array, ...], updates: Array, combine: np.ufunc | None) -> None:
    """Changes `target` in place. Updates of one position all count; without `combine`, the last one wins."""
    if combine is np.subtract and target.dtype == bool:
        combine = np.logical_xor
    if combine is None:
        target[index] = updates
    elif len(index) == 1 and updates.ndim > index[0].ndim and target.flags.c_contiguous and target.size:
        _scatter_rows(target.reshape(len(target), -1), index[0].reshape(-1), updates, combine)
    else:
        combine.at(target, index, updates)


def _scatter_rows(target: Array, rows: Array, updates: Array, combine: np.ufunc) -> None:
    """`ufunc.at` is many times faster on vectors than on rows."""
    width = target.shape[1]
    positions = rows.astype(np.intp)[:, None] * width + np.arange(width)
    combine.at(target.reshape(-1), positions.reshape(-1), updates.reshape(-1))


def scatter_index(shape: tuple[int, ...], indices: Array, updates: Array) -> tuple[Array, ...]:
    """The NumPy index of a ScatterNd op, after checking that `updates` fits it."""
    require(shape and indices.ndim, "The target and the indices must be at least vectors")
    index = coordinates(indices[:, None] if indices.ndim == 1 else indices, shape)
    require(index, "The indices have no coordinates")
    wanted = (*index[0].shape, *shape[len(index) :])
    require(updates.shape == wanted, f"updates must have the shape {list(wanted)}, not {list(updates.shape)}")
    return index


@kernel("ScatterNd")
def _scatter_nd(indices: Array, updates: Array, shape: Array) -> Array:
    result = zeros(vector(shape, "shape"), updates.dtype)
    scatter(result, scatter_index(result.shape, indices, updates), updates, np.add)
    return result


def _tensor_scatter(combine: np.ufunc | None) -> Callable[[Array, Array, Array], Array]:
    def run(x: Array, indices: Array, updates: Array) -> Array:
        result = x.copy()
        scatter(result, scatter_index(x.shape, indices, updates), updates, combine)
        return result

    return run


COMBINERS: dict[str, np.ufunc | None] = {
    "Update": None,
    "Add": np.add,
    "Sub": np.subtract,
    "Min": np.minimum,
    "Max": np.maximum,
}
for _name, _combine in COMBINERS.items():
    kernel(f"TensorScatter{_name}")(_tensor_scatter(_combine))


@kernel("Where")
def _where(condition: Array) -> Array:
    require(condition.ndim, "The condition must be at least a vector")
    check_size((int(np.count_nonzero(condition)), condition.ndim), np.dtype(np.int64))
    return np.argwhere(condition)


@kernel("OneHot")
def _one_hot(indices: Array, depth: Array, on: Array, off: Array, *, axis: int) -> Array:
    require(-1 <= axis <= indices.ndim, f"axis must be -1 or in [0, {indices.ndim}]")
    check_size((*indices.shape, scalar(depth, "depth")), on.dtype)
    hot = indices[..., None] == np.arange(depth.item())
    return np.moveaxis(np.where(hot, ranked(on, "on_value", 0), ranked(off, "off_value", 0)), -1, axis)


@kernel("DynamicPartition")
def _dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    require(data.shape[: partitions.ndim] == partitions.shape, "data.shape must start with partitions.shape")
    check_indices(partitions, num_partitions)
    return [data[partitions == number] for number in range(num_partitions)]


@kernel("DynamicStitch", "ParallelDynamicStitch")
def _dynamic_stitch(indices: list[Array], data: list[Array]) -> Array:
    length = max(int(positions.max(initial=-1)) for positions in indices) + 1
    result = zeros((length, *data[0].shape[indices[0].ndim :]), data[0].dtype)
    for positions, values in zip(indices, data, strict=True):
        require(
            values.shape == positions.shape + result.shape[1:], "Each data must have its indices' shape and a row's"
        )
        check_indices(positions, length)
        result[positions, ...] = values
    return result


@kernel("UnravelIndex")
def _unravel_index(indices: Array, dims: Array) -> Array:
    return np.array(np.unravel_index(ranked(indices, "indices", 0, 1), vector(dims, "dims")))


@kernel("SparseToDense")
def _sparse_to_dense(indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool) -> Array:
    result = zeros(vector(shape, "output_shape"), values.dtype)
    result[...] = ranked(default, "default_value", 0)
    points = indices if ranked(indices, "sparse_indices", 0, 1, 2).ndim == 2 else indices.reshape(-1, 1)
    require(points.shape[1] == result.ndim, f"Each index must have {result.ndim} coordinates")
    require(values.shape in ((), (len(points),)), f"sparse_values must be a scalar or have the shape [{len(points)}]")
    index = coordinates(points, result.shape)
    if validate_indices and len(points) > 1:
        require((np.diff(np.ravel_multi_index(index, result.shape)) > 0).all(), "Indices are repeated or out of order")
    result[index] = values
    return result
