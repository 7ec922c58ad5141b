import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from eagerfleet_proto.tensorflow.tensors import Shape
from eagerfleet_worker.numpy_engine.kernels import ANONYMOUS, Environment, streams
from tests.kernels.drawing import i32, text
from tests.kernels.running import TABLE, fails, run

F32 = np.dtype("float32")
ONES = np.ones((3, 2), F32)


@pytest.fixture
def env():
    return Environment("/job:ps/replica:0/task:0/device:CPU:0")


def variable(env, value, name=ANONYMOUS):
    (handle,) = run(env, "VarHandleOp", dtype=value.dtype, shape=Shape(value.shape), shared_name=name)
    run(env, "AssignVariableOp", handle, value)
    return handle


def read(env, handle):
    return run(env, "ReadVariableOp", handle, dtype=F32)[0]


def test_a_missing_op_points_to_the_other_engine():
    with fails("UNIMPLEMENTED", "DecodeJpeg.*`engine: tensorflow`"):
        TABLE.lookup("DecodeJpeg")


def test_outputs_are_named_for_ops_with_a_kernel_and_without():
    assert TABLE.lookup("Split").outputs({"num_split": 2}) == [("output", 0), ("output", 1)]
    assert TABLE.outputs("Unique", {"T": F32}) == [("y", 0, F32), ("idx", 0, np.int32)]
    assert TABLE.outputs("DecodeJpeg", {}) == [("image", 0, np.uint8)]


@pytest.mark.parametrize(
    ("inputs", "attrs", "cause"),
    [
        ([ONES], {}, "Expected 2 inputs, got 1"),
        ([ONES, ONES, ONES], {}, "Expected 2 inputs, got 3"),
        ([ONES, ONES.astype(np.int32)], {}, "Input #1 was expected to be float32, but is int32"),
        ([ONES, ONES], {"transpose_a": "yes"}, "Attribute 'transpose_a' must be of the kind bool"),
        ([ONES, ONES], {}, "Matrix size-incompatible"),
    ],
)
def test_a_bad_call_names_the_op_and_the_cause(env, inputs, attrs, cause):
    with fails("INVALID_ARGUMENT", f"^MatMul: {cause}"):
        run(env, "MatMul", *inputs, **attrs)


def test_a_variant_where_an_array_is_needed_is_refused(env):
    (optional,) = run(env, "OptionalNone")
    for op, inputs in [("Pack", [optional]), ("Transpose", [optional, i32([])])]:
        with fails("UNIMPLEMENTED", f"{op}: .*variants"):
            run(env, op, *inputs)


def test_only_what_is_used_is_imported():
    program = (
        "import sys; from eagerfleet_worker.numpy_engine.kernels import KernelTable; KernelTable().lookup('AddV2'); "
        "print(*(m for m in sys.modules if m in ('ml_dtypes', 'fsspec', 'grpc') or '.families.' in m))"
    )
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert imported.split() == ["eagerfleet_worker.numpy_engine.kernels.families.arithmetic"]


def test_updates_change_nothing_that_was_assigned_or_read(env):
    assigned = ONES.copy()
    handle = variable(env, assigned)
    run(env, "AssignAddVariableOp", handle, ONES)
    (view,) = run(env, "Reshape", read(env, handle), i32([-1]))
    run(env, "ResourceScatterAdd", handle, i32([0, 0]), ONES[:2], dtype=F32)
    assert_array_equal(assigned, ONES)
    assert_array_equal(view, [2] * 6)
    assert_array_equal(read(env, handle)[:, 0], [4, 2, 2])


def test_a_sparse_update_does_not_copy_a_table_that_is_only_gathered_from(env):
    handle = variable(env, ONES.copy())
    table = weakref.ref(read(env, handle))
    rows = run(env, "ResourceGather", handle, i32([1]), dtype=F32)[0]
    run(env, "ResourceScatterAdd", handle, i32([1]), rows)
    assert table() is read(env, handle)
    assert_array_equal(rows, [[1, 1]])


def test_concurrent_updates_all_count_and_no_read_is_torn(env):
    ones = np.ones(20_000, F32)
    handle = variable(env, ones * 0)

    def update_and_read(_):
        run(env, "AssignAddVariableOp", handle, ones)
        return np.ptp(read(env, handle))

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(update_and_read, range(400)))
    assert_array_equal(read(env, handle), ones * 400)


def test_an_anonymous_variable_is_found_by_name_until_its_last_handle_goes(env):
    handle = variable(env, ONES)
    from_the_wire = replace(handle, owned=None)
    assert_array_equal(read(env, from_the_wire), ONES)
    with fails("INVALID_ARGUMENT", "located in device"):
        read(Environment("/job:ps/replica:0/task:1/device:CPU:0"), from_the_wire)
    del handle
    with fails("FAILED_PRECONDITION", "Could not find variable"):
        read(env, from_the_wire)


def test_named_variables_are_shared_through_their_resources_alone(env):
    handle = variable(env, ONES, "w")
    assert_array_equal(read(Environment(env.device, env.resources), handle), ONES)
    with fails("FAILED_PRECONDITION"):
        read(Environment(env.device), handle)
    run(env, "DestroyResourceOp", handle)
    assert run(env, "VarIsInitializedOp", handle) == [False]


def test_a_seeded_op_draws_on_and_an_unseeded_one_never_repeats(env):
    def draw(env, **seeds):
        return run(env, "RandomUniform", i32([8]), dtype=F32, **seeds)[0].tolist()

    first, second = draw(env, seed=1), draw(env, seed=1)
    assert first != second
    assert draw(Environment(""), seed=1) == first
    assert draw(Environment("")) != draw(Environment(""))


def test_a_seeded_op_never_repeats_however_many_others_have_drawn(env, monkeypatch):
    monkeypatch.setattr(streams, "MAX_STREAMS", 8)
    drawn = [run(env, "RandomUniform", i32([2]), dtype=F32, seed=1 + n % 20)[0].tobytes() for n in range(100)]
    assert len(set(drawn)) == len(drawn)


@pytest.mark.parametrize("pattern", ["(a+)+b", "a*" * 20 + "b"])
def test_a_pattern_that_could_backtrack_for_hours_is_refused(env, pattern):
    with fails("UNIMPLEMENTED", "repeated groups"):
        run(env, "StaticRegexFullMatch", text(b"a" * 60), pattern=pattern)
