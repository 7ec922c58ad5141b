"""Takes a large tensor's elements past protobuf, which would copy them several times in each direction.

A path lists the numbers of the fields that lead from a message to a TensorProto.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeGuard

import numpy as np
from google.protobuf.message import Message

from eagerfleet_proto.rpc import Method, Received, Sent
from eagerfleet_proto.stubs.tf_tensor_pb2 import TensorProto
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.tensors import Array
from eagerfleet_worker.numpy_engine.transport.frames import Buffer

MIN_BYTES = 1 << 16
_CONTENT = TensorProto.TENSOR_CONTENT_FIELD_NUMBER
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
# Looking through more fields in Python would cost more than the copies do.
_MAX_FIELDS = 4096


class Cut(NamedTuple):
    """A request without its largest tensor, and that tensor. In its place the request has one without a type."""

    request: Any
    array: Array


def is_large(value: object) -> TypeGuard[Array]:
    """Whether the value is an array of numbers that is worth sending by `appended`."""
    return isinstance(value, np.ndarray) and value.nbytes >= MIN_BYTES and not value.dtype.hasobject


def appended(message: Message, path: Sequence[int], array: Array) -> tuple[Buffer, ...]:
    """The message with the array added at `path`, as pieces to send. The elements go straight from the array."""
    content = tensors.raw_bytes(array)
    tensor = TensorProto(dtype=tensors.encode_dtype(array.dtype), tensor_shape=tensors.encode_shape(array.shape))
    head = tensor.SerializeToString() + _field_head(_CONTENT, len(content))
    for number in reversed(path):
        head = _field_head(number, len(head) + len(content)) + head
    return message.SerializeToString() + head, content


def cutting(method: Method[Sent, Received], path: Sequence[int]) -> Method[Any, Received]:
    """The method for a server whose handler takes a `Cut` in place of a request that is mostly a tensor at `path`."""
    parser: Any = _Parser(method.request, path)
    return replace(method, request=parser)


@dataclass(frozen=True)
class _Parser(Generic[Sent]):
    kind: type[Sent]
    path: Sequence[int]

    def FromString(self, data: bytes | bytearray) -> Sent | Cut:
        if not isinstance(data, bytearray):
            return self.kind.FromString(data)
        with memoryview(data) as whole:
            found = _cut(whole, self.path)
        parsed = Cut(self.kind.FromString(found[0]), found[1]) if found else self.kind.FromString(data)  # type: ignore[arg-type]
        # The caller would keep it until the request has been answered.
        data.clear()
        return parsed


def _cut(message: memoryview, path: Sequence[int]) -> tuple[bytes, Array] | None:
    """The message with an empty tensor at `path`, and the array that was there."""
    number = path[0] if path else _CONTENT
    if not (span := _main_field(message, number)):
        return None
    start, body, end = span
    if not path:
        tensor = TensorProto.FromString(b"".join((message[:start], message[end:])))
        dtype, shape = tensors.decode_dtype(tensor.dtype), tensors.decode_shape(tensor.tensor_shape)
        if dtype.hasobject or tensor.tensor_content:
            return None
        tensors.check_size(shape, dtype)
        # The copy is aligned, as the elements in the message are not.
        return b"", tensors.from_raw_bytes(np.array(message[body:end]).data, dtype, shape)
    if not (found := _cut(message[body:end], path[1:])):
        return None
    return b"".join((message[:start], _field_head(number, len(found[0])), found[0], message[end:])), found[1]


def _main_field(message: memoryview, number: int) -> tuple[int, int, int] | None:
    """Where a field of that number starts, where its body does and where it ends, if it is most of the message."""
    position = 0
    for _ in range(_MAX_FIELDS):
        if position >= len(message):
            break
        start = position
        (tag,), position = tensors.decode_varints(message, 1, position)
        if tag & 7 in _FIXED_SIZES:
            position += _FIXED_SIZES[tag & 7]
            continue
        if tag & 7 not in (_VARINT, _DELIMITED):
            break
        (value,), body = tensors.decode_varints(message, 1, position)
        position = body + value if tag & 7 == _DELIMITED else body
        if tag >> 3 == number and len(message) / 2 < position - body and position <= len(message):
            return start, body, position
    return None


def _field_head(number: int, size: int) -> bytes:
    """What protobuf puts before `size` bytes, or before a message of that size."""
    return tensors.encode_varint(number << 3 | _DELIMITED) + tensors.encode_varint(size)
