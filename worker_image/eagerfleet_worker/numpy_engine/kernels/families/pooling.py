"""Pooling."""

from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, check_size
from eagerfleet_worker.numpy_engine.kernels.families.reductions import extreme
from eagerfleet_worker.numpy_engine.kernels.registry import Family, require, unimplemented, vector, zeros
from eagerfleet_worker.numpy_engine.kernels.windows import Layout, Window

kernel = Family(__name__, widen=True)


def _window(shape: tuple[int, ...], attrs: Any) -> Window:
    layout = Layout.of(attrs)
    batch, *_, channels = layout.reordered(attrs["ksize"], "ksize")
    if batch > 1 or channels > 1:
        raise unimplemented("pooling across the batch or the channels")
    return Window(shape, layout.spatial(attrs["ksize"], "ksize"), attrs)


def _largest(padded: Array, window: Window) -> Array:
    y = np.full(window.result_shape(padded.shape[-1], padded.dtype), extreme(padded.dtype, high=False), padded.dtype)
    for _, covered in window.taps(padded):
        np.maximum(y, covered, out=y)
    return y


@kernel("MaxPool", "MaxPool3D")
def _max_pool(x: Array, *, attrs: Any) -> Array:
    layout = Layout.of(attrs)
    x = layout.inward(x)
    window = _window(x.shape, attrs)
    return layout.outward(_largest(window.pad(x, extreme(x.dtype, high=False)), window))


@kernel("MaxPoolGrad")
def _max_pool_gradient(x: Array, y: Array, dy: Array, *, attrs: Any, to_all_ties: bool = False) -> Array:
    """Of equal maxima, the first gets the gradient, or each does."""
    layout = Layout.of(attrs)
    x = layout.inward(x)
    window = _window(x.shape, attrs)
    require(y.shape == dy.shape, "The result and its gradient must have the same shape")
    dy = window.gradient(dy, window.shape[-1])
    padded, dx = window.pad(x, extreme(x.dtype, high=False)), window.canvas(dy.dtype)
    largest, unclaimed = _largest(padded, window), np.ones(dy.shape, bool)
    for (_, covered), (_, share) in zip(window.taps(padded), window.taps(dx), strict=True):
        claimed = (covered == largest) & unclaimed
        np.add(share, dy, out=share, where=claimed)
        if not to_all_ties:
            unclaimed ^= claimed
    return layout.outward(window.unpad(dx))


@kernel("MaxPool3DGrad")
def _max_pool_3d_gradient(x: Array, y: Array, dy: Array, *, attrs: Any) -> Array:
    return _max_pool_gradient(x, y, dy, attrs=attrs, to_all_ties=True)


@kernel("MaxPoolV2")
def _max_pool_v2(x: Array, ksize: Array, strides: Array, *, attrs: Any) -> Array:
    return _max_pool(x, attrs=attrs | {"ksize": vector(ksize, "ksize"), "strides": vector(strides, "strides")})


@kernel("MaxPoolGradV2")
def _max_pool_gradient_v2(x: Array, y: Array, dy: Array, ksize: Array, strides: Array, *, attrs: Any) -> Array:
    window = {"ksize": vector(ksize, "ksize"), "strides": vector(strides, "strides")}
    return _max_pool_gradient(x, y, dy, attrs=attrs | window)


@kernel("_MklNativeMaxPool", "_MklNativeMaxPool3D")
def _max_pool_with_workspace(x: Array, *, attrs: Any) -> Any:
    """oneDNN's notes for the gradient are left empty, since ours finds the maxima again."""
    return _max_pool(x, attrs=attrs), ()


@kernel("_MklNativeMaxPoolGrad", "_MklNativeMaxPool3DGrad")
def _max_pool_gradient_with_workspace(x: Array, y: Array, dy: Array, _workspace: Array, *, attrs: Any) -> Array:
    return _max_pool_gradient(x, y, dy, attrs=attrs)


def _total(x: Array, window: Window) -> Array:
    total = zeros(window.result_shape(x.shape[-1], x.dtype), x.dtype)
    for _, covered in window.taps(window.pad(x)):
        total += covered
    return total


def _cells(shape: tuple[int, ...], attrs: Any) -> Array:
    """How many cells of the window lie inside the image, at each position."""
    ones = zeros((min(shape[0], 1), *shape[1:-1], min(shape[-1], 1)), np.dtype(np.float32)) + 1
    return _total(ones, _window(ones.shape, attrs))


@kernel("AvgPool", "AvgPool3D", "_MklNativeAvgPool", "_MklNativeAvgPool3D")
def _average_pool(x: Array, *, attrs: Any) -> Array:
    layout = Layout.of(attrs)
    x = layout.inward(x)
    return layout.outward(_total(x, _window(x.shape, attrs)) / _cells(x.shape, attrs))


@kernel("AvgPoolGrad", "AvgPool3DGrad", "_MklNativeAvgPoolGrad", "_MklNativeAvgPool3DGrad")
def _average_pool_gradient(sizes: Array, dy: Array, *, attrs: Any) -> Array:
    layout = Layout.of(attrs)
    shape = layout.reordered(vector(sizes, "orig_input_shape"), "orig_input_shape")
    check_size(shape, dy.dtype)
    window = _window(shape, attrs)
    share, dx = window.gradient(dy, window.shape[-1]) / _cells(shape, attrs), window.canvas(dy.dtype)
    for _, covered in window.taps(dx):
        covered += share
    return layout.outward(window.unpad(dx))
