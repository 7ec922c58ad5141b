"""Elementwise arithmetic, comparison and logic."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerfleet_proto.status import invalid
from eagerfleet_proto.tensorflow.tensors import STRING, VARIANT, Array, DType, dtype_name
from eagerfleet_worker.numpy_engine.kernels import variants
from eagerfleet_worker.numpy_engine.kernels.registry import (
    Family,
    broadcast_shape,
    is_half,
    require,
    same_shape,
    unimplemented,
    widened,
)

kernel = Family(__name__, widen=True)


def _nonzero_divisor(x: Array, y: Array) -> None:
    if y.dtype.kind in "iu" and x.size and not y.all():
        raise invalid("Integer division by zero")


def divide(x: Array, y: Array) -> Any:
    """Integers are rounded toward zero."""
    if x.dtype.kind not in "iu":
        return x / y
    _nonzero_divisor(x, y)
    return (x - np.fmod(x, y)) // y


def _floor_divide(x: Array, y: Array) -> Any:
    _nonzero_divisor(x, y)
    return x // y if x.dtype.kind in "iu" else np.floor(widened(np.asarray(x / y)))


def _floor_mod(x: Array, y: Array) -> Any:
    _nonzero_divisor(x, y)
    return np.mod(x, y)


def _truncate_mod(x: Array, y: Array) -> Any:
    _nonzero_divisor(x, y)
    return np.fmod(x, y)


def _squared_difference(x: Array, y: Array) -> Any:
    difference = x - y
    return difference * (difference.conj() if x.dtype.kind == "c" else difference)


def log1p(x: Array) -> Any:
    """log(1 + x), with the digits of a small x, which NumPy loses for complex numbers."""
    if x.dtype.kind != "c":
        return np.log1p(x)
    near = np.log1p(x.real * (2 + x.real) + x.imag * x.imag) / 2 + 1j * np.arctan2(x.imag, 1 + x.real)
    return np.where(np.abs(x) < 0.5, near, np.log1p(x))


def _shift(y: Array) -> Any:
    return np.clip(y, 0, y.dtype.itemsize * 8 - 1).astype(y.dtype)


def _binary(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def run(x: Array, y: Array) -> Any:
        if x.shape != y.shape and x.ndim and y.ndim:
            broadcast_shape(x, y)
        return function(x, y)

    return run


BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "Add": np.add,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": divide,
    "RealDiv": divide,
    "TruncateDiv": lambda x, y: divide(x, y) if x.dtype.kind in "iuc" else np.trunc(x / y),
    "DivNoNan": lambda x, y: np.where(y == 0, 0, x / y),
    "MulNoNan": lambda x, y: np.where(y == 0, 0, x * y),
    "FloorMod": _floor_mod,
    "Mod": _truncate_mod,
    "TruncateMod": _truncate_mod,
    "Pow": np.power,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "SquaredDifference": _squared_difference,
    "Atan2": np.arctan2,
    "Xdivy": lambda x, y: np.where(x == 0, 0, x / y),
    "Xlogy": lambda x, y: np.where(x == 0, 0, x * np.log(y)),
    "Xlog1py": lambda x, y: np.where(x == 0, 0, x * log1p(y)),
    "NextAfter": np.nextafter,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "LeftShift": lambda x, y: x << _shift(y),
    "RightShift": lambda x, y: x >> _shift(y),
}
for _op, _function in BINARY.items():
    kernel(_op)(_binary(_function))
# The quotient is rounded to the narrow type before its floor is taken.
kernel("FloorDiv", widen=False)(_binary(_floor_divide))


def _compare(function: np.ufunc, if_incompatible: bool) -> Callable[..., Any]:
    def run(x: Array, y: Array, *, incompatible_shape_error: bool) -> Any:
        fit = all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))
        if not fit and not incompatible_shape_error:
            return if_incompatible
        broadcast_shape(x, y)
        return function(x, y)

    return run


kernel("Equal")(_compare(np.equal, False))
kernel("NotEqual")(_compare(np.not_equal, True))


@kernel("ApproximateEqual")
def _approximate_equal(x: Array, y: Array, *, tolerance: float) -> Any:
    same_shape(x, y)
    return np.abs(x - y) < tolerance


@kernel("Complex")
def _make_complex(real: Array, imag: Array, *, Tout: DType) -> Array:
    result = np.empty(broadcast_shape(real, imag), Tout)
    result.real, result.imag = real, imag
    return result


@kernel("AddN")
def _add_n(inputs: list[Any]) -> Any:
    if inputs[0].dtype == VARIANT:
        return functools.reduce(variants.add, inputs)
    same_shape(*inputs)
    return functools.reduce(np.add, inputs)


@kernel("SelectV2", widen=False)
def _select_v2(condition: Array, x: Array, y: Array) -> Array:
    broadcast_shape(condition, x, y)
    return np.where(condition, x, y)


@kernel("Select", widen=False)
def _select(condition: Array, x: Array, y: Array) -> Array:
    same_shape(x, y)
    require(condition.shape in ((), x.shape, x.shape[:1]), "The condition must match the inputs, or their first axis")
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@kernel("ClipByValue")
def _clip_by_value(x: Array, low: Array, high: Array) -> Any:
    if x.dtype.kind == "c":
        return _clip_by_value(x.real, low.real, high.real) + 1j * _clip_by_value(x.imag, low.imag, high.imag)
    require({low.shape, high.shape} <= {(), x.shape}, "The limits must be scalars or have the shape of the input")
    return np.maximum(np.minimum(x, high), low)


@kernel("Cast", widen=False)
def _cast(x: Array, *, DstT: DType, Truncate: bool) -> Any:
    if x.dtype == DstT:
        return x
    if x.dtype.hasobject or DstT.hasobject:
        hint = " (use AsString or StringToNumber)" if STRING in (x.dtype, DstT) else ""
        raise unimplemented(f"a cast from {dtype_name(x.dtype)} to {dtype_name(DstT)}{hint}, as does TensorFlow")
    x = widened(x.real if x.dtype.kind == "c" and DstT.kind != "c" else x)
    if Truncate and x.dtype.kind == "f" and DstT.kind in "fV" and DstT.itemsize < x.dtype.itemsize:
        kept = 7 if DstT.kind == "V" else np.finfo(DstT).nmant
        bits = x.view(f"i{x.dtype.itemsize}")
        cleared = np.asarray(bits & bits.dtype.type(-1 << (np.finfo(x.dtype).nmant - kept))).view(x.dtype)
        x = np.where(np.isnan(x), x, cleared)
    return (x.astype(np.float32) if is_half(DstT) else x).astype(DstT)
