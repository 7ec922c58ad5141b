"""Activations, biases and losses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eagerfleet_proto.status import invalid
from eagerfleet_proto.tensorflow.tensors import Array
from eagerfleet_worker.numpy_engine.kernels.families.elementary import sigmoid
from eagerfleet_worker.numpy_engine.kernels.registry import (
    Family,
    broadcast_shape,
    check_indices,
    ranked,
    require,
    same_shape,
)

kernel = Family(__name__, widen=True)

_SELU_SCALE, _SELU_SCALE_ALPHA = 1.0507009873554805, 1.7580993408473768


@kernel("Relu")
def relu(x: Array) -> Any:
    """max(x, 0)."""
    return np.maximum(x, np.zeros((), x.dtype))


@kernel("Relu6")
def relu6(x: Array) -> Any:
    """x clipped to [0, 6]."""
    return np.minimum(relu(x), np.array(6, x.dtype))


@kernel("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float) -> Array:
    """x where it is positive, and `alpha` times x elsewhere."""
    return np.where(x > 0, x, x * alpha)


@kernel("Elu")
def elu(x: Array) -> Array:
    """x where it is positive, and exp(x) - 1 elsewhere."""
    return np.where(x < 0, np.expm1(x), x)


@kernel("Selu")
def selu(x: Array) -> Array:
    """Elu, scaled by the constants that make a network self-normalizing."""
    return np.where(x < 0, _SELU_SCALE_ALPHA * np.expm1(x), _SELU_SCALE * x)


@kernel("Softplus")
def softplus(x: Array) -> Any:
    """log(1 + exp(x)), without overflow."""
    return np.logaddexp(x, 0)


@kernel("Softsign")
def _softsign(x: Array) -> Any:
    return x / (1 + np.abs(x))


def _gradient(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def run(dy: Array, x: Array) -> Any:
        same_shape(dy, x)
        return function(dy, x)

    return run


# Elu and Selu are given their results, and the others their inputs.
GRADIENTS: dict[str, Callable[[Array, Array], Any]] = {
    "ReluGrad": lambda dy, x: dy * (x > 0),
    "Relu6Grad": lambda dy, x: dy * ((x > 0) & (x < 6)),
    "EluGrad": lambda dy, y: np.where(y < 0, dy * (y + 1), dy),
    "SeluGrad": lambda dy, y: dy * np.where(y < 0, y + _SELU_SCALE_ALPHA, _SELU_SCALE),
    "SoftplusGrad": lambda dy, x: dy * sigmoid(x),
    "SoftsignGrad": lambda dy, x: dy / np.square(1 + np.abs(x)),
}
for _op, _function in GRADIENTS.items():
    kernel(_op)(_gradient(_function))


@kernel("LeakyReluGrad")
def _leaky_relu_gradient(dy: Array, x: Array, *, alpha: float) -> Array:
    same_shape(dy, x)
    return np.where(x > 0, dy, dy * alpha)


def _shifted(logits: Array) -> Any:
    require(logits.ndim, "logits must be at least a vector")
    return logits - logits.max(-1, keepdims=True, initial=-np.inf)


@kernel("Softmax", "_MklSoftmax")
def _softmax(logits: Array) -> Any:
    exponentials = np.exp(_shifted(logits))
    return exponentials / exponentials.sum(-1, keepdims=True)


@kernel("LogSoftmax")
def _log_softmax(logits: Array) -> Any:
    shifted = _shifted(logits)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@kernel("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    shape = broadcast_shape(logits, labels)
    logs = _log_softmax(ranked(np.broadcast_to(logits, shape), "logits and labels together", 2))
    return -(labels * logs).sum(1), np.exp(logs) - labels


@kernel("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    rows, classes = ranked(logits, "logits", 2).shape
    require(classes and labels.shape == (rows,), f"Logits {list(logits.shape)} do not fit labels {list(labels.shape)}")
    check_indices(labels, classes)
    logs, own = _log_softmax(logits), (np.arange(rows), labels)
    gradient = np.exp(logs)
    gradient[own] -= 1
    return -logs[own], gradient


def _channel_axis(x: Array, data_format: str) -> int:
    require(x.ndim >= 2, f"The input must have rank 2 or more, but has shape {list(x.shape)}")
    return 1 if data_format.startswith("NC") else x.ndim - 1


@kernel("BiasAdd", "BiasAddV1")
def bias_add(x: Array, bias: Array, *, data_format: str = "NHWC") -> Any:
    """Adds one value to each channel."""
    axis = _channel_axis(x, data_format)
    if bias.shape != (x.shape[axis],):
        raise invalid(f"Must provide as many biases as channels: {list(bias.shape)} vs. {list(x.shape)}")
    return x + bias.reshape(bias.shape + (1,) * (x.ndim - 1 - axis))


@kernel("BiasAddGrad")
def bias_gradient(dy: Array, *, data_format: str) -> Any:
    """Sums the gradient over all axes but the channels."""
    channels = _channel_axis(dy, data_format)
    return dy.sum(tuple(axis for axis in range(dy.ndim) if axis != channels), dy.dtype)
