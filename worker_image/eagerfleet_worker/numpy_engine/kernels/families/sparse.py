"""Sparse tensors."""

import math
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, check_size
from eagerfleet_worker.numpy_engine.kernels.families.arithmetic import divide
from eagerfleet_worker.numpy_engine.kernels.families.indexing import coordinates, scatter
from eagerfleet_worker.numpy_engine.kernels.registry import (
    Family,
    axis_of,
    check_indices,
    ranked,
    require,
    vector,
    zeros,
)

kernel = Family(__name__)


def _dense_shape(indices: Array, values: Array, shape: Array) -> tuple[int, ...]:
    wanted = (len(ranked(values, "values", 1)), len(ranked(shape, "shape", 1)))
    require(indices.shape == wanted and shape.size, f"indices must have the shape {list(wanted)}")
    return tuple(shape.tolist())


@kernel("SparseTensorDenseMatMul", widen=True)
def _matmul(indices: Array, values: Array, shape: Array, b: Array, *, adjoint_a: bool, adjoint_b: bool) -> Array:
    sizes = _dense_shape(indices, values, shape)
    require(len(sizes) == b.ndim == 2, "Both inputs must be matrices")
    if adjoint_a:
        indices, values, sizes = indices[:, ::-1], values.conj(), sizes[::-1]
    b = b.conj().T if adjoint_b else b
    require(sizes[1] == len(b), f"Cannot multiply {list(sizes)} by {list(b.shape)}")
    product = zeros((sizes[0], b.shape[1]), b.dtype)
    check_size((len(values), b.shape[1]), b.dtype)
    rows, columns = coordinates(indices, sizes)
    scatter(product, (rows,), values[:, None] * b[columns], np.add)
    return product


@kernel("SparseReorder")
def _reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    _dense_shape(indices, values, shape)
    order = np.lexsort(indices.T[::-1])
    return indices[order], values[order]


@kernel("SparseReshape")
def _reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Any, list[int]]:
    old, new = vector(shape, "input_shape"), vector(new_shape, "new_shape")
    if -1 in new:
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    require(min(new, default=0) >= 0 and math.prod(old) == math.prod(new), f"Cannot reshape {old} to {new_shape}")
    require(ranked(indices, "input_indices", 2).shape[1] == len(old), f"Each index must have {len(old)} coordinates")
    return np.stack(np.unravel_index(np.ravel_multi_index(tuple(indices.T), old), new), -1), new


@kernel("SparseFillEmptyRows")
def _fill_empty_rows(indices: Array, values: Array, shape: Array, default: Array) -> tuple[Array, ...]:
    """Also returns which rows were empty, and where each given value went."""
    rows = check_size(_dense_shape(indices, values, shape)[:1], indices.dtype)
    check_indices(indices[:, 0], rows)
    is_empty = np.bincount(indices[:, 0], minlength=rows) == 0
    added = zeros((int(is_empty.sum()), len(shape)), indices.dtype)
    added[:, 0] = np.flatnonzero(is_empty)
    all_indices = np.concatenate([indices, added])
    all_values = np.concatenate([values, np.full(len(added), ranked(default, "default_value", 0))])
    order = np.argsort(all_indices[:, 0], kind="stable")
    return all_indices[order], all_values[order], is_empty, np.argsort(order)[: len(values)]


@kernel("SparseFillEmptyRowsGrad", widen=True)
def _fill_empty_rows_gradient(positions: Array, dy: Array) -> tuple[Array, Any]:
    check_indices(ranked(positions, "reverse_index_map", 1), len(ranked(dy, "grad_values", 1)))
    return dy[positions], np.delete(dy, positions).sum()


@kernel("SparseTensorDenseAdd", widen=True)
def _add_to_dense(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
    require(_dense_shape(indices, values, shape) == dense.shape, f"Cannot add {shape} to {list(dense.shape)}")
    total = dense.copy()
    scatter(total, coordinates(indices, dense.shape), values, np.add)
    return total


def _paired(indices: Array, values: Array, shape: Array, dense: Array) -> Any:
    """The elements of `dense` at the sparse tensor's places."""
    sizes = _dense_shape(indices, values, shape)
    return np.broadcast_to(dense, sizes)[coordinates(indices, sizes)]


@kernel("SparseDenseCwiseMul", widen=True)
def _multiply_by_dense(indices: Array, values: Array, shape: Array, dense: Array) -> Any:
    return values * _paired(indices, values, shape, dense)


@kernel("SparseDenseCwiseDiv", widen=True)
def _divide_by_dense(indices: Array, values: Array, shape: Array, dense: Array) -> Any:
    divisors = _paired(indices, values, shape, dense)
    require(divisors.all(), "Cannot divide by zero")
    return divide(values, divisors)


@kernel("SparseReduceSum", widen=True)
def _reduce_sum(indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool) -> Array:
    sizes = _dense_shape(indices, values, shape)
    reduced = {axis_of(axis, len(sizes)) for axis in axes.reshape(-1).tolist()}
    total = zeros([1 if axis in reduced else size for axis, size in enumerate(sizes)], values.dtype)
    places = tuple(each * (axis not in reduced) for axis, each in enumerate(coordinates(indices, sizes)))
    scatter(total, places, values, np.add)
    return total if keep_dims else total.squeeze(tuple(reduced))
