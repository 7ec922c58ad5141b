"""The gradient of each op, as more ops. They work on shapes that are not known yet, so they can be traced."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eagerfleet._eager.op import Op
from eagerfleet._eager.tensor import Tensor
from eagerfleet._errors import OpError
from eagerfleet_proto.status import Code

# No gradient passes through these.
CONSTANT = frozenset({"StopGradient", "ZerosLike", "OnesLike", "Sign", "Floor", "Ceil", "Round", "FloorDiv"})


@dataclass(frozen=True)
class Step:
    """One op that ran, and the gradient that has reached each of its outputs."""

    op: Op
    inputs: Sequence[Any]
    outputs: Sequence[Tensor]
    gradients: Sequence[Tensor | None]

    @property
    def x(self) -> Any:
        """The op's first input."""
        return self.inputs[0]

    @property
    def y(self) -> Tensor:
        """The op's first output."""
        return self.outputs[0]

    @property
    def dy(self) -> Tensor:
        """The gradient of the target with respect to `y`."""
        return self.gradient(0)

    def gradient(self, index: int) -> Tensor:
        """The gradient that has reached an output, or zeros if none has."""
        found = self.gradients[index]
        return self.run("ZerosLike", self.outputs[index]) if found is None else found

    def run(self, op: str, /, *inputs: Any, **attrs: Any) -> Tensor:
        """Runs an op with one output, in the same context."""
        return self.y.dispatcher.apply(op, *inputs, **attrs)

    def shape_of(self, tensor: Tensor) -> Tensor:
        """A tensor's shape as a tensor: a constant if it is known, and otherwise computed by an op."""
        if tensor.has_shape:
            return tensor.dispatcher.tensor(np.array(tensor.shape, np.int32))
        return self.run("Shape", tensor)

    def unbroadcast(self, gradient: Tensor, like: Tensor) -> Tensor:
        """Sums over the axes along which `like` was stretched."""
        if gradient.has_shape and like.has_shape and gradient.shape == like.shape:
            return gradient
        shape = self.shape_of(like)
        axes = self.run("BroadcastGradientArgs", shape, self.shape_of(gradient))
        return gradient.sum(axes).reshape(shape)

    def spread(self, reduced: Tensor) -> Tensor:
        """Gives what a reduction returned the shape of its input."""
        shape = self.shape_of(self.x)
        kept = self.shape_of(self.x.sum(self.inputs[1], keepdims=True))
        return self.run("BroadcastTo", reduced.reshape(kept), shape)


# The gradient for the input with that index.
Rule = Callable[[Step, int], Tensor | None]


def _by_input(*rules: Callable[[Step], Tensor] | None) -> Rule:
    """One rule for each of the first inputs. The others are axes, shapes and the like."""
    return lambda step, index: rule(step) if index < len(rules) and (rule := rules[index]) else None


def _broadcasting(*rules: Callable[[Step, Tensor, Tensor], Tensor]) -> Rule:
    return lambda step, index: step.unbroadcast(rules[index](step, *step.inputs), step.inputs[index])


def _product(step: Step, index: int) -> Tensor:
    flags = ("transpose_a", "transpose_b") if step.op.name == "MatMul" else ("adj_x", "adj_y")
    flips_a, flips_b = (step.op.attrs.get(flag, False) for flag in flags)
    a, b = step.inputs
    if index == 0:
        left, right, flips = (b, step.dy, (flips_b, True)) if flips_a else (step.dy, b, (False, not flips_b))
    else:
        left, right, flips = (step.dy, a, (True, flips_a)) if flips_b else (a, step.dy, (not flips_a, False))
    return step.unbroadcast(step.run("BatchMatMulV2", left, right, adj_x=flips[0], adj_y=flips[1]), step.inputs[index])


def _mean(step: Step) -> Tensor:
    count = step.run("Size", step.x) // step.run("Maximum", step.run("Size", step.y), 1)
    return step.spread(step.dy) / count.astype(step.y.dtype)


def _extreme(step: Step) -> Tensor:
    """Equal extremes share the gradient."""
    chosen = step.run("Equal", step.x, step.spread(step.y)).astype(step.y.dtype)
    return chosen / chosen.sum(step.inputs[1], keepdims=True) * step.spread(step.dy)


def _where(step: Step, condition: Tensor) -> Tensor:
    return step.run("SelectV2", condition, step.dy, 0)


def _select(step: Step, index: int) -> Tensor | None:
    return step.unbroadcast(_where(step, step.x if index == 1 else ~step.x), step.inputs[index]) if index else None


def _concat(step: Step, index: int) -> Tensor | None:
    *parts, axis = step.inputs
    if index == len(parts):
        return None
    shapes = [step.shape_of(part) for part in parts]
    offsets = step.y.dispatcher.call("ConcatOffset", axis.astype(np.int32), shapes)
    return step.run("Slice", step.dy, offsets[index], shapes[index])


def _stack(step: Step, index: int) -> Tensor:
    return step.run("GatherV2", step.dy, index, step.op.attrs.get("axis", 0))


def _slice(step: Step) -> Tensor:
    masks = {name: value for name, value in step.op.attrs.items() if name.endswith("_mask")}
    shape = step.shape_of(step.x).astype(step.inputs[1].dtype)
    return step.run("StridedSliceGrad", shape, *step.inputs[1:], step.dy, **masks)


def _gather(step: Step) -> Tensor:
    is_variable = step.op.name == "ResourceGather"
    if step.op.attrs.get("batch_dims") or (not is_variable and int(step.inputs[2]) != 0):
        raise OpError(Code.UNIMPLEMENTED, f"the tape has a gradient for {step.op.name} along the first axis only")
    rows = (step.run("VariableShape", step.x) if is_variable else step.shape_of(step.x))[0]
    return step.run("UnsortedSegmentSum", step.dy, step.inputs[1], rows)


def _cross_entropy(step: Step) -> Tensor:
    if step.gradients[1] is not None:
        raise OpError(Code.UNIMPLEMENTED, f"the tape has no second derivative for {step.op.name}")
    return step.run("ExpandDims", step.dy, -1) * step.outputs[1]


def _bias(step: Step) -> Tensor:
    return step.run("BiasAddGrad", step.dy, data_format=step.op.attrs.get("data_format", "NHWC"))


def _logarithm_of_base(step: Step, base: Tensor) -> Tensor:
    return step.run("Log", step.run("SelectV2", base > 0, base, 1))


_RESHAPED = _by_input(lambda s: s.dy.reshape(s.shape_of(s.x)))
_SUM = _broadcasting(lambda s, a, b: s.dy, lambda s, a, b: s.dy)

GRADIENTS: dict[str, Rule] = {
    "Identity": _by_input(lambda s: s.dy),
    "ReadVariableOp": _by_input(lambda s: s.dy),
    "Cast": _by_input(lambda s: s.dy.astype(s.x.dtype)),
    "Add": _SUM,
    "AddV2": _SUM,
    "AddN": lambda s, index: s.dy,
    "Sub": _broadcasting(lambda s, a, b: s.dy, lambda s, a, b: -s.dy),
    "Mul": _broadcasting(lambda s, a, b: s.dy * b, lambda s, a, b: s.dy * a),
    "RealDiv": _broadcasting(lambda s, a, b: s.dy / b, lambda s, a, b: -s.dy * s.y / b),
    "FloorMod": _broadcasting(lambda s, a, b: s.dy, lambda s, a, b: -s.dy * (a // b)),
    "Pow": _broadcasting(
        lambda s, a, b: s.dy * b * a ** (b - 1), lambda s, a, b: s.dy * s.y * _logarithm_of_base(s, a)
    ),
    "SquaredDifference": _broadcasting(lambda s, a, b: 2 * s.dy * (a - b), lambda s, a, b: 2 * s.dy * (b - a)),
    "Maximum": _broadcasting(lambda s, a, b: _where(s, a >= b), lambda s, a, b: _where(s, a < b)),
    "Minimum": _broadcasting(lambda s, a, b: _where(s, a <= b), lambda s, a, b: _where(s, a > b)),
    "SelectV2": _select,
    "Neg": _by_input(lambda s: -s.dy),
    "Abs": _by_input(lambda s: s.dy * s.run("Sign", s.x)),
    "Square": _by_input(lambda s: 2 * s.dy * s.x),
    "Sqrt": _by_input(lambda s: s.dy / (2 * s.y)),
    "Rsqrt": _by_input(lambda s: -0.5 * s.dy * s.y**3),
    "Reciprocal": _by_input(lambda s: -s.dy * s.y * s.y),
    "Exp": _by_input(lambda s: s.dy * s.y),
    "Log": _by_input(lambda s: s.dy / s.x),
    "Log1p": _by_input(lambda s: s.dy / (1 + s.x)),
    "Sin": _by_input(lambda s: s.dy * s.run("Cos", s.x)),
    "Cos": _by_input(lambda s: -s.dy * s.run("Sin", s.x)),
    "Tanh": _by_input(lambda s: s.dy * (1 - s.y * s.y)),
    "Sigmoid": _by_input(lambda s: s.dy * s.y * (1 - s.y)),
    "Softplus": _by_input(lambda s: s.dy * s.run("Sigmoid", s.x)),
    "Relu": _by_input(lambda s: _where(s, s.x > 0)),
    "Softmax": _by_input(lambda s: (s.dy - (s.dy * s.y).sum(-1, keepdims=True)) * s.y),
    "LogSoftmax": _by_input(lambda s: s.dy - s.dy.sum(-1, keepdims=True) * s.run("Exp", s.y)),
    "SparseSoftmaxCrossEntropyWithLogits": _by_input(_cross_entropy),
    "BiasAdd": _by_input(lambda s: s.dy, _bias),
    "MatMul": _product,
    "BatchMatMulV2": _product,
    "Sum": _by_input(lambda s: s.spread(s.dy)),
    "Mean": _by_input(_mean),
    "Max": _by_input(_extreme),
    "Min": _by_input(_extreme),
    "Reshape": _RESHAPED,
    "ExpandDims": _RESHAPED,
    "Squeeze": _RESHAPED,
    "BroadcastTo": _by_input(lambda s: s.unbroadcast(s.dy, s.x)),
    "Transpose": _by_input(lambda s: s.run("Transpose", s.dy, s.run("InvertPermutation", s.inputs[1]))),
    "ConcatV2": _concat,
    "Pack": _stack,
    "StridedSlice": _by_input(_slice),
    "GatherV2": _by_input(_gather),
    "ResourceGather": _by_input(_gather),
}
