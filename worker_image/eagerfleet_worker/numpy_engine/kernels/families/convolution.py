"""Convolution."""

import math
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, check_size
from eagerfleet_worker.numpy_engine.kernels.registry import Family, ranked, require, vector, zeros
from eagerfleet_worker.numpy_engine.kernels.windows import Layout, Window

kernel = Family(__name__, widen=True)


def _with_onednn(*ops: str) -> list[str]:
    return [prefix + op for op in ops for prefix in ("", "_MklNative")]


def _groups(channels: int, filter_shape: tuple[int, ...]) -> int:
    *_, inputs, outputs = filter_shape
    require(min(filter_shape) > 0, f"The filter must not be empty, but has shape {list(filter_shape)}")
    require(channels and channels % inputs == 0, f"The input depth {channels} is no multiple of the filter's {inputs}")
    require(outputs % (channels // inputs) == 0, f"The output depth {outputs} is no multiple of the number of groups")
    return channels // inputs


def _by_group(x: Array, rows: int, groups: int) -> Array:
    """Matrices of `rows` rows, one for each group of the channels on the last axis."""
    width = x.shape[-1] // groups
    return np.moveaxis(x.reshape(rows, -1, groups, width), 2, 0).reshape(groups, rows, -1)


def _input_shape(sizes: Array, filters: Array, dy: Array, layout: Layout) -> tuple[int, ...]:
    ranked(filters, "filter", layout.rank)
    shape = vector(sizes, "input_sizes")
    if len(shape) == layout.rank - 2:
        return (len(layout.inward(dy)), *shape, filters.shape[-2])
    check_size(shape, dy.dtype)
    return layout.reordered(shape, "input_sizes")


def _filter_shape(sizes: Array, dy: Array, layout: Layout) -> tuple[int, ...]:
    require(sizes.shape == (layout.rank,), f"filter_sizes must have {layout.rank} entries")
    check_size(sizes.tolist(), dy.dtype)
    return tuple(sizes.tolist())


@kernel(*_with_onednn("Conv2D", "Conv3D"))
def convolve(x: Array, filters: Array, *, attrs: Any) -> Array:
    """A grouped convolution in two or three dimensions, as a product of the image's patches and the filters."""
    layout = Layout.of(attrs)
    x = layout.inward(x)
    groups = _groups(x.shape[-1], ranked(filters, "filter", layout.rank).shape)
    window = Window(x.shape, filters.shape[:-2], attrs)
    shape = window.result_shape(filters.shape[-1], x.dtype)
    if not (rows := math.prod(shape[:-1])):
        return layout.outward(zeros(shape, x.dtype))
    weights = _by_group(filters, math.prod(filters.shape[:-1]), groups)
    return layout.outward((_by_group(window.patches(x), rows, groups) @ weights).swapaxes(0, 1).reshape(shape))


@kernel(*_with_onednn("Conv2DBackpropInput", "Conv3DBackpropInputV2"))
def _convolve_backward(sizes: Array, filters: Array, dy: Array, *, attrs: Any) -> Array:
    layout = Layout.of(attrs)
    window = Window(_input_shape(sizes, filters, dy, layout), filters.shape[:-2], attrs)
    groups = _groups(window.shape[-1], filters.shape)
    dy = window.gradient(dy, filters.shape[-1])
    dx = window.canvas(dy.dtype)
    if dy.size:
        grouped = _by_group(dy, math.prod(dy.shape[:-1]), groups)
        for tap, covered in window.taps(dx):
            weights = _by_group(filters[tap], filters.shape[-2], groups)
            covered += (grouped @ weights.swapaxes(1, 2)).swapaxes(0, 1).reshape(covered.shape)
    return layout.outward(window.unpad(dx))


@kernel(*_with_onednn("Conv2DBackpropFilter", "Conv3DBackpropFilterV2"))
def filter_gradient(x: Array, sizes: Array, dy: Array, *, attrs: Any) -> Array:
    """The gradient of `convolve` with respect to its filters, whose shape is `sizes`."""
    layout = Layout.of(attrs)
    x, shape = layout.inward(x), _filter_shape(sizes, dy, layout)
    groups = _groups(x.shape[-1], shape)
    window = Window(x.shape, shape[:-2], attrs)
    dy = window.gradient(dy, shape[-1])
    if not (rows := math.prod(dy.shape[:-1])):
        return zeros(shape, x.dtype)
    products = _by_group(window.patches(x), rows, groups).swapaxes(1, 2) @ _by_group(dy, rows, groups)
    return products.swapaxes(0, 1).reshape(shape)


def _depthwise_window(shape: tuple[int, ...], filter_shape: tuple[int, ...], attrs: Any) -> tuple[Window, int]:
    require(shape[-1] == filter_shape[2], f"Input and filter differ in depth: {shape[-1]} vs. {filter_shape[2]}")
    return Window(shape, filter_shape[:2], attrs), filter_shape[2] * filter_shape[3]


@kernel(*_with_onednn("DepthwiseConv2dNative"))
def depthwise(x: Array, filters: Array, *, attrs: Any) -> Array:
    """Convolves each channel with filters of its own."""
    layout = Layout.of(attrs)
    x = layout.inward(x)
    window, channels = _depthwise_window(x.shape, ranked(filters, "filter", 4).shape, attrs)
    shape = window.result_shape(channels, x.dtype)
    y = zeros(shape[:-1] + filters.shape[2:], x.dtype)
    for tap, covered in window.taps(window.pad(x)):
        y += covered[..., None] * filters[tap]
    return layout.outward(y.reshape(shape))


@kernel(*_with_onednn("DepthwiseConv2dNativeBackpropInput"))
def _depthwise_backward(sizes: Array, filters: Array, dy: Array, *, attrs: Any) -> Array:
    layout = Layout.of(attrs)
    window, channels = _depthwise_window(_input_shape(sizes, filters, dy, layout), filters.shape, attrs)
    dy = window.gradient(dy, channels)
    dy = dy.reshape(dy.shape[:-1] + filters.shape[2:])
    dx = window.canvas(dy.dtype)
    for tap, covered in window.taps(dx):
        covered += np.einsum("nhwcm,cm->nhwc", dy, filters[tap])
    return layout.outward(window.unpad(dx))


@kernel(*_with_onednn("DepthwiseConv2dNativeBackpropFilter"))
def _depthwise_filter_gradient(x: Array, sizes: Array, dy: Array, *, attrs: Any) -> Array:
    layout = Layout.of(attrs)
    x, shape = layout.inward(x), _filter_shape(sizes, dy, layout)
    window, channels = _depthwise_window(x.shape, shape, attrs)
    dy = window.gradient(dy, channels)
    dy = dy.reshape(dy.shape[:-1] + shape[2:])
    result = zeros(shape, x.dtype)
    for tap, covered in window.taps(window.pad(x)):
        result[tap] = np.einsum("nhwc,nhwcm->cm", covered, dy)
    return result
