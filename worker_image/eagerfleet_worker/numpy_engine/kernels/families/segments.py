"""Reductions over segments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, DType, dtype_named
from eagerfleet_worker.numpy_engine.kernels.families.arithmetic import divide
from eagerfleet_worker.numpy_engine.kernels.families.indexing import gather, scatter
from eagerfleet_worker.numpy_engine.kernels.registry import Family, check_indices, ranked, require, scalar, zeros

kernel = Family(__name__, widen=True)


def _neutral(combine: np.ufunc, dtype: DType) -> Any:
    if combine.identity is not None:
        return combine.identity
    if dtype.kind == "V":
        highest = float(np.array(0x7F7F, np.uint16).view(dtype_named("bfloat16")))
        return highest if combine is np.minimum else -highest
    limits: Any = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype)
    return limits.max if combine is np.minimum else limits.min


def _combine(data: Array, ids: Array, count: int, combine: np.ufunc, start: Any) -> Array:
    """Rows with a negative id are dropped."""
    require(data.shape[: ids.ndim] == ids.shape, f"data.shape {list(data.shape)} must start with {list(ids.shape)}")
    result = zeros((count, *data.shape[ids.ndim :]), data.dtype)
    if start:
        result[...] = start
    if not ids.ndim or ids.min(initial=0) < 0:
        data, ids = data[ids >= 0], ids[ids >= 0]
    if data.size:
        check_indices(ids, count)
        scatter(result, (ids,), data, combine)
    return result


def _unsorted(combine: np.ufunc) -> Callable[..., Array]:
    def run(data: Array, ids: Array, count: Array, *, T: DType) -> Array:
        return _combine(data, ids, scalar(count, "num_segments"), combine, _neutral(combine, T))

    return run


def _sizes(ids: Array, result: Array) -> Array:
    """The number of rows in each segment, shaped to broadcast against `result`."""
    return np.bincount(ids, minlength=len(result)).reshape(-1, *[1] * (result.ndim - 1))


def _combine_sorted(data: Array, ids: Array, combine: np.ufunc, count: int | None = None) -> Array:
    require(
        not (np.diff(ranked(ids, "segment_ids", 1), prepend=0) < 0).any(), "segment ids must be >= 0 and increasing"
    )
    count = int(ids.max(initial=-1)) + 1 if count is None else count
    check_indices(ids, count)
    if combine.identity is not None:
        return _combine(data, ids, count, combine, combine.identity)
    result = _combine(data, ids, count, combine, 0)
    first = np.flatnonzero(np.diff(ids, prepend=-1))
    if len(first):
        result[ids[first]] = combine.reduceat(data, first)
    return result


def _sorted(combine: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda data, ids: _combine_sorted(data, ids, combine)


for _name, _ufunc in {"Sum": np.add, "Prod": np.multiply, "Min": np.minimum, "Max": np.maximum}.items():
    kernel(f"UnsortedSegment{_name}")(_unsorted(_ufunc))
    kernel(f"Segment{_name}")(_sorted(_ufunc))


@kernel("SegmentMean")
def _segment_mean(data: Array, ids: Array) -> Any:
    total = _combine_sorted(data, ids, np.add)
    return divide(total, np.maximum(_sizes(ids, total), 1).astype(total.dtype))


def _sparse(power: float) -> Callable[..., Any]:
    """Sums the chosen rows, and divides by that power of their number."""

    def run(data: Array, indices: Array, ids: Array, count: Array | None = None) -> Any:
        rows = gather(data, ranked(indices, "indices", 1), 0, 0)
        total = _combine_sorted(rows, ids, np.add, None if count is None else scalar(count, "num_segments"))
        return total / np.maximum(_sizes(ids, total), 1) ** power if power else total

    return run


def _sparse_gradient(power: float) -> Callable[..., Array]:
    def run(grad: Array, indices: Array, ids: Array, rows: Array) -> Array:
        shares = gather(grad, ranked(ids, "segment_ids", 1), 0, 0) / _sizes(ids, grad)[ids] ** power
        check_indices(ranked(indices, "indices", 1), scalar(rows, "output_dim0"))
        return _combine(shares.astype(grad.dtype), indices, rows.item(), np.add, 0)

    return run


def _compact_gradient(power: float) -> Callable[..., tuple[Array, Array]]:
    """Only the rows that were chosen, and which they are."""

    def run(grad: Array, indices: Array, ids: Array, rows: Array) -> tuple[Array, Array]:
        check_indices(ranked(indices, "indices", 1), scalar(rows, "dense_output_dim0"))
        chosen, positions = np.unique(indices, return_inverse=True)
        return _sparse_gradient(power)(grad, positions, ids, np.array(len(chosen))), chosen

    return run


for _name, _power in {"Sum": 0.0, "Mean": 1.0, "SqrtN": 0.5}.items():
    kernel(f"SparseSegment{_name}", f"SparseSegment{_name}WithNumSegments")(_sparse(_power))
    kernel(f"SparseSegment{_name}Grad")(_sparse_gradient(_power))
    kernel(f"SparseSegment{_name}GradV2")(_compact_gradient(_power))
