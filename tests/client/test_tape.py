"""Gradients, against differences and against TensorFlow's."""

import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from eagerfleet._eager.gradients import GRADIENTS
from tests.client.support import T0, T1, refused

X = [[0.3, 1.2, 0.7], [2.1, 0.5, 1.6]]
Y = [0.9, 0.4, 1.3]
UNARY = "Identity Neg Square Sqrt Rsqrt Reciprocal Exp Log Log1p Sin Cos Tanh Sigmoid Softplus Softmax LogSoftmax"
BINARY = "Add AddV2 Sub Mul RealDiv FloorMod Pow SquaredDifference Maximum Minimum BiasAdd"
# Each is an expression of `x` and `y` in which `op` runs an op by name, for us and for TensorFlow alike.
CASES = [
    *(f"op('{name}', x) * y" for name in UNARY.split()),
    *(f"op('{name}', x + 0.01, y)" for name in BINARY.split()),
    *(f"op('{name}', x * y, 1) * x[:, 0]" for name in ("Sum", "Mean", "Max", "Min")),
    *(
        f"op('MatMul', (x * y)[:, 1:], x[:, :2], transpose_a={a}, transpose_b={b})"
        for a in (False, True)
        for b in (False, True)
    ),
    "op('Abs', x - y) + op('Relu', x - y)",
    "op('AddN', [x, x * y, x])",
    "op('Pack', [x, x * y], axis=-1) * [1, 2]",
    "op('SelectV2', x > 1, x, y)",
    "op('BatchMatMulV2', op('Reshape', x, [2, 1, 3]), op('ExpandDims', y, 1))",
    "op('Transpose', x * op('BroadcastTo', y, [2, 3]), [1, 0])",
    "op('ConcatV2', [x, y[None]], 0) ** 2",
    "op('Squeeze', op('GatherV2', x, [1, 1, 0], 0)[None]) * y",
    "op('SparseSoftmaxCrossEntropyWithLogits', x * y, [2, 0])[0]",
    "op('Cast', x * y, DstT='float64')",
]
IN_TENSORFLOW = """if True:
    import inspect, json, sys, tensorflow as tf

    def op(name, *inputs, **attrs):
        run = getattr(tf.raw_ops, name)
        return run(**dict(zip(inspect.signature(run).parameters, inputs)), **attrs)

    def gradients(case):
        with tf.GradientTape() as tape:
            loss = tf.sin(eval(case))
        return [tf.convert_to_tensor(each).numpy().tolist() for each in tape.gradient(loss, [x, y])]

    cases, *values = json.load(sys.stdin)
    x, y = (tf.Variable(value, dtype="float64") for value in values)
    print(json.dumps({case: gradients(case) for case in cases}))
"""


def loss_of(ctx, case, x, y):
    return ctx.execute("Sin", eval(case, {"op": ctx.execute, "x": x, "y": y})).sum()


def gradients_of(ctx, case, x, y):
    with ctx.gradient_tape() as tape:
        tape.watch(x)
        loss = loss_of(ctx, case, x, y)
    return tape.gradient(loss, [x, y])


def inputs(ctx):
    return ctx.constant(X, "float64", device=T0), ctx.variable(Y, "float64", device=T1)


def test_every_rule_has_a_case():
    assert {name for name in GRADIENTS if f"'{name}'" not in "".join(CASES)} == {
        "ReadVariableOp",  # In all of them.
        "StridedSlice",  # Every index.
        "ResourceGather",  # Below.
    }


@pytest.mark.parametrize("case", CASES)
def test_the_gradient_is_the_slope_also_when_traced(numpy_ctx, case):
    x, y = inputs(numpy_ctx)
    step_x, step_y = np.cos(X) * 1e-6, np.sin(Y) * 1e-6
    rise = loss_of(numpy_ctx, case, x + step_x, y + step_y) - loss_of(numpy_ctx, case, x - step_x, y - step_y)
    traced = numpy_ctx.function(lambda x: gradients_of(numpy_ctx, case, x, y))
    for by_x, by_y in (gradients_of(numpy_ctx, case, x, y), traced(x)):
        assert (by_x.shape, by_y.shape) == (x.shape, y.shape)
        predicted = (by_x.numpy() * step_x).sum() + (by_y.numpy() * step_y).sum()
        assert_allclose(2 * predicted, rise.numpy(), rtol=1e-5)


@pytest.mark.slow
def test_gradients_match_tensorflows(numpy_ctx):
    command = [sys.executable, "-c", IN_TENSORFLOW]
    output = subprocess.run(command, input=json.dumps([CASES, X, Y]), text=True, stdout=subprocess.PIPE, check=True)
    expected = json.loads(output.stdout)
    for case in CASES:
        for ours, theirs in zip(gradients_of(numpy_ctx, case, *inputs(numpy_ctx)), expected[case], strict=True):
            assert_allclose(ours.numpy(), theirs, rtol=1e-9, atol=1e-12, err_msg=case)


def test_uses_add_up_through_functions_and_tapes_nest(ctx):
    w, unused = ctx.variable(3.0, device=T1), ctx.variable(1.0, device=T0)
    square = ctx.function(lambda: w * w)
    with ctx.gradient_tape() as outer:
        with ctx.gradient_tape() as inner:
            cube = square() * w + ctx.execute("StopGradient", w)
        slope = inner.gradient(cube, {"w": w, "unused": unused})
    assert (slope["w"].numpy(), slope["unused"], outer.gradient(slope["w"], w).numpy()) == (27, None, 18)


def test_rows_of_a_variable_have_a_dense_gradient(ctx):
    table = ctx.variable(X, device=T1)
    with ctx.gradient_tape() as tape:
        rows = ctx.execute("ResourceGather", table, [1, 1], dtype=table.dtype)
    assert tape.gradient(rows, table).numpy().tolist() == [[0, 0, 0], [2, 2, 2]]


def test_an_op_without_a_gradient_is_named(numpy_ctx):
    w = numpy_ctx.variable(0.5)
    with numpy_ctx.gradient_tape() as tape:
        angle = numpy_ctx.execute("Atan", w)
    with refused("UNIMPLEMENTED", "Atan"):
        tape.gradient(angle, w)


def test_a_tape_follows_tensors_inside_a_list(ctx):
    w = ctx.variable(3.0, device=T0)
    with ctx.gradient_tape() as tape:
        y = (w * [[w * w, 1.0], [2.0, w]]).sum() + ctx.constant([w]).sum()
    assert float(y) == 48
    assert float(tape.gradient(y, w)) == 37
    assert float(tape.gradient(w, w)) == 1


def test_a_tape_follows_numpys_sum_and_mean(ctx):
    w = ctx.variable([3.0], device=T0)
    with ctx.gradient_tape() as tape:
        y = w * np.sum(w) + np.mean(w)
    assert tape.gradient(y, w).numpy().tolist() == [7]
