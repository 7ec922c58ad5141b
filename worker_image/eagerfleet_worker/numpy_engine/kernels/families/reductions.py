"""Reductions, scans, sorting and counting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, DType, check_size
from eagerfleet_worker.numpy_engine.kernels.families.arithmetic import divide
from eagerfleet_worker.numpy_engine.kernels.registry import Family, axis_of, ranked, require, scalar, vector, zeros

kernel = Family(__name__, widen=True)

_MAX_NAIVE_TERMS = 4096


def extreme(dtype: DType, *, high: bool) -> Any:
    """The highest or lowest value of a type, which is the identity of a minimum or a maximum."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if high else np.iinfo(dtype).min
    return np.inf if high else -np.inf


def _mean(x: Array, axis: tuple[int, ...], keepdims: bool) -> Any:
    count = math.prod(x.shape[index] for index in axis)
    if x.dtype.kind not in "iu":
        return x.sum(axis, keepdims=keepdims) / count
    total = np.asarray(x.sum(axis, keepdims=keepdims))
    return divide(total, np.array(max(count, 1), total.dtype))


def _norm(x: Array, axis: tuple[int, ...], keepdims: bool) -> Any:
    return np.sqrt((x * x.conj()).sum(axis, x.dtype, keepdims=keepdims))


def _reduction(reduce: Callable[[Array, tuple[int, ...], bool], Any]) -> Callable[..., Any]:
    def run(x: Array, axes: Array, *, keep_dims: bool) -> Any:
        axis = tuple([axis_of(index, x.ndim) for index in axes.reshape(-1).tolist()])
        if not x.size:
            check_size([size for index, size in enumerate(x.shape) if index not in axis], x.dtype)
        elif x.size > _MAX_NAIVE_TERMS and x.dtype.kind in "fc" and x.ndim - 1 in axis:
            # NumPy keeps rounding errors small only along the axis that is contiguous.
            x = np.ascontiguousarray(x)
        return reduce(x, axis, keep_dims)

    return run


REDUCTIONS: dict[str, Callable[[Array, tuple[int, ...], bool], Any]] = {
    "Sum": lambda x, axis, keep: x.sum(axis, x.dtype, keepdims=keep),
    "Prod": lambda x, axis, keep: x.prod(axis, x.dtype, keepdims=keep),
    "Max": lambda x, axis, keep: x.max(axis, keepdims=keep, initial=extreme(x.dtype, high=False)),
    "Min": lambda x, axis, keep: x.min(axis, keepdims=keep, initial=extreme(x.dtype, high=True)),
    "All": lambda x, axis, keep: x.all(axis, keepdims=keep),
    "Any": lambda x, axis, keep: x.any(axis, keepdims=keep),
    "Mean": _mean,
    "EuclideanNorm": _norm,
}
for _op, _reduce in REDUCTIONS.items():
    kernel(_op)(_reduction(_reduce))


def _position_of_extreme(*, high: bool) -> Callable[[Array, Array], Any]:
    def run(x: Array, dimension: Array) -> Any:
        axis = axis_of(scalar(dimension, "dimension"), x.ndim)
        require(x.shape[axis], f"Reduction axis {axis} is empty in shape {list(x.shape)}")
        if x.dtype.kind == "f" and (nan := np.isnan(x)).any():
            x = np.where(nan, extreme(x.dtype, high=not high), x)
        return x.argmax(axis) if high else x.argmin(axis)

    return run


kernel("ArgMax")(_position_of_extreme(high=True))
kernel("ArgMin")(_position_of_extreme(high=False))


def _scan(combine: np.ufunc) -> Callable[..., Any]:
    def run(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Any:
        index = axis_of(scalar(axis, "axis"), x.ndim)
        step = -1 if reverse else 1
        scanned = combine.accumulate(np.moveaxis(x, index, 0)[::step], 0, x.dtype)
        if exclusive:
            scanned = np.concatenate([np.full_like(scanned[:1], combine.identity), scanned[:-1]])
        return np.moveaxis(scanned[::step], 0, index)

    return run


kernel("Cumsum")(_scan(np.add))
kernel("Cumprod")(_scan(np.multiply))
kernel("CumulativeLogsumexp")(_scan(np.logaddexp))


@kernel("L2Loss")
def _l2_loss(x: Array) -> Any:
    return np.square(x).sum() / 2


@kernel("TopKV2")
def _top_k(x: Array, k: Array) -> tuple[Array, Array]:
    count = scalar(k, "k")
    require(x.ndim and 0 <= count <= x.shape[-1], f"Cannot take the top {count} of shape {list(x.shape)}")
    # Sorting the reversed rows leaves equal values in their own order.
    order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., :count]
    return np.take_along_axis(x, order, -1), order


@kernel("NthElement")
def _nth_element(x: Array, n: Array, *, reverse: bool) -> Any:
    rank = scalar(n, "n")
    require(x.ndim and 0 <= rank < x.shape[-1], f"There is no element {rank} in shape {list(x.shape)}")
    position = -1 - rank if reverse else rank
    return np.partition(x, position)[..., position]


@kernel("InTopKV2")
def _in_top_k(predictions: Array, targets: Array, k: Array) -> Any:
    rows, classes = ranked(predictions, "predictions", 2).shape
    require(targets.shape == (rows,), f"targets must have the shape [{rows}]")
    if not classes:
        return np.zeros(rows, bool)
    known = (targets >= 0) & (targets < classes)
    own = predictions[np.arange(rows), np.where(known, targets, 0)]
    return known & np.isfinite(predictions).all(1) & ((predictions > own[:, None]).sum(1) < scalar(k, "k"))


def _first_seen(x: Array) -> tuple[Array, Array, Array]:
    """The positions of the distinct elements in order of appearance, each element's number, and their counts."""
    _, first, inverse, counts = np.unique(ranked(x, "x", 1), True, True, True, equal_nan=False)
    order = np.argsort(first)
    return first[order], np.argsort(order)[inverse], counts[order]


@kernel("Unique")
def _unique(x: Array) -> tuple[Array, Array]:
    first, numbers, _ = _first_seen(x)
    return x[first], numbers


@kernel("UniqueWithCounts")
def _unique_with_counts(x: Array) -> tuple[Array, Array, Array]:
    first, numbers, counts = _first_seen(x)
    return x[first], numbers, counts


@kernel("UniqueWithCountsV2")
def _unique_slices_with_counts(x: Array, axes: Array) -> tuple[Array, Array, Array]:
    require(len(ranked(axes, "axis", 1)) <= 1, "There can be one axis at most")
    axis = axis_of(axes.item(), x.ndim) if axes.size else 0
    slices = np.moveaxis(x if axes.size else ranked(x, "x", 1), axis, 0)
    check_size(slices.shape[:1], np.dtype(np.int64))
    labels: dict[tuple[Any, ...], int] = {}
    labelled = [labels.setdefault(tuple(each.reshape(-1).tolist()), len(labels)) for each in slices[:, None]]
    first, numbers, counts = _first_seen(np.array(labelled, np.int64))
    return x.take(first, axis), numbers, counts


@kernel("UniqueV2")
def _unique_slices(x: Array, axes: Array) -> tuple[Array, Array]:
    return _unique_slices_with_counts(x, axes)[:2]


@kernel("HistogramFixedWidth")
def _histogram(x: Array, value_range: Array, nbins: Array) -> Array:
    low, high = vector(value_range, "value_range")
    count = scalar(nbins, "nbins")
    require(low < high and count > 0, "value_range must rise, and nbins must be positive")
    require(not np.isnan(x).any(), "Histogram values must not contain NaN")
    check_size([count], np.dtype(np.int64))
    bins = ((x.astype(np.float64) - low) / ((high - low) / count)).clip(0, count - 1)
    return np.bincount(bins.astype(np.int64).reshape(-1), minlength=count)


@kernel("Bincount")
def _bincount(x: Array, size: Array, weights: Array) -> Array:
    require(not weights.size or weights.shape == x.shape, "weights must be empty or have the shape of the input")
    return _dense_bincount(x.reshape(-1), size, weights.reshape(-1), binary_output=False)


@kernel("DenseBincount")
def _dense_bincount(x: Array, size: Array, weights: Array, *, binary_output: bool) -> Array:
    require(not weights.size or weights.shape == x.shape, "weights must be empty or have the shape of the input")
    require(not (ranked(x, "input", 1, 2) < 0).any(), "Input arr must be non-negative")
    counts = zeros((*x.shape[:-1], scalar(size, "size")), weights.dtype)
    counted = x < size
    bins = (*np.nonzero(counted)[:-1], x[counted])
    if binary_output:
        counts[bins] = 1
    else:
        np.add.at(counts, bins, weights[counted] if weights.size else 1)
    return counts


def _bound(side: Any) -> Callable[[Array, Array], Any]:
    def run(ordered: Array, values: Array) -> Any:
        require(ordered.ndim == values.ndim == 2 and len(ordered) == len(values), "Both inputs need the same rows")
        found = [np.searchsorted(row, wanted, side) for row, wanted in zip(ordered, values, strict=True)]
        positions = np.reshape(found, values.shape)
        # No element is less than NaN, though NumPy sorts it last.
        return np.where(values != values, 0, positions) if side == "left" else positions

    return run


kernel("LowerBound")(_bound("left"))
kernel("UpperBound")(_bound("right"))


@kernel("Bucketize")
def _bucketize(x: Array, *, boundaries: list[float]) -> Any:
    require(boundaries == sorted(boundaries), "Expected sorted boundaries")
    return np.searchsorted(boundaries, x, "right")


@kernel("ListDiff")
def _list_diff(x: Array, y: Array) -> tuple[Array, Array]:
    kept = np.flatnonzero(~np.isin(ranked(x, "x", 1), ranked(y, "y", 1)))
    return x[kept], kept
