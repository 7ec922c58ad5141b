"""Elementwise functions of one tensor, and their gradients."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array
from eagerfleet_worker.numpy_engine.kernels.families.arithmetic import log1p
from eagerfleet_worker.numpy_engine.kernels.registry import Family, same_shape

kernel = Family(__name__, widen=True)


def each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    """Applies a scalar function to every element, for those that Python has and NumPy lacks."""
    return lambda x: np.fromiter(map(function, x.reshape(-1).data), np.float64, x.size).reshape(x.shape)


erf = each(math.erf)


def sigmoid(x: Array) -> Any:
    """The logistic function, 1 / (1 + exp(-x))."""
    return 1 / (1 + np.exp(-x))


def _normal_quantile(p: Array) -> Array:
    import statistics  # It is slow to import, for a rare op.

    inside = (p > 0) & (p < 1)
    quantiles = each(statistics.NormalDist().inv_cdf)(np.where(inside, p, 0.5))
    return np.select([inside, p == 0, p == 1], [quantiles, -np.inf, np.inf], np.nan)


def _round(x: Array) -> Any:
    return x if x.dtype.kind in "iu" else np.rint(x)


UNARY: dict[str, Callable[[Array], Any]] = {
    "Abs": np.abs,
    "ComplexAbs": np.abs,
    "Neg": np.negative,
    "Sign": lambda x: np.where(x == 0, 0, x / np.abs(x)) if x.dtype.kind == "c" else np.sign(x),
    "Square": np.square,
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Reciprocal": np.reciprocal,
    "Inv": np.reciprocal,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": log1p,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Sigmoid": sigmoid,
    "Erf": erf,
    "Erfc": each(math.erfc),
    "Erfinv": lambda x: _normal_quantile((x.astype(np.float64) + 1) / 2) / math.sqrt(2),
    "Ndtri": _normal_quantile,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": _round,
    "Rint": np.rint,
    "IsNan": np.isnan,
    "IsInf": np.isinf,
    "IsFinite": np.isfinite,
    "LogicalNot": np.logical_not,
    "Invert": np.invert,
    "Real": np.real,
    "Imag": np.imag,
    "Angle": np.angle,
    "Conj": np.conj,
}


def _unary(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda x: function(x)


def _gradient(slope: Callable[[Array], Any], *, has_poles: bool) -> Callable[[Array, Array], Any]:
    def run(y: Array, dy: Array) -> Any:
        same_shape(y, dy)
        # A masked gradient stays zero where the slope is infinite, as for the square root of zero.
        return np.where(dy == 0, 0, dy * slope(y)) if has_poles else dy * slope(y)

    return run


# Each function's derivative, in terms of its result. TensorFlow leaves it to the caller to conjugate the first two.
SLOPES: dict[str, Callable[[Array], Any]] = {
    "SigmoidGrad": lambda y: y * (1 - y),
    "TanhGrad": lambda y: 1 - y * y,
    "SqrtGrad": lambda y: 0.5 / y.conj(),
    "RsqrtGrad": lambda y: -0.5 * (y * y * y).conj(),
    "ReciprocalGrad": lambda y: -(y * y).conj(),
    "InvGrad": lambda y: -(y * y).conj(),
}
for _op, _function in UNARY.items():
    kernel(_op)(_unary(_function))
for _op, _function in SLOPES.items():
    kernel(_op)(_gradient(_function, has_poles=_op not in ("SigmoidGrad", "TanhGrad")))
