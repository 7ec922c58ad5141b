"""Damaged tensors, attributes and checkpoints give a status, promptly and within bounds.

Each fuzzer runs a fixed, seeded number of rounds. Set FUZZ_SECONDS to keep it going for that long instead.
"""

import contextlib
import itertools
import os
import random
import time
import tracemalloc

import numpy as np
import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs.tf_bundle_pb2 import BundleEntryProto, BundleHeaderProto
from eagerfleet_proto.stubs.tf_graph_pb2 import AttrValue
from eagerfleet_proto.stubs.tf_tensor_pb2 import TensorProto
from eagerfleet_proto.tensorflow import attrs, checkpoint, tensors
from eagerfleet_proto.tensorflow.checkpoint import table
from eagerfleet_proto.tensorflow.tensors import ResourceHandle, Shape
from eagerfleet_worker.numpy_engine.kernels.variants import TensorList

SECONDS = float(os.environ.get("FUZZ_SECONDS", 0))
MEMORY_LIMIT = 4 << 20
EDGES = [0, 1, -1, 2, 3, 7, 19, 20, 21, 127, 128, 255, 2**16, 2**20, 2**31 - 1, -(2**31), 2**32, 2**62, 2**63 - 1]

pytestmark = pytest.mark.timeout(SECONDS + 600)

ARRAYS = {
    name: np.arange(6).reshape(2, 3).astype(tensors.dtype_named(name))
    for name in ("float32", "float16", "bfloat16", "int8", "uint64", "complex64", "bool")
} | {"string": tensors.strings([b"", b"a", b"\xff" * 200]), "scalar": np.array(1.5), "empty": np.zeros((0, 4))}
VALUES = [
    *ARRAYS.values(),
    ResourceHandle("/job:a", "localhost", "v", 1, "Var", ((np.dtype("f4"), Shape((2, -1))),)),
    TensorList(np.dtype("f4"), Shape((2, 3)), (ARRAYS["float32"], None)),
]


@pytest.fixture
def rounds(monkeypatch):
    """Yields a generator for each round, in a task that may use little memory, and checks that it kept to that."""
    monkeypatch.setattr(tensors, "memory_limit", lambda: MEMORY_LIMIT)

    def run(count):
        deadline = time.monotonic() + SECONDS
        for seed in itertools.count() if SECONDS else range(count):
            if SECONDS and time.monotonic() > deadline:
                print(f"{seed} rounds")
                return
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            yield random.Random(seed)
            assert tracemalloc.get_traced_memory()[1] - before < 16 * MEMORY_LIMIT, f"round {seed}"

    tracemalloc.start()
    yield run
    tracemalloc.stop()


def damage_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        replacement = rng.choice(
            [b"", rng.randbytes(1), rng.randbytes(4), tensors.encode_varint(abs(rng.choice(EDGES)))]
        )
        content[start : start + rng.choice([0, 1, len(replacement), len(replacement), 1000])] = replacement
    return bytes(content)


def damage_field(rng, message):
    """Changes one field, at any depth, and keeps the message well-formed."""
    present = [field for field, _ in message.ListFields()]
    field = rng.choice(present if present and rng.random() < 0.7 else list(message.DESCRIPTOR.fields))
    value = getattr(message, field.name)
    if rng.random() < 0.1:
        message.ClearField(field.name)
    elif field.message_type and field.message_type.GetOptions().map_entry:
        damage_field(rng, value["a"])
    elif field.message_type:
        if hasattr(value, "add"):
            value = rng.choice(value) if value and rng.random() < 0.7 else value.add()
        damage_field(rng, value)
    else:
        new = {
            FieldDescriptor.TYPE_BYTES: damage_bytes(rng, value if isinstance(value, bytes) else b""),
            FieldDescriptor.TYPE_STRING: "x",
            FieldDescriptor.TYPE_ENUM: rng.randrange(36),
            FieldDescriptor.TYPE_BOOL: True,
        }.get(field.type, rng.choice(EDGES))
        with contextlib.suppress(ValueError, TypeError):  # The number does not fit the field.
            value.append(new) if hasattr(value, "append") else setattr(message, field.name, new)


def damaged(rng, original):
    message = type(original).FromString(original.SerializeToString())
    if rng.random() < 0.3:
        with contextlib.suppress(DecodeError):
            return type(original).FromString(damage_bytes(rng, original.SerializeToString(deterministic=True)))
    for _ in range(rng.randint(1, 4)):
        damage_field(rng, message)
    return message


def test_tensors(rounds):
    seeds = [tensors.encode(value) for value in VALUES]
    seeds += [TensorProto(dtype=proto.dtype, tensor_shape=proto.tensor_shape) for proto in seeds]
    seeds += [TensorProto(dtype=number, tensor_content=b"\x03\x0a\x01a") for number in (7, 20, 21)]
    outcomes = set()
    for rng in rounds(4000):
        proto = damaged(rng, rng.choice(seeds))
        try:
            value = tensors.decode(proto)
            assert value.shape == tensors.decode_shape(proto.tensor_shape)
            assert tensors.encode(value).dtype == proto.dtype
            if isinstance(value, tensors.Variant):
                TensorList.of(value)
            outcomes.add(Code.OK)
        except StatusError as error:
            outcomes.add(error.code)
    assert outcomes == {Code.OK, Code.INVALID_ARGUMENT, Code.RESOURCE_EXHAUSTED, Code.UNIMPLEMENTED}


def test_attributes(rounds):
    values = ["a", 1, 0.5, True, np.dtype("f4"), Shape((2, -1)), ARRAYS["float32"], attrs.Function("f", {"a": [1]})]
    seeds = [attrs.encode(each) for value in values for each in (value, [value, value])]
    outcomes = set()
    for rng in rounds(3000):
        try:
            encoded = attrs.encode(attrs.decode(damaged(rng, rng.choice(seeds))))
            assert isinstance(encoded, AttrValue)
            outcomes.add(Code.OK)
        except StatusError as error:
            outcomes.add(error.code)
    assert {Code.OK, Code.INVALID_ARGUMENT} <= outcomes <= {0, 3, Code.RESOURCE_EXHAUSTED, Code.UNIMPLEMENTED}


@pytest.fixture
def written(tmp_path):
    """Its prefix, its tensors, and the bytes of its files."""
    whole = np.arange(12, dtype=np.int32).reshape(4, 3)
    halves = [checkpoint.Part("sliced", whole[at : at + 2], checkpoint.Slice.parse(f"4 3 {at},2:-")) for at in (0, 2)]
    checkpoint.write(tmp_path / "c", [*(checkpoint.Part(*item) for item in ARRAYS.items()), *halves])
    return tmp_path / "c", ARRAYS | {"sliced": whole}, {path: path.read_bytes() for path in sorted(tmp_path.iterdir())}


def read_what_can_be(prefix, codes):
    found = {}
    try:
        reader = checkpoint.Reader(prefix)
        names = list(reader.entries)
    except StatusError as error:
        codes.add(error.code)
        return found
    for name in names:
        try:
            found[name] = reader.read(name)
            assert (found[name].dtype, found[name].shape) == (reader.entry(name).dtype, reader.entry(name).shape)
        except StatusError as error:
            codes.add(error.code)
    return found


def test_a_damaged_checkpoint_is_never_misread(rounds, written):
    prefix, saved, files = written
    codes = set()
    for rng in rounds(300):
        victim = rng.choice(list(files))
        victim.write_bytes(damage_bytes(rng, files[victim]))
        for name, array in read_what_can_be(prefix, codes).items():
            assert array.dtype == saved[name].dtype
            assert np.array_equal(array, saved[name])
        victim.write_bytes(files[victim])
    assert codes == {Code.DATA_LOSS}


def test_an_index_that_lies_under_good_checksums(rounds, written, monkeypatch):
    prefix, _, files = written
    index = prefix.with_suffix(".index")
    codes = set()
    for rng in rounds(400):
        entries = table.decode(files[index])
        key = rng.choice([*entries, b"sliced", b"sliced"])
        kind = BundleEntryProto if key else BundleHeaderProto
        entries[key] = damaged(rng, kind.FromString(entries[key])).SerializeToString()
        with monkeypatch.context() as patch:
            if ignore_checksums := rng.random() < 0.4:
                patch.setattr(table, "checksum", lambda *_: 0)
            index.write_bytes(damage_bytes(rng, table.encode(entries)) if ignore_checksums else table.encode(entries))
            read_what_can_be(prefix, codes)
    assert Code.DATA_LOSS in codes
    assert codes <= {Code.DATA_LOSS, Code.NOT_FOUND, Code.UNIMPLEMENTED, Code.RESOURCE_EXHAUSTED}
