"""Tensors in memory, and their form on the wire.

A tensor is a NumPy array that nobody writes to; a scalar has no dimensions, and strings are `bytes` in an array of
objects. Resource handles and variants are scalars of their own classes.
"""

import functools
import math
import os
import resource
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from eagerfleet_proto import cgroup
from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.stubs import tf_tensor_pb2 as pb

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]

STRING: DType = np.dtype(object)
# No array has these two types. They are dtypes so that every type can be compared and hashed alike.
RESOURCE: DType = np.dtype([("resource", object)])
VARIANT: DType = np.dtype([("variant", object)])

MAX_RANK = 32

# By TensorFlow's number: the name of the type, and the list that holds its values when `tensor_content` does not.
_TYPES: dict[int, tuple[str, str]] = {
    pb.DT_FLOAT: ("float32", "float_val"),
    pb.DT_DOUBLE: ("float64", "double_val"),
    pb.DT_HALF: ("float16", "half_val"),
    pb.DT_BFLOAT16: ("bfloat16", "half_val"),
    pb.DT_INT8: ("int8", "int_val"),
    pb.DT_INT16: ("int16", "int_val"),
    pb.DT_INT32: ("int32", "int_val"),
    pb.DT_INT64: ("int64", "int64_val"),
    pb.DT_UINT8: ("uint8", "int_val"),
    pb.DT_UINT16: ("uint16", "int_val"),
    pb.DT_UINT32: ("uint32", "uint32_val"),
    pb.DT_UINT64: ("uint64", "uint64_val"),
    pb.DT_COMPLEX64: ("complex64", "scomplex_val"),
    pb.DT_COMPLEX128: ("complex128", "dcomplex_val"),
    pb.DT_BOOL: ("bool", "bool_val"),
    pb.DT_STRING: ("string", "string_val"),
    pb.DT_RESOURCE: ("resource", "resource_handle_val"),
    pb.DT_VARIANT: ("variant", "variant_val"),
}
TYPE_NUMBERS = {name: number for number, (name, _) in _TYPES.items()}
_OBJECT_TYPES = {"string": STRING, "resource": RESOURCE, "variant": VARIANT}


@dataclass(frozen=True)
class Shape:
    """A shape that may be partly known: a size of -1 is unknown, and so is the rank if `dims` is None."""

    dims: tuple[int, ...] | None

    @classmethod
    def decode(cls, proto: pb.TensorShapeProto) -> "Shape":
        """Reads a shape from its message, keeping what is unknown."""
        return cls(None if proto.unknown_rank else tuple(dim.size for dim in proto.dim))

    def encode(self) -> pb.TensorShapeProto:
        """The message for this shape, with unknown sizes or an unknown rank marked."""
        return pb.TensorShapeProto(unknown_rank=True) if self.dims is None else encode_shape(self.dims)


@dataclass(frozen=True)
class ResourceHandle:
    """Names a variable, or another resource, on one device."""

    device: str
    container: str
    name: str
    hash_code: int = 0
    type_name: str = ""
    dtypes_and_shapes: tuple[tuple[DType, Shape], ...] = ()
    # An anonymous resource lives for as long as a handle on its own task holds it here.
    owned: object = field(default=None, compare=False, repr=False)

    shape: ClassVar[tuple[int, ...]] = ()
    dtype: ClassVar[DType] = RESOURCE


class Variant:
    """The base of values that TensorFlow keeps in a variant tensor, such as tensor lists and optionals."""

    shape: ClassVar[tuple[int, ...]] = ()
    dtype: ClassVar[DType] = VARIANT

    def encoded(self) -> "EncodedVariant":
        """The value in the generic form in which it is sent."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class EncodedVariant(Variant):
    """A variant as it is sent: a type name, opaque metadata, and the tensors inside it."""

    type_name: str
    metadata: bytes
    tensors: "tuple[Value, ...]"

    def encoded(self) -> "EncodedVariant":
        """Returns the value itself, which is in that form already."""
        return self


Value: TypeAlias = Array | ResourceHandle | Variant


@functools.cache
def dtype_named(name: str) -> DType:
    """The type that TensorFlow's Python API calls `name`."""
    if name == "bfloat16":
        import ml_dtypes  # Most tasks never see this type, and start sooner without it.

        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return _OBJECT_TYPES[name] if name in _OBJECT_TYPES else np.dtype(name)


@functools.cache
def dtype_name(dtype: DType) -> str:
    """What TensorFlow's Python API calls a type. The inverse of `dtype_named`."""
    return next((name for name, known in _OBJECT_TYPES.items() if dtype == known), dtype.name)


@functools.cache
def decode_dtype(number: int) -> DType:
    """The type for TensorFlow's DataType number. One that NumPy cannot hold is UNIMPLEMENTED."""
    if number in _TYPES:
        return dtype_named(_TYPES[number][0])
    if number == pb.DT_INVALID or number not in pb.DataType.values():
        raise invalid(f"{number} is not the number of a tensor type")
    raise StatusError(Code.UNIMPLEMENTED, f"Tensors of type {pb.DataType.Name(number)} need `engine: tensorflow`")


@functools.cache
def encode_dtype(dtype: DType) -> pb.DataType:
    """TensorFlow's DataType number for a type. NumPy's own string types count as `string`."""
    name = "string" if dtype.kind in "SU" else dtype_name(dtype)
    if name not in TYPE_NUMBERS:
        raise invalid(f"A tensor cannot have the type {dtype}")
    return TYPE_NUMBERS[name]  # type: ignore[return-value]


@functools.cache
def memory_limit() -> int:
    """The bytes that this process may use: the least of the machine's, its container's and its own limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    return min(limit for limit in limits + cgroup.memory_limits() if limit > 0)


def check_size(shape: Sequence[int], dtype: DType) -> int:
    """Refuses a tensor that cannot exist or would not fit, and returns its number of elements."""
    if len(shape) > MAX_RANK:
        raise invalid(f"A tensor has at most {MAX_RANK} dimensions, not {len(shape)}")
    if shape and min(shape) < 0:
        raise invalid(f"Shape {list(shape)} has a negative dimension")
    count = math.prod(shape)
    if (count or math.prod(filter(None, shape)) * dtype.itemsize) >= 2**63:
        raise invalid(f"Shape {list(shape)} has too many elements")
    _check_bytes(count * dtype.itemsize, shape, dtype)
    return count


def _check_bytes(size: int, shape: Sequence[int], dtype: DType) -> None:
    if size > memory_limit():
        raise StatusError(
            Code.RESOURCE_EXHAUSTED,
            f"A {dtype_name(dtype)} tensor of shape {list(shape)} takes {size:,} bytes, "
            f"and this task may use {memory_limit():,}",
        )


def decode_shape(proto: pb.TensorShapeProto) -> tuple[int, ...]:
    """The sizes in the message of a fully known shape."""
    return tuple([dim.size for dim in proto.dim])


def encode_shape(shape: Iterable[int], into: pb.TensorShapeProto | None = None) -> pb.TensorShapeProto:
    """The message for a fully known shape. Pass the enclosing message's field as `into`, to save a copy."""
    proto = pb.TensorShapeProto() if into is None else into
    proto.SetInParent()
    for size in shape:
        proto.dim.add(size=size)
    return proto


def strings(items: Iterable[bytes], shape: Sequence[int] = (-1,)) -> Array:
    """A string tensor: an array of `bytes` objects, which keeps trailing zero bytes."""
    return np.fromiter(items, STRING).reshape(shape)


def as_bytes(item: object) -> bytes:
    """One element of a string tensor. Text is encoded as UTF-8."""
    if isinstance(item, bytes):
        return bytes(item)
    if isinstance(item, str):
        return item.encode(errors="surrogateescape")
    raise invalid(f"A string tensor cannot hold a value of type {type(item).__name__}")


def raw_bytes(array: Array) -> memoryview:
    """The elements of a numeric array, little-endian and in row-major order. Copies only if they are not so already."""
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def from_raw_bytes(content: bytes | bytearray | memoryview, dtype: DType, shape: Sequence[int]) -> Array:
    """A view of `content`, which must hold exactly the elements of that shape."""
    size = math.prod(shape) * dtype.itemsize
    if len(content) != size:
        raise invalid(f"A {dtype_name(dtype)} tensor of shape {list(shape)} takes {size} bytes, not {len(content)}")
    if dtype.kind == "b":
        return np.ndarray(shape, np.uint8, content).astype(bool)
    return np.ndarray(shape, dtype, content)


def encode_varint(number: int) -> bytes:
    """A number that is not negative, in protobuf's variable-length form."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def decode_varints(data: bytes | memoryview, count: int, position: int = 0) -> tuple[list[int], int]:
    """Returns `count` numbers, and the position after them."""
    if count > len(data) - position:
        raise invalid(f"{len(data) - position} bytes cannot hold {count} numbers")
    numbers = []
    for _ in range(count):
        number = shift = 0
        while True:
            if position == len(data) or shift > 63:
                raise invalid("A number is cut short or too long")
            byte = data[position]
            position += 1
            number |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                break
        numbers.append(number)
    return numbers, position


def split_bytes(data: bytes, lengths: Sequence[int], position: int) -> list[bytes]:
    """Cuts all that follows `position` into pieces of those lengths."""
    if sum(lengths) != len(data) - position:
        raise invalid(f"Strings of {sum(lengths)} bytes were declared, and {len(data) - position} follow")
    return [data[position : (position := position + length)] for length in lengths]


def decode(proto: pb.TensorProto) -> Value:
    """The value of a TensorProto. An array may be a read-only view of the message's bytes."""
    return _decode(proto, depth=0)


def decode_array(proto: pb.TensorProto) -> Array:
    """Like `decode`, but refuses resource handles and variants."""
    value = decode(proto)
    if not isinstance(value, np.ndarray):
        raise invalid(f"A tensor of type {dtype_name(value.dtype)} has no value as an array")
    return value


def _decode(proto: pb.TensorProto, depth: int) -> Value:
    dtype = decode_dtype(proto.dtype)
    shape = decode_shape(proto.tensor_shape)
    count = check_size(shape, dtype)
    content = proto.tensor_content
    if content and not dtype.hasobject:
        return from_raw_bytes(content, dtype, shape)
    values = getattr(proto, _TYPES[proto.dtype][1])
    if content:
        values = split_bytes(content, *decode_varints(content, count))
    if dtype is RESOURCE or dtype is VARIANT:
        if shape:
            raise StatusError(Code.UNIMPLEMENTED, f"A {dtype_name(dtype)} that is no scalar needs `engine: tensorflow`")
        return _decode_handle(values) if dtype is RESOURCE else _decode_variant(values, depth)
    return _padded(_listed(values, dtype)[:count], shape, count)


def _listed(values: Any, dtype: DType) -> Array:
    if dtype is STRING:
        return strings(values)
    if dtype.kind == "c":
        return np.array(values[: len(values) // 2 * 2], np.finfo(dtype).dtype).view(dtype)
    if dtype.kind in "fV" and dtype.itemsize == 2:
        return np.array(values, np.int32).astype(np.uint16).view(dtype)
    if dtype.kind in "iu" and dtype.itemsize < 4:
        return np.array(values, np.int32).astype(dtype)
    return np.array(values, dtype)


def _padded(listed: Array, shape: tuple[int, ...], count: int) -> Array:
    """A short list of values stands for one in which the last is repeated."""
    if len(listed) == count:
        return listed.reshape(shape)
    if not len(listed):
        return np.full(shape, b"", STRING) if listed.dtype == STRING else np.zeros(shape, listed.dtype)
    if listed.dtype == STRING:
        _check_bytes(count * len(listed[-1]), shape, STRING)
    padded = np.empty(count, listed.dtype)
    padded[: len(listed)] = listed
    padded[len(listed) :] = listed[-1:]
    return padded.reshape(shape)


def _only_message(values: Sequence[Any], kind: Any) -> Any:
    try:
        return kind() if not values else kind.FromString(values[0]) if isinstance(values[0], bytes) else values[0]
    except DecodeError as error:
        raise invalid(f"A tensor holds a damaged {kind.__name__}") from error


def _decode_handle(values: Sequence[Any]) -> ResourceHandle:
    proto = _only_message(values, pb.ResourceHandleProto)
    held = tuple((decode_dtype(entry.dtype), Shape.decode(entry.shape)) for entry in proto.dtypes_and_shapes)
    return ResourceHandle(proto.device, proto.container, proto.name, proto.hash_code, proto.maybe_type_name, held)


def _decode_variant(values: Sequence[Any], depth: int) -> Variant:
    if depth > 16:
        raise invalid("Variants are nested more than 16 deep")
    proto = _only_message(values, pb.VariantTensorDataProto)
    declared = sum(check_size(decode_shape(t.tensor_shape), decode_dtype(t.dtype)) for t in proto.tensors)
    _check_bytes(declared * 8, (), VARIANT)
    return EncodedVariant(proto.type_name, proto.metadata, tuple(_decode(t, depth + 1) for t in proto.tensors))


def encode(value: Value, into: pb.TensorProto | None = None) -> pb.TensorProto:
    """The TensorProto for a value. Pass the enclosing message's field as `into`, to save a copy."""
    proto = pb.TensorProto() if into is None else into
    proto.dtype = encode_dtype(value.dtype)
    encode_shape(value.shape, proto.tensor_shape)
    if isinstance(value, ResourceHandle):
        handle = proto.resource_handle_val.add(device=value.device, container=value.container, name=value.name)
        handle.hash_code, handle.maybe_type_name = value.hash_code, value.type_name
        for dtype, shape in value.dtypes_and_shapes:
            handle.dtypes_and_shapes.add(dtype=encode_dtype(dtype), shape=shape.encode())
    elif isinstance(value, Variant):
        encoded = value.encoded()
        variant = proto.variant_val.add(type_name=encoded.type_name, metadata=encoded.metadata)
        for tensor in encoded.tensors:
            encode(tensor, variant.tensors.add())
    elif value.dtype.kind in "OSU":
        proto.string_val.extend(map(as_bytes, value.flat))
    else:
        proto.tensor_content = raw_bytes(value).tobytes() if value.dtype.byteorder == ">" else value.tobytes()
    return proto
