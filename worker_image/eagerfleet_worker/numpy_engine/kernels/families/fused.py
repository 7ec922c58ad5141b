"""Fused ops, into which a TensorFlow client rewrites parts of a function."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array
from eagerfleet_worker.numpy_engine.kernels.families import (
    activations,
    convolution,
    elementary,
    matrices,
    normalization,
    shapes,
)
from eagerfleet_worker.numpy_engine.kernels.families.arithmetic import BINARY
from eagerfleet_worker.numpy_engine.kernels.registry import Family, broadcast_shape, require, unimplemented
from eagerfleet_worker.numpy_engine.kernels.windows import Layout

kernel = Family(__name__, widen=True)


@kernel("_MklSwish")
def _swish(x: Array) -> Any:
    return x * elementary.sigmoid(x)


@kernel("_MklFusedMish")
def _mish(x: Array) -> Any:
    return x * np.tanh(activations.softplus(x))


_UNARY: dict[str, Callable[[Array], Any]] = elementary.UNARY | {
    "Identity": lambda x: x,
    "Relu": activations.relu,
    "Relu6": activations.relu6,
    "Elu": activations.elu,
    "Selu": activations.selu,
    "Softplus": activations.softplus,
    "GeluExact": lambda x: x * (1 + elementary.erf(x / math.sqrt(2))) / 2,
    "GeluApproximate": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2,
    "_FusedHardSwish": lambda x: x * activations.relu6(x + 3) / 6,
    "_MklSwish": _swish,
    "_MklFusedMish": _mish,
}


def _take(args: Iterator[Array]) -> Array:
    found = next(args, None)
    if found is None:
        raise ValueError("fused_ops needs more arguments than were given")
    return found


def _step(name: str, x: Array, args: Iterator[Array], attrs: Any) -> Any:
    data_format = attrs.get("data_format", "NHWC")
    if name == "BiasAdd":
        return activations.bias_add(x, _take(args).reshape(-1), data_format=data_format)
    if name == "FusedBatchNorm":
        layout = Layout.of(attrs)
        scale, offset, mean, variance = (_take(args).reshape(-1) for _ in range(4))
        return layout.outward(
            normalization.normalize(layout.inward(x), scale, offset, mean, variance, attrs["epsilon"])
        )
    if name in ("Add", "Mul"):
        broadcast_shape(x, other := _take(args))
        return BINARY[name](x, other)
    if name == "LeakyRelu":
        return activations.leaky_relu(x, alpha=attrs["leakyrelu_alpha"])
    if name not in _UNARY:
        raise unimplemented(f"the fused step {name}")
    return _UNARY[name](x)


def _then(x: Array, steps: list[str], args: list[Array], attrs: Any) -> Array:
    remaining = iter(args)
    for name in steps:
        x = np.asarray(_step(name, x, remaining, attrs))
    require(next(remaining, None) is None, "fused_ops needs fewer arguments than were given")
    return x


@kernel("_UnaryOpsComposition")
def _unary_composition(x: Array, *, op_names: list[str]) -> Array:
    require(set(op_names) <= set(_UNARY), f"Not all of {op_names} are unary ops")
    return _then(x, op_names, [], {})


@kernel("_FusedMatMul", "_MklNativeFusedMatMul")
def _fused_matmul(a: Array, b: Array, args: list[Array], *, attrs: Any) -> Array:
    product = matrices.matmul(a, b, transpose_a=attrs["transpose_a"], transpose_b=attrs["transpose_b"])
    return _then(product, attrs["fused_ops"], args, attrs)


@kernel("_MklFusedBatchMatMulV2")
def _fused_batch_matmul(x: Array, y: Array, args: list[Array], *, adj_x: bool, adj_y: bool, attrs: Any) -> Array:
    return _then(matrices.batch_matmul(x, y, adj_x=adj_x, adj_y=adj_y), attrs["fused_ops"], args, attrs)


@kernel("_FusedConv2D", "_FusedConv3D", "_MklNativeFusedConv2D", "_MklNativeFusedConv3D")
def _fused_convolution(x: Array, filters: Array, args: list[Array], host_args: Any = (), *, attrs: Any) -> Array:
    return _then(convolution.convolve(x, filters, attrs=attrs), attrs["fused_ops"], [*args, *host_args], attrs)


@kernel("_FusedDepthwiseConv2dNative", "_MklNativeFusedDepthwiseConv2dNative")
def _fused_depthwise(x: Array, filters: Array, args: list[Array], *, attrs: Any) -> Array:
    return _then(convolution.depthwise(x, filters, attrs=attrs), attrs["fused_ops"], args, attrs)


@kernel("_MklNativeConv2DWithBias")
def _convolution_with_bias(x: Array, filters: Array, bias: Array, *, attrs: Any) -> Array:
    return _then(convolution.convolve(x, filters, attrs=attrs), ["BiasAdd"], [bias], attrs)


@kernel("_MklNativePadWithConv2D")
def _padded_convolution(x: Array, filters: Array, paddings: Array, *, attrs: Any) -> Array:
    return convolution.convolve(shapes.pad(x, paddings), filters, attrs=attrs)


@kernel("_MklNativePadWithFusedConv2D")
def _padded_fused_convolution(x: Array, filters: Array, args: list[Array], paddings: Array, *, attrs: Any) -> Array:
    return _fused_convolution(shapes.pad(x, paddings), filters, args, attrs=attrs)


@kernel("_MklNativeConv2DBackpropFilterWithBias")
def _filter_and_bias_gradients(x: Array, sizes: Array, dy: Array, *, data_format: str, attrs: Any) -> Any:
    return convolution.filter_gradient(x, sizes, dy, attrs=attrs), activations.bias_gradient(
        dy, data_format=data_format
    )


@kernel("_FusedBatchNormEx", "_MklNativeFusedBatchNormEx")
def _fused_batch_norm(*inputs: Any, activation_mode: str, attrs: Any) -> Any:
    *own, side_inputs = inputs
    y, *statistics = normalization.batch_norm_v3(*own, attrs=attrs)
    return _then(y, ["Add"] * len(side_inputs) + [activation_mode], side_inputs, attrs), *statistics


@kernel("_MklLayerNorm")
def _layer_norm(x: Array, scale: Array, offset: Array, *, epsilon: float) -> Any:
    require(x.ndim and scale.shape == offset.shape == x.shape[-1:], "scale and offset must match the last axis")
    return normalization.normalize(x, scale, offset, *normalization.moments(x, (-1,)), epsilon)


@kernel("_MklFusedInstanceNorm")
def _instance_norm(x: Array, gamma: Array, beta: Array, *, reduction_axes: list[int], attrs: Any) -> Array:
    shape = [1 if axis == 0 or axis in reduction_axes else size for axis, size in enumerate(x.shape)]
    mean, variance = normalization.moments(x, tuple(reduction_axes))
    y = normalization.normalize(x, gamma.reshape(shape), beta.reshape(shape), mean, variance, attrs["epsilon"])
    return _then(y, attrs["fused_ops"], [], attrs)


kernel("_MklTranspose", widen=False)(shapes.transpose)
kernel("_MklConjugateTranspose", widen=False)(shapes.conjugate_transpose)
