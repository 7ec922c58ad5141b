"""The gamma function's relatives."""

import math
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array
from eagerfleet_worker.numpy_engine.kernels.families.elementary import each
from eagerfleet_worker.numpy_engine.kernels.registry import Family, broadcast_shape

kernel = Family(__name__, widen=True)

# B(2k) / (2k)!, for the Euler-Maclaurin formula.
_BERNOULLI_TERMS = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000)
_MAX_TERMS = 2000
_NEGLIGIBLE = 1e-15
# From here on, series near x = a would need more terms than that.
_LARGE_SHAPE = 3e4


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _doubles(*arrays: Array) -> list[Array]:
    shape = broadcast_shape(*arrays)
    return [np.broadcast_to(array.astype(np.float64), shape) for array in arrays]


@kernel("Lgamma")
def _log_gamma_op(x: Array) -> Array:
    return each(_log_gamma)(x)


@kernel("Digamma")
def _digamma(x: Array) -> Array:
    """Reflects to a positive argument, and raises that by ten, where the asymptotic series is good."""
    x = x.astype(np.float64)
    positive = np.where(x <= 0, 1 - x, x)
    raised = positive + 10
    series = np.polyval([1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0], raised**-2)
    result = np.log(raised) - 0.5 / raised - series - sum(1 / (positive + step) for step in range(10))
    reflected = np.where(x == np.floor(x), np.nan, result - np.pi / np.tan(np.pi * x))
    return np.where(x <= 0, reflected, result)


@kernel("Zeta")
def _zeta(x: Array, q: Array) -> Any:
    """Adds the terms one by one until they change slowly, and integrates the rest."""
    x, q = _doubles(x, q)
    is_within_reach = q > 12 - _MAX_TERMS
    steps = math.ceil(12 - q.min(initial=0, where=is_within_reach))
    edge = q + steps
    total = sum((q + step) ** -x for step in range(steps)) + edge ** (1 - x) / (x - 1) + edge**-x / 2
    derivative = x * edge ** (-x - 1)
    for order, factor in enumerate(_BERNOULLI_TERMS):
        total += factor * derivative
        derivative *= (x + 2 * order + 1) * (x + 2 * order + 2) / edge**2
    is_pole = (q <= 0) & (q == np.floor(q))
    cases = [x == 1, (x < 1) | ~is_within_reach, is_pole]
    return np.select(cases, [np.inf, np.nan, np.where(x % 2 == 0, np.inf, np.nan)], total)


@kernel("Polygamma")
def _polygamma(n: Array, x: Array) -> Any:
    n, x = _doubles(n, x)
    derivative = (-1) ** (n + 1) * np.exp(_log_gamma_op(np.asarray(n + 1))) * _zeta(np.asarray(n + 1), x)
    return np.select([n == 0, (n > 0) & (n == np.floor(n))], [_digamma(x), derivative], np.nan)


def _lower_series(a: Array, x: Array) -> Any:
    term = total = 1 / a
    for step in range(1, _MAX_TERMS):
        term = term * x / (a + step)
        total = total + term
        if not (term > _NEGLIGIBLE * total).any():
            break
    return total


def _upper_fraction(a: Array, x: Array) -> Any:
    """Legendre's continued fraction, by Lentz's method."""
    total = below = 1 / (x + 1 - a)
    above: Any = np.inf
    for step in range(1, _MAX_TERMS):
        numerator, denominator = step * (a - step), x + 1 - a + 2 * step
        below, above = 1 / (denominator + numerator * below), denominator + numerator / above
        total = total * below * above
        if not (abs(below * above - 1) > _NEGLIGIBLE).any():
            break
    return total


def _large_shape(a: Array, x: Array) -> tuple[Array, Array]:
    """Both parts by Temme's uniform expansion, for x near a."""
    excess = (x - a) / a
    eta = excess * np.sqrt(2 * np.polyval([(-1) ** power / power for power in range(18, 1, -1)], excess))
    series = np.polyval([1 / 2835, 1 / 864, -2 / 135, 1 / 12, -1 / 3], eta) - (1 / 540 + eta / 288) / a
    z = np.asarray(eta * np.sqrt(a / 2))
    rest = np.exp(-z * z) / np.sqrt(2 * np.pi * a) * series
    return each(math.erfc)(np.asarray(-z)) / 2 - rest, each(math.erfc)(z) / 2 + rest


def _incomplete_gamma(a: Array, x: Array) -> tuple[Array, Array]:
    """The lower and the upper part. The smaller is computed, so that it keeps its digits."""
    a, x = _doubles(a, x)
    is_low = x < a + 1
    scale = np.exp(a * np.log(x) - x - _log_gamma_op(a.copy()))
    lower = scale * _lower_series(a, np.where(is_low, x, 0))
    upper = np.where(x == np.inf, 0, scale * _upper_fraction(a, np.where(is_low, np.nan, x)))
    lower, upper = np.where(is_low, lower, 1 - upper), np.where(is_low, 1 - lower, upper)
    if (is_central := (a > _LARGE_SHAPE) & (abs(x / a - 1) < 0.1)).any():
        lower, upper = np.where(is_central, _large_shape(a, x), (lower, upper))
    undefined = np.where((a > 0) & (x >= 0), 0, np.nan)
    return lower + undefined, upper + undefined


@kernel("Igamma")
def _lower_incomplete_gamma(a: Array, x: Array) -> Array:
    return np.where(x == 0, 0, _incomplete_gamma(a, x)[0])


@kernel("Igammac")
def _upper_incomplete_gamma(a: Array, x: Array) -> Array:
    return _incomplete_gamma(a, x)[1]
