import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eagerfleet as ef
from tests.client.support import T0, T1, Steered, cpu, gauge, refused
from tests.support.waiting import eventually

A = np.array([[1, 2], [3, 4]], np.float32)


def test_a_function_is_traced_once_for_each_kind_of_arguments(ctx):
    traced = []

    @ctx.function
    def scaled(pair, *, factor):
        traced.append(factor)
        return {"sum": (pair[0] + pair[1]) * factor, "same": pair[0], "rows": pair[0].shape[0]}

    for _ in range(2):
        result = scaled([ctx.constant(A, device=T1), A], factor=2)
    assert (result["sum"].device, result["rows"]) == (cpu(T1), 2)
    assert_array_equal(result["sum"].numpy(), A * 4)
    assert_array_equal(result["same"].numpy(), A)
    assert scaled([A[0], A[1]], factor=3)["sum"].numpy().tolist() == [12, 18]
    assert traced == [2, 3]


def test_a_function_spans_tasks_and_keeps_its_effects_in_order(ctx):
    w, offset = ctx.variable(A, device=T1), ctx.constant(1.0, device=T1)
    square = ctx.function(lambda x: x @ x)

    @ctx.function
    def step(x):
        before = w.read()
        w.assign_add(x)
        with ctx.device(T1):
            product = square(w.read())
        return before, product + offset

    with ctx.device(T0):
        for count in (1, 2):
            before, after = step(A)
            assert after.device == cpu(T0)
            assert_array_equal(before.numpy(), A * count)
            assert_array_equal(after.numpy(), (A @ A) * (count + 1) ** 2 + 1)


def test_a_failure_in_one_part_ends_the_others(ctx):
    @ctx.function
    def reshaped(x, shape):
        with ctx.device(T1):
            y = x.reshape(shape)
        return y + 1

    with ctx.device(T0):
        with refused("INVALID_ARGUMENT", "[Rr]eshape"):
            reshaped(A, np.array([3]))
        assert reshaped(A, np.array([4])).numpy().tolist() == [2, 3, 4, 5]


def test_run_metadata_holds_the_graph_of_each_device(ctx):
    @ctx.function
    def split(x):
        with ctx.device(T1):
            y = -x
        return abs(y)

    with ctx.device(T0), ctx.collect_graphs() as collected:
        assert_array_equal(split(A).numpy(), A)
    split(A)
    (metadata,) = collected
    assert {device: [node.op for node in graph.node] for device, graph in metadata.partition_graphs.items()} == {
        cpu(T0): ["_Arg", "_Send", "_Recv", "Abs", "Identity"],
        cpu(T1): ["_Recv", "Neg", "_Send"],
    }


def test_a_function_is_registered_once_and_removed_when_dropped():
    with Steered(worker=1) as engines, engines.connect() as ctx:
        double = ctx.function(lambda x: x + x)
        with ctx.device(T0):
            double(double(A))
        assert gauge(engines["worker/0"], "functions") == 1
        del double
        gc.collect()
        eventually(lambda: gauge(engines["worker/0"], "functions") == 0)


def test_what_cannot_be_traced_says_why(numpy_ctx):
    leaked = []
    numpy_ctx.function(leaked.append)(A)
    for text, attempt in {
        "no value while": lambda: numpy_ctx.function(lambda x: x if x.sum() > 0 else -x)(A),
        "only its arguments have shapes": lambda: numpy_ctx.function(lambda x: (-x).shape)(A),
        "make it first": lambda: numpy_ctx.function(numpy_ctx.variable)(A),
        "hashable": lambda: numpy_ctx.function(len)({1}),
        "no value outside": lambda: leaked[0] + 1,
    }.items():
        with pytest.raises(ef.Error, match=text):
            attempt()


def test_the_two_zeros_are_different_arguments(numpy_ctx):
    divide = numpy_ctx.function(lambda x, by: x / by)
    assert [float(divide(np.float32(1), zero)) for zero in (0.0, -0.0)] == [np.inf, -np.inf]
