"""Normalization."""

from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array
from eagerfleet_worker.numpy_engine.kernels.registry import Family, ranked, require, same_shape
from eagerfleet_worker.numpy_engine.kernels.windows import Layout

kernel = Family(__name__, widen=True)


def moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The mean and the variance, with the reduced axes kept."""
    count = np.prod([x.shape[axis] for axis in axes], dtype=x.dtype)
    mean = x.sum(axes, keepdims=True) / count
    return mean, np.square(x - mean).sum(axes, keepdims=True) / count


def normalize(x: Array, scale: Array, offset: Array, mean: Array, variance: Array, epsilon: float) -> Any:
    """Standardizes x by the given statistics, and then scales and shifts it."""
    return (x - mean) * (scale / np.sqrt(variance + epsilon)) + offset


def _channels_last(x: Array, attrs: Any, *per_channel: Array) -> tuple[Layout, Array]:
    layout = Layout(ranked(x, "x", 4, 5).ndim, attrs["data_format"].startswith("NC"))
    x = layout.inward(x)
    require(all(each.shape == x.shape[-1:] for each in per_channel), f"Each statistic must have {x.shape[-1]} entries")
    return layout, x


@kernel("FusedBatchNorm", "FusedBatchNormV2", "_MklNativeFusedBatchNorm", "_MklNativeFusedBatchNormV2")
def _batch_norm(x: Array, scale: Array, offset: Array, mean: Array, variance: Array, *, attrs: Any) -> tuple[Any, ...]:
    """Returns the result, the new running statistics, and the statistics that the gradient needs."""
    ranked(mean, "mean", 1)
    ranked(variance, "variance", 1)
    weight = attrs["exponential_avg_factor"]
    running = (mean, variance) if not attrs["is_training"] or weight != 1 else ()
    layout, x = _channels_last(x, attrs, scale, offset, *running)
    used_mean, used_variance = mean, variance
    if attrs["is_training"]:
        used_mean, used_variance = (each.reshape(-1) for each in moments(x, tuple(range(x.ndim - 1))))
        count = x.size // max(x.shape[-1], 1)
        unbiased = used_variance * count / max(count - 1, 1)
        mean = (1 - weight) * mean + weight * used_mean if running else used_mean
        variance = (1 - weight) * variance + weight * unbiased if running else unbiased
    y = normalize(x, scale, offset, used_mean, used_variance, attrs["epsilon"])
    return layout.outward(y), mean, variance, used_mean, used_variance


@kernel("FusedBatchNormV3", "_MklNativeFusedBatchNormV3")
def batch_norm_v3(*inputs: Array, attrs: Any) -> tuple[Any, ...]:
    """Batch normalization with version 3's extra output, a workspace that only GPUs use."""
    return *_batch_norm(*inputs, attrs=attrs), 0


@kernel(*(f"{prefix}FusedBatchNormGrad{version}" for prefix in ("", "_MklNative") for version in ("", "V2", "V3")))
def _batch_norm_gradient(dy: Array, x: Array, scale: Array, mean: Array, variance: Array, *_: Array, attrs: Any) -> Any:
    same_shape(dy, x)
    layout, x = _channels_last(x, attrs, scale, mean, variance)
    dy, axes = layout.inward(dy), tuple(range(x.ndim - 1))
    inverse_deviation = 1 / np.sqrt(variance + attrs["epsilon"])
    normalized = (x - mean) * inverse_deviation
    d_scale, d_offset = (dy * normalized).sum(axes), dy.sum(axes)
    if attrs["is_training"]:
        dy = dy - (d_offset + normalized * d_scale) / (x.size // max(x.shape[-1], 1))
    return layout.outward(dy * scale * inverse_deviation), d_scale, d_offset, (), ()


def _sum_of_neighbours(x: Array, radius: int) -> Array:
    require(radius >= 0, "depth_radius must not be negative")
    total = x.copy()
    for distance in range(1, min(radius + 1, x.shape[-1])):
        total[..., distance:] += x[..., :-distance]
        total[..., :-distance] += x[..., distance:]
    return total


@kernel("LRN")
def _local_response(x: Array, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Any:
    return x * (bias + alpha * _sum_of_neighbours(np.square(ranked(x, "input", 4)), depth_radius)) ** -beta


@kernel("LRNGrad")
def _local_response_gradient(
    dy: Array, x: Array, y: Array, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Any:
    same_shape(dy, ranked(x, "input_image", 4), y)
    norm = bias + alpha * _sum_of_neighbours(np.square(x), depth_radius)
    return dy * norm**-beta - 2 * alpha * beta * x * _sum_of_neighbours(dy * y / norm, depth_radius)
