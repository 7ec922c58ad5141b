"""Matrix products, diagonals and bands."""

import math
from typing import Any

import numpy as np

from eagerfleet_proto.status import invalid
from eagerfleet_proto.tensorflow.tensors import Array, DType, check_size
from eagerfleet_worker.numpy_engine.kernels.registry import Family, ranked, require, same_shape, scalar, zeros

kernel = Family(__name__, widen=True)


def adjoint(x: Array) -> Array:
    """The conjugate transpose of each matrix in a batch."""
    return (x.conj() if x.dtype.kind == "c" else x).swapaxes(-1, -2)


def _for_blas(x: Array) -> Array:
    """Before version 2.3, NumPy multiplies broadcast, reversed and strided views in a slow loop of its own."""
    return x if min(x.strides[-2:]) == x.itemsize else np.ascontiguousarray(x)


def _product(a: Array, b: Array) -> Any:
    if a.shape[-1] != b.shape[-2]:
        raise invalid(f"Matrix size-incompatible: In[0]: {list(a.shape)}, In[1]: {list(b.shape)}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if a.ndim + b.ndim > 4 else ()
    check_size((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    return _for_blas(a) @ _for_blas(b)


@kernel("MatMul", "_MklMatMul")
def matmul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Any:
    """The product of two matrices, either of which may be transposed first."""
    ranked(a, "In[0]", 2)
    ranked(b, "In[1]", 2)
    return _product(a.T if transpose_a else a, b.T if transpose_b else b)


@kernel("BatchMatMulV2", "BatchMatMulV3", "_MklBatchMatMulV2")
def batch_matmul(x: Array, y: Array, *, adj_x: bool, adj_y: bool, Tout: DType | None = None) -> Any:
    """The products of two batches of matrices, whose batch axes broadcast."""
    require(min(x.ndim, y.ndim) >= 2, "Both inputs must have rank 2 or more")
    if Tout is not None and Tout.kind in "iu":
        x, y = x.astype(Tout), y.astype(Tout)
    return _product(adjoint(x) if adj_x else x, adjoint(y) if adj_y else y)


@kernel("BatchMatMul", "_MklBatchMatMul")
def _batch_matmul_unbroadcast(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Any:
    require(x.shape[:-2] == y.shape[:-2], f"The batch sizes differ: {list(x.shape)} vs. {list(y.shape)}")
    return batch_matmul(x, y, adj_x=adj_x, adj_y=adj_y)


@kernel("Einsum", "_MklEinsum")
def _einsum(inputs: list[Array], *, equation: str) -> Any:
    terms, arrow, result = equation.partition("->")
    require(arrow and len(inputs) == terms.count(",") + 1 <= 2, f"{equation!r} does not fit {len(inputs)} inputs")
    sizes: dict[str, int] = {}
    batches = []
    for term, x in zip(terms.split(","), inputs, strict=True):
        head, dots, tail = term.partition("...")
        spare = x.ndim - len(head + tail)
        require(spare == 0 or (dots and spare > 0), f"{term!r} does not fit the shape {list(x.shape)}")
        batches.append(x.shape[len(head) : len(head) + spare])
        for label, size in zip(head + tail, x.shape[: len(head)] + x.shape[len(head) + spare :], strict=True):
            require(sizes.setdefault(label, size) == size, f"The sizes of {label!r} differ in {equation!r}")
    labels = result.replace("...", "", 1)
    require(set(labels) <= set(sizes), f"The result of {equation!r} has a label that no input has")
    check_size([*np.broadcast_shapes(*batches), *(sizes[label] for label in labels)], inputs[0].dtype)
    distinct = "".join(dict.fromkeys(labels))
    if distinct == labels:
        return np.einsum(equation, *inputs, optimize=inputs[0].size > 512)
    # A repeated label asks for a diagonal, as in the gradient of a trace.
    require(labels == result, "A result cannot have both an ellipsis and a repeated label")
    inflated = zeros([sizes[label] for label in labels], inputs[0].dtype)
    np.einsum(f"{labels}->{distinct}", inflated)[...] = np.einsum(f"{terms}->{distinct}", *inputs)
    return inflated


@kernel("Cross")
def _cross(a: Array, b: Array) -> Array:
    same_shape(a, b)
    require(a.shape[-1:] == (3,), "The last size must be 3")
    return np.cross(a, b)


@kernel("Diag")
def _diag(diagonal: Array) -> Array:
    require(diagonal.ndim, "The input must be at least a vector")
    check_size(diagonal.shape * 2, diagonal.dtype)
    return np.diag(diagonal.reshape(-1)).reshape(diagonal.shape * 2)


@kernel("DiagPart")
def _diag_part(x: Array) -> Array:
    half = x.shape[: x.ndim // 2]
    require(x.shape == half * 2, f"The shape {list(x.shape)} is not one shape twice over")
    return x.reshape([math.prod(half)] * 2).diagonal().reshape(half)


@kernel("MatrixBandPart", widen=False)
def _band_part(x: Array, num_lower: Array, num_upper: Array) -> Array:
    require(x.ndim >= 2, "The input must have rank 2 or more")
    rows, columns = x.shape[-2:]
    lower, upper = scalar(num_lower, "num_lower"), scalar(num_upper, "num_upper")
    require(lower <= rows and upper <= columns, f"The band is wider than the {rows} by {columns} matrix")
    if not x.size:
        return x
    offset = np.arange(columns) - np.arange(rows)[:, None]
    inside = ((lower < 0) | (-offset <= lower)) & ((upper < 0) | (offset <= upper))
    return np.where(inside, x, zeros((), x.dtype))


def _band(k: Array) -> tuple[int, int]:
    require(k.ndim <= 1 and k.size in (1, 2), "k must hold one or two offsets")
    low, high = int(k.flat[0]), int(k.flat[-1])
    require(low <= high, f"The lower diagonal {low} is above the upper one {high}")
    return low, high


class _Diagonals:
    """Where a band of a matrix lies in TensorFlow's packed form: one diagonal a row, from the highest down."""

    def __init__(self, rows: int, columns: int, k: Array, align: str) -> None:
        low, high = _band(k)
        for offset in (low, high):
            require(-rows < offset < columns or offset == 0, f"A {rows} by {columns} matrix has no diagonal {offset}")
        length = min(rows + min(high, 0), columns - max(low, 0))
        self.shape = (length,) if low == high else (high - low + 1, length)
        check_size(self.shape, np.dtype(np.int64))
        offsets = np.arange(high, low - 1, -1)[:, None]
        lengths = np.minimum(rows + np.minimum(offsets, 0), columns - np.maximum(offsets, 0))
        left = np.where(offsets >= 0, align.startswith("LEFT"), align.endswith("LEFT"))
        steps = np.arange(length) - np.where(left, 0, length - lengths)
        used = (steps >= 0) & (steps < lengths)
        self.packed = (..., used.reshape(self.shape))
        self.unpacked = (..., (steps - np.minimum(offsets, 0))[used], (steps + np.maximum(offsets, 0))[used])


@kernel("MatrixDiagPartV3", widen=False)
def _matrix_diag_part(x: Array, k: Array, padding: Array, *, align: str) -> Array:
    require(x.ndim >= 2, "The input must have rank 2 or more")
    band = _Diagonals(x.shape[-2], x.shape[-1], k, align)
    result = np.full(x.shape[:-2] + band.shape, ranked(padding, "padding_value", 0))
    result[band.packed] = x[band.unpacked]
    return result


@kernel("MatrixSetDiagV3", widen=False)
def _matrix_set_diag(x: Array, diagonal: Array, k: Array, *, align: str) -> Array:
    require(x.ndim >= 2, "The input must have rank 2 or more")
    band = _Diagonals(x.shape[-2], x.shape[-1], k, align)
    require(diagonal.shape == x.shape[:-2] + band.shape, f"A diagonal of shape {list(diagonal.shape)} does not fit")
    result = x.copy()
    result[band.unpacked] = diagonal[band.packed]
    return result


@kernel("MatrixDiagV3", widen=False)
def _matrix_diag(diagonal: Array, k: Array, num_rows: Array, num_cols: Array, padding: Array, *, align: str) -> Array:
    low, high = _band(k)
    require(diagonal.ndim > (low != high), "The diagonal has too few dimensions")
    least_rows, least_columns = diagonal.shape[-1] - min(high, 0), diagonal.shape[-1] + max(low, 0)
    rows, columns = scalar(num_rows, "num_rows"), scalar(num_cols, "num_cols")
    if rows == columns == -1:
        rows = columns = max(least_rows, least_columns)
    shape = (least_rows if rows == -1 else rows, least_columns if columns == -1 else columns)
    shape = (*diagonal.shape[: -1 if low == high else -2], *shape)
    check_size(shape, diagonal.dtype)
    return _matrix_set_diag(np.broadcast_to(ranked(padding, "padding_value", 0), shape), diagonal, k, align=align)
