"""Tensors, variables and ops by name, on our engine and on TensorFlow's."""

import ast
import gc
import inspect
import operator
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eagerfleet as ef
from tests.client.support import T0, T1, Steered, cpu, gauge, refused
from tests.support.waiting import eventually

A = np.array([[1, 2], [3, 4]], np.float32)


def test_an_op_runs_on_the_device_named(ctx):
    a = ctx.constant(A, device=T0)
    with ctx.device(T1):
        b = a @ a
    assert (a.device, b.device, (b + 1).device) == (cpu(T0), cpu(T1), cpu(T1))
    assert (b.shape, b.dtype) == ((2, 2), np.float32)
    assert_array_equal(b.numpy(), A @ A)


def test_device_scopes_nest_and_take_old_names(ctx):
    with ctx.device("/job:worker"), ctx.device("/task:1"), ctx.device("/cpu:0"):
        assert ctx.constant(1).device == cpu(T1)
        with ctx.device(None):
            assert ctx.constant(1).device == ""
    assert (ctx.constant(1) + 1).device == cpu(T0)


def test_operators_agree_with_numpy(ctx):
    a, other = ctx.constant(A, device=T1), A.T.copy()
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lt", "le", "gt", "ge"):
        apply = getattr(operator, name)
        assert_allclose(apply(a, other).numpy(), apply(A, other), rtol=1e-6, err_msg=name)
        assert_allclose(apply(other, a).numpy(), apply(other, A), rtol=1e-6, err_msg=name)
    for compute in (
        lambda x: abs(-x),
        lambda x: ~(x > 1) | ((x > 2) & (x < 4)),
        lambda x: x.T,
        lambda x: x.sum(),
        lambda x: x.mean(1, keepdims=True),
        lambda x: x.reshape([-1]),
        lambda x: x.astype("int32") / 2,
        lambda x: x[-1],
        lambda x: x[::-1, None, 1:],
        lambda x: x[..., 0],
    ):
        assert_array_equal(compute(a).numpy(), compute(A))
    assert [float(row[0]) for row in a] == [1, 3]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "bfloat16", "float64", "complex64"])
def test_values_of_each_type_travel_between_tasks(ctx, dtype):
    for shape in [(), (0, 3), (2, 3)]:
        local = ctx.constant(np.ones(shape, bool), dtype)
        moved = ctx.constant(ctx.constant(local, device=T0), device=T1).numpy()
        assert (moved.dtype.name, moved.shape) == (dtype, shape)
        assert_array_equal(moved, local.numpy())


def test_python_values_get_tensorflows_types(ctx):
    types = [ctx.constant(value).dtype for value in (1.5, [1], 2**40, True, np.float64(1), np.arange(2, dtype="i8"))]
    assert types == [np.float32, np.int32, np.int64, bool, np.float64, np.int64]
    assert ctx.constant(["é", b"zero\0"], device=T0).numpy().tolist() == ["é".encode(), b"zero\0"]


def test_a_tensor_never_changes(ctx):
    array = A.copy()
    for tensor in (ctx.constant(array), ctx.constant(array, device=T0)):
        tensor.numpy()[:] = 0
        array += 1
        assert_array_equal(tensor.numpy(), A)
        array -= 1


def test_a_tensor_may_exceed_grpcs_usual_limit(ctx):
    big = np.arange(2 << 20, dtype=np.float32)
    assert_array_equal(ctx.constant(ctx.constant(big, device=T0), device=T1).numpy(), big)


def test_any_op_runs_by_name(ctx):
    joined = ctx.execute("ConcatV2", [ctx.constant(A, device=T1), A], 0)
    halves = ctx.execute("Split", 1, joined, num_split=2)
    assert_array_equal(halves[1].numpy(), [[2], [4], [2], [4]])
    assert ctx.execute("ArgMax", joined, 0).dtype == np.int64
    assert ctx.execute("RandomUniform", [], dtype="float64").shape == ()
    assert ctx.execute("NoOp") is None


@pytest.mark.slow
def test_a_tensorflow_task_runs_ops_that_ours_lack(stock_cluster):
    with ef.Context() as ctx:
        ctx.set_server_def(stock_cluster)
        assert ctx.execute("StaticRegexReplace", ["eager"], pattern="e", rewrite="E").numpy().tolist() == [b"EagEr"]


def test_bad_input_is_refused_and_the_context_lives(ctx):
    a = ctx.constant(A, device=T0)
    for text, attempt in {
        "[Ss]hape|dimension|size": lambda: a + np.ones(3),
        "AddV2": lambda: a + a.astype("int32"),
        "without changing": lambda: a.astype("int8") + 300,
        "float64 as int32": lambda: a.astype("int32") * 2.5,
        "not a tensor": lambda: ctx.constant([[1], [1, 2]]),
        "not the type": lambda: ctx.constant(1, "float33"),
        "no attribute 'transpose'": lambda: ctx.execute("MatMul", a, a, transpose=True),
        "takes the inputs": lambda: ctx.execute("MatMul", a),
        "not a device name": lambda: ctx.device("worker zero"),
        "not in the cluster": lambda: ctx.constant(1, device="/job:worker/task:99"),
        "no task": lambda: ctx.constant(1, device="/job:nobody"),
        "there is no": lambda: ctx.constant(1, device=f"{T0}/device:GPU:7"),
        "another context": lambda: a + ef.Context().constant(A),
    }.items():
        with refused("INVALID_ARGUMENT", text):
            attempt()
    with refused("NOT_FOUND", "Frobnicate"):
        ctx.execute("Frobnicate", a)
    assert_array_equal(a.numpy(), A)


def test_a_variable_is_updated_on_its_own_task(ctx):
    w = ctx.variable(A, device=T1)
    before = w.read()
    with ctx.device(T0):
        w.assign_add(w * 2)
        w.assign_sub(np.ones((2, 2)))
    assert w.device == cpu(T1)
    assert_array_equal(w.numpy(), A * 3 - 1)
    assert_array_equal(before.numpy(), A)
    with refused("INVALID_ARGUMENT", "shape"):
        w.assign([1.0])
    assert_array_equal(ctx.execute("ResourceGather", w, [1], dtype=w.dtype).numpy(), [[8, 11]])


def test_a_name_finds_its_variable_until_that_is_deleted(ctx):
    ctx.variable(A, name="w", device=T0).assign_add(A)
    found = ctx.variable(A, name="w", device=T0)
    assert_array_equal(found.numpy(), A * 2)
    with refused("INVALID_ARGUMENT", "exists already"):
        ctx.variable(1.0, name="w", device=T0)
    found.delete()
    assert ctx.variable(1.0, name="w", device=T0).numpy() == 1


def test_dropping_the_last_reference_frees_a_tensor_and_in_the_end_its_context():
    def count(name):
        return [gauge(engine, name) for engine in engines.holders.values()]

    with Steered(worker=2) as engines:
        ctx = engines.connect()
        a = ctx.constant(A, device=T0)
        b = ctx.constant(a, device=T1)
        assert count("handles") == [1, 2]
        del a, ctx
        gc.collect()
        eventually(lambda: count("handles") == [0, 1])
        assert_array_equal(b.numpy(), A)
        del b
        gc.collect()
        eventually(lambda: count("contexts") == [0, 0])


def test_a_closed_context_says_so(numpy_ctx):
    a = numpy_ctx.constant(A, device=T0)
    numpy_ctx.close()
    for attempt in (a.numpy, lambda: numpy_ctx.constant(1, device=T1), lambda: numpy_ctx.wait_for_epoch(99)):
        with pytest.raises(ef.Error, match="closed"):
            attempt()


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="older NumPy exports no read-only array")
def test_dlpack_shares_local_memory_and_fetches_the_rest(ctx):
    local = ctx.from_dlpack(A)
    assert np.shares_memory(np.from_dlpack(local), A)
    assert_array_equal(np.from_dlpack(local @ local), A @ A)


def test_importing_the_package_is_cheap_and_every_export_loads():
    program = """if True:
        import sys, eagerfleet as ef
        assert not {"numpy", "grpc"} & set(sys.modules)
        import eagerfleet._cluster.follower
        assert "numpy" not in sys.modules
        assert all(getattr(ef, name).__name__ == name for name in ef.__all__) and not hasattr(ef, "nothing")
        assert "tensorflow" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_equality_is_by_element_as_in_tensorflow(ctx):
    a, w = ctx.constant([1, 2, 3], device=T0), ctx.variable([1, 0, 3], device=T1)
    for equal in (a == w, w == a, a == [1, 0, 3], np.int32([1, 0, 3]) == a, ~(a != w)):
        assert equal.numpy().tolist() == [True, False, True]
    assert (np.mean(a == ctx.constant([1, 2, 3])), np.sum(a == w), np.mean(w)) == (1, 2, 4 / 3)
    assert (2 in a, 5 in a, bool(ctx.constant("x") == "x")) == (True, False, True)
    assert (bool(a == [1, 2]), bool(a != [1, 2]), operator.eq(a, None), a != object()) == (False, True, False, True)
    assert ctx.function(lambda x: x == w)(a).numpy().tolist() == [True, False, True]
    twin = ctx.constant([1, 2, 3], device=T0)
    assert [{a: "a", twin: "twin", w: "w"}[key] for key in (a, twin, w)] == ["a", "twin", "w"]


def test_beat_touches_its_file_if_there_is_one(tmp_path, monkeypatch):
    monkeypatch.delenv("EAGERFLEET_BEAT_FILE", raising=False)
    ef.beat()
    monkeypatch.setenv("EAGERFLEET_BEAT_FILE", str(file := tmp_path / "beat"))
    ef.beat()
    os.utime(file, (0, 0))
    ef.beat()
    assert file.stat().st_mtime > 0


def test_beat_warns_once_and_does_not_raise_when_its_folder_is_gone(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("EAGERFLEET_BEAT_FILE", str(tmp_path / "gone" / "beat"))
    ef.beat()
    ef.beat()
    assert caplog.text.count("cannot report progress") == 1


@pytest.mark.parametrize("name", ef.__all__)
def test_every_public_name_has_a_docstring(name):
    # The source is read, because a dataclass or a subclass has a `__doc__` even if nobody wrote one.
    (definition,) = ast.parse(inspect.getsource(getattr(ef, name))).body
    methods = [node for node in definition.body if isinstance(node, ast.FunctionDef) and node.name[0] != "_"]
    public = [definition, *methods] if isinstance(definition, ast.ClassDef) else [definition]
    assert [node.name for node in public if not ast.get_docstring(node)] == []
