import numpy as np
import pytest
from numpy.testing import assert_array_equal

from eagerfleet_proto.stubs.tf_tensor_pb2 import DT_FLOAT, DT_QINT8, DT_STRING, TensorProto
from eagerfleet_proto.tensorflow import attrs, tensors
from eagerfleet_proto.tensorflow.tensors import ResourceHandle, Shape
from tests.kernels import comparing
from tests.kernels.drawing import Draw, call, made
from tests.kernels.running import fails


def proto(dtype, shape, **fields):
    return TensorProto(dtype=dtype, tensor_shape=tensors.encode_shape(shape), **fields)


@pytest.mark.parametrize("name", comparing.TYPES)
def test_tensorflows_lists_of_values_are_read(apart, name):
    value = Draw("", tensors.dtype_named(name), 0).array(())
    decoded = tensors.decode(TensorProto.FromString(apart(comparing.listed_by_tensorflow, value, (2, 3))))
    assert not comparing.differs(decoded, np.broadcast_to(value, (2, 3)), 0)


def test_any_layout_of_an_array_is_encoded_alike():
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    for layout in (np.asfortranarray(x), x.astype(">i4"), np.repeat(x, 2, 1)[:, ::2]):
        assert tensors.encode(layout) == tensors.encode(x)


def test_a_short_list_repeats_its_last_value():
    assert_array_equal(tensors.decode(proto(DT_FLOAT, [4], float_val=[1, 2])), [1, 2, 2, 2])
    assert_array_equal(tensors.decode(proto(DT_FLOAT, [2])), [0, 0])


def test_a_handle_survives_the_wire():
    handle = ResourceHandle("/job:ps", "localhost", "w", 7, "Var", ((np.dtype("f4"), Shape((2, -1))),))
    assert tensors.decode(tensors.encode(handle)) == handle


@pytest.mark.parametrize("op", ["AddN", "ZerosLike"])
def test_gradients_of_lists_and_optionals_match_tensorflows(apart, op):
    x = np.ones((2, 2), np.float32)
    for variant in (made("TensorListFromTensor", x, np.array([2], np.int32)), made("OptionalFromValue", x)):
        drawn = call(*[variant] * (2 if op == "AddN" else 1))
        assert apart(comparing.difference, op, drawn, x.dtype) == (True, None)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("RESOURCE_EXHAUSTED", proto(DT_FLOAT, [2**50], float_val=[1])),
        ("RESOURCE_EXHAUSTED", proto(DT_STRING, [2**24], string_val=[b"x" * 2**22])),
        ("INVALID_ARGUMENT", proto(DT_FLOAT, [2**62, 4])),
        ("INVALID_ARGUMENT", proto(DT_FLOAT, [-1])),
        ("INVALID_ARGUMENT", proto(DT_FLOAT, [1] * 33)),
        ("INVALID_ARGUMENT", proto(DT_FLOAT, [2], tensor_content=b"1234")),
        ("INVALID_ARGUMENT", proto(DT_STRING, [1], tensor_content=b"\x05abc")),
        ("INVALID_ARGUMENT", proto(0, [])),
        ("UNIMPLEMENTED", proto(DT_QINT8, [])),
    ],
)
def test_refusals(code, message):
    with fails(code):
        tensors.decode(message)


def test_attributes_survive_the_wire():
    values = ["é\udcff", 1, 0.5, True, np.dtype("f2"), Shape(None), Shape((2, -1)), attrs.Function("f", {"N": 2})]
    for value in [*values, *([each, each] for each in values), [], attrs.Placeholder("T")]:
        decoded = attrs.decode(attrs.encode(value))
        assert (decoded, type(decoded)) == (value, type(value))
    for value in (None, 2**63, [1, "a"], [[1]]):
        with fails("INVALID_ARGUMENT"):
            attrs.encode(value)
