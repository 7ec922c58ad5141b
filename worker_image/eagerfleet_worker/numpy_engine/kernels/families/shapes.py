"""Constants, shapes and rearranging."""

import math
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import VARIANT, Array, DType, Value, check_size
from eagerfleet_worker.numpy_engine.kernels import variants
from eagerfleet_worker.numpy_engine.kernels.registry import (
    Family,
    axis_of,
    ranked,
    require,
    scalar,
    vector,
    widened,
    zeros,
)

kernel = Family(__name__)


@kernel("Const", "HostConst")
def _constant(*, value: Value, dtype: DType) -> Value:
    require(getattr(value, "dtype", None) is not None and value.dtype == dtype, "The value is no tensor of that dtype")
    return value


@kernel(
    "Identity",
    "IdentityN",
    "_EagerConst",
    "Snapshot",
    "StopGradient",
    "PreventGradient",
    "DeepCopy",
    "GuaranteeConst",
    "PlaceholderWithDefault",
)
def _identity(x: Any) -> Any:
    return x


@kernel("Shape")
def _shape_of(x: Value) -> tuple[int, ...]:
    return x.shape


@kernel("ShapeN")
def _shapes_of(inputs: list[Value]) -> list[tuple[int, ...]]:
    return [x.shape for x in inputs]


@kernel("Rank")
def _rank_of(x: Value) -> int:
    return len(x.shape)


@kernel("Size")
def _size_of(x: Value) -> int:
    return math.prod(x.shape)


@kernel("ZerosLike")
def _zeros_like(x: Any) -> Any:
    if x.dtype == VARIANT:
        return variants.zeros_like(x)
    return zeros(x.shape, x.dtype)


@kernel("OnesLike")
def _ones_like(x: Array) -> Array:
    return np.ones(x.shape, x.dtype)


@kernel("Fill")
def _fill(dims: Array, value: Array) -> Array:
    shape = ranked(dims, "dims", 0, 1).reshape(-1).tolist()
    require(value.shape in ((), (1,)), f"value must be a scalar, but has shape {list(value.shape)}")
    check_size(shape, value.dtype)
    return np.full(shape, value.reshape(()))


@kernel("Empty")
def _empty(shape: Array, *, dtype: DType) -> Array:
    return zeros(vector(shape, "shape"), dtype)


@kernel("Range", widen=True)
def _arange(start: Array, limit: Array, delta: Array) -> Any:
    first, last, step = start.item(), limit.item(), delta.item()
    require(step != 0, "Requires delta != 0")
    require(first <= last if step > 0 else first >= last, f"Cannot reach {last} from {first} in steps of {step}")
    count = -((first - last) // step) if start.dtype.kind in "iu" else math.ceil(abs((limit - start) / delta).item())
    check_size([count], np.dtype(np.int64))
    return start.reshape(()) + np.arange(count).astype(start.dtype) * delta.reshape(())


@kernel("LinSpace", widen=True)
def _linspace(start: Array, stop: Array, num: Array) -> Any:
    require(scalar(num, "num") > 0, "Requires num > 0")
    steps = np.linspace(scalar(start, "start"), scalar(stop, "stop"), check_size([num.item()], np.dtype(np.float64)))
    steps[0] = start
    return steps


@kernel("Reshape")
def _reshape(x: Any, shape: Array) -> Any:
    sizes = ranked(shape, "shape", 0, 1).reshape(-1).tolist()
    require(min(sizes, default=0) >= -1, f"Shape {sizes} has a negative size")
    if x.dtype.names and not sizes:
        return x
    if -1 in sizes and 0 in sizes:
        # Sizes of zero are left out on both sides when the missing one is inferred.
        sizes[sizes.index(-1)] = math.prod(filter(None, x.shape)) // -math.prod(filter(None, sizes))
    return x.reshape(sizes)


@kernel("ExpandDims")
def _expand_dims(x: Array, dim: Array) -> Array:
    return np.expand_dims(x, axis_of(dim.item(), x.ndim + 1))


@kernel("Squeeze")
def _squeeze(x: Array, *, squeeze_dims: list[int]) -> Array:
    return x.squeeze(tuple({axis_of(axis, x.ndim) for axis in squeeze_dims}) or None)


@kernel("Transpose")
def transpose(x: Array, perm: Array) -> Array:
    """A view with the axes in the order of `perm`."""
    return x.transpose(vector(perm, "perm"))


@kernel("ConjugateTranspose")
def conjugate_transpose(x: Array, perm: Array) -> Array:
    """Like `transpose`, and conjugates complex numbers."""
    return transpose(x.conj() if x.dtype.kind == "c" else x, perm)


@kernel("InvertPermutation")
def _invert_permutation(x: Array) -> Array:
    require(np.array_equal(np.sort(ranked(x, "x", 1)), np.arange(len(x))), "The input is no permutation")
    return np.argsort(x)


@kernel("EnsureShape")
def _ensure_shape(x: Value, *, shape: Any) -> Value:
    dims = x.shape if shape.dims is None else shape.dims
    fits = len(dims) == len(x.shape) and all(want in (-1, size) for want, size in zip(dims, x.shape, strict=False))
    require(fits, f"Shape of tensor {list(x.shape)} is not compatible with expected shape {list(dims)}")
    return x


@kernel("BroadcastTo")
def _broadcast_to(x: Array, shape: Array) -> Array:
    sizes = ranked(shape, "shape", 0, 1).reshape(-1).tolist()
    check_size(sizes, x.dtype)
    return np.broadcast_to(x, sizes)


def _aligned(s0: Array, s1: Array) -> tuple[list[int], list[int]]:
    a, b = vector(s0, "s0"), vector(s1, "s1")
    left, right = [1] * (len(b) - len(a)) + a, [1] * (len(a) - len(b)) + b
    require(all(x == y or 1 in (x, y) for x, y in zip(left, right, strict=True)), f"Incompatible shapes: {a} vs. {b}")
    return left, right


@kernel("BroadcastArgs")
def _broadcast_args(s0: Array, s1: Array) -> list[int]:
    return [y if x == 1 else x for x, y in zip(*_aligned(s0, s1), strict=True)]


@kernel("BroadcastGradientArgs")
def _broadcast_gradient_args(s0: Array, s1: Array) -> list[list[int]]:
    if vector(s0, "s0") == vector(s1, "s1"):
        return [[], []]
    return [[axis for axis, size in enumerate(shape) if size == 1] for shape in _aligned(s0, s1)]


@kernel("Tile")
def _tile(x: Array, multiples: Array) -> Array:
    counts = vector(multiples, "multiples")
    require(len(counts) == x.ndim and min(counts, default=0) >= 0, f"Cannot tile {list(x.shape)} by {counts}")
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return np.tile(x, counts) if check_size(shape, x.dtype) else zeros(shape, x.dtype)


@kernel("Pack")
def _pack(values: list[Array], *, axis: int) -> Array:
    check_size((len(values), *values[0].shape), values[0].dtype)
    return np.stack(values, axis)


@kernel("Unpack")
def _unpack(x: Array, *, num: int, axis: int) -> list[Array]:
    stacked = np.moveaxis(x, axis, 0)
    require(len(stacked) == num, f"Input shape axis {axis} must equal {num}, got shape {list(x.shape)}")
    return [stacked[index, ...] for index in range(num)]


@kernel("ConcatV2")
def _concat(values: list[Array], axis: Array) -> Array:
    check_size([sum(value.size for value in values)], values[0].dtype)
    return np.concatenate(values, axis.item())


@kernel("ConcatOffset")
def _concat_offset(axis: Array, shapes: list[Array]) -> list[Array]:
    table = ranked(np.stack(shapes), "the shapes together", 2)
    index = axis_of(scalar(axis, "concat_dim"), table.shape[1])
    require((np.delete(table - table[0], index, 1) == 0).all(), "The shapes must match on all other axes")
    offsets = np.zeros_like(table)
    offsets[1:, index] = np.cumsum(table[:-1, index])
    return list(offsets)


@kernel("Split")
def _split(axis: Array, x: Array, *, num_split: int) -> list[Array]:
    return np.split(x, num_split, axis_of(scalar(axis, "split_dim"), x.ndim))


@kernel("SplitV")
def _split_by_sizes(x: Array, size_splits: Array, axis: Array, *, num_split: int) -> list[Array]:
    index, sizes = axis_of(axis.item(), x.ndim), vector(size_splits, "size_splits")
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[index] - sum(sizes) - 1
    fits = len(sizes) == num_split and min(sizes) >= 0 and sum(sizes) == x.shape[index]
    require(fits, f"Cannot split {x.shape[index]} into {num_split} parts of sizes {size_splits.tolist()}")
    return np.split(x, np.cumsum(sizes[:-1], dtype=np.int64), index)


def _paddings(x: Array, paddings: Array) -> list[list[int]]:
    require(paddings.shape == (x.ndim, 2), f"paddings must have the shape [{x.ndim}, 2], not {list(paddings.shape)}")
    require((paddings >= 0).all(), "Paddings must be non-negative")
    return paddings.tolist()  # type: ignore[no-any-return]


@kernel("Pad", "PadV2")
def pad(x: Array, paddings: Array, value: Array | None = None) -> Array:
    """Surrounds x with `value`, or with zeros. `paddings` has the widths before and after each axis."""
    widths = list(zip(x.shape, _paddings(x, paddings), strict=True))
    padded = zeros([before + size + after for size, (before, after) in widths], x.dtype)
    if value is not None:
        padded[...] = ranked(value, "constant_values", 0)
    inside: list[Any] = [slice(before, before + size) for size, (before, _) in widths]
    padded[(*inside, ...)] = x
    return padded


def _mirrored(size: int, before: int, after: int, mode: str) -> Array:
    """For each position along a padded axis, the position that it copies."""
    most = size - (mode == "REFLECT")
    require(max(before, after) <= most, f"Paddings {before} and {after} are too large for a size of {size}")
    return np.pad(np.arange(size), (before, after), "reflect" if mode == "REFLECT" else "symmetric")


@kernel("MirrorPad")
def _mirror_pad(x: Array, paddings: Array, *, mode: str) -> Array:
    widths = _paddings(x, paddings)
    check_size([size + sum(width) for size, width in zip(x.shape, widths, strict=True)], x.dtype)
    for axis, (before, after) in enumerate(widths):
        x = x.take(_mirrored(x.shape[axis], before, after, mode), axis)
    return x


@kernel("MirrorPadGrad", widen=True)
def _mirror_pad_grad(x: Array, paddings: Array, *, mode: str) -> Array:
    for axis, (before, after) in enumerate(_paddings(x, paddings)):
        size = x.shape[axis] - before - after
        folded = zeros((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)
        np.add.at(np.moveaxis(folded, axis, 0), _mirrored(size, before, after, mode), np.moveaxis(x, axis, 0))
        x = folded
    return x


@kernel("ReverseV2")
def _reverse(x: Array, axis: Array) -> Array:
    return np.flip(x, tuple(vector(axis, "axis"))) if x.ndim and x.size else x


@kernel("ReverseSequence")
def _reverse_sequence(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    require(min(seq_dim, batch_dim) >= 0, "seq_dim and batch_dim must not be negative")
    rows = np.moveaxis(x, (batch_dim, seq_dim), (0, 1))
    require(lengths.shape == rows.shape[:1], f"seq_lengths must have the shape [{len(rows)}]")
    require(((lengths >= 0) & (lengths <= rows.shape[1])).all(), f"seq_lengths must be in [0, {rows.shape[1]}]")
    steps, ends = np.arange(rows.shape[1]), lengths[:, None]
    flipped = rows[np.arange(len(rows))[:, None], np.where(steps < ends, ends - 1 - steps, steps)]
    return np.moveaxis(flipped, (0, 1), (batch_dim, seq_dim))


@kernel("Roll")
def _roll(x: Array, shift: Array, axis: Array) -> Array:
    require(x.ndim and shift.shape == ranked(axis, "axis", 0, 1).shape, "shift and axis must have the same shape")
    return np.roll(x, shift.tolist(), axis.tolist())


@kernel("Bitcast")
def _bitcast(x: Array, *, type: DType) -> Array:
    ratio = type.itemsize // x.dtype.itemsize
    require(ratio <= 1 or x.shape[-1:] == (ratio,), f"The last size of the input must be {ratio}")
    shape = x.shape if ratio == 1 else x.shape[:-1] if ratio else (*x.shape, x.dtype.itemsize // type.itemsize)
    return np.ascontiguousarray(x).reshape(-1).view(type).reshape(shape)


@kernel("CheckNumerics", "CheckNumericsV2")
def _check_numerics(x: Array, *, message: str) -> Array:
    wide = widened(x)
    found = " and ".join(name for name, test in (("Inf", np.isinf), ("NaN", np.isnan)) if test(wide).any())
    require(not found, f"{message} : Tensor had {found} values")
    return x
