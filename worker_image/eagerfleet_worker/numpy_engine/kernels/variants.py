"""The values of variant tensors: tensor lists and optionals. Several families of kernels take them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from eagerfleet_proto.status import invalid
from eagerfleet_proto.stubs.tf_tensor_pb2 import TensorShapeProto
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.tensors import VARIANT, Array, DType, EncodedVariant, Shape, Value, Variant, dtype_name
from eagerfleet_worker.numpy_engine.kernels.registry import (
    require,
    same_shape,
    vector,
    zeros,
)

_LIST, OPTIONAL = "tensorflow::TensorList", "tensorflow::data::Optional"
EMPTY_OPTIONAL = EncodedVariant(OPTIONAL, b"\0", ())


@dataclass(frozen=True, eq=False)
class TensorList(Variant):
    """An immutable list of tensors, as behind `tf.TensorArray`. A `capacity` of -1 means no limit."""

    element_dtype: DType
    element_shape: Shape
    # None stands for an element that was never set, and reads as zeros.
    items: tuple[Any, ...] = ()
    capacity: int = -1

    def encoded(self) -> EncodedVariant:
        """The list in TensorFlow's wire format."""
        unset = [index for index, item in enumerate(self.items) if item is None]
        numbers = [len(unset), *unset, tensors.encode_dtype(self.element_dtype), self.capacity % 2**64]
        metadata = b"".join(map(tensors.encode_varint, numbers)) + self.element_shape.encode().SerializeToString()
        return EncodedVariant(_LIST, metadata, tuple(item for item in self.items if item is not None))

    @classmethod
    def of(cls, variant: Variant, dtype: DType | None = None) -> "TensorList":
        """The list inside a variant, decoded if need be, and checked to hold `dtype` if that is given."""
        found = variant if isinstance(variant, TensorList) else cls._decode(variant.encoded())
        if dtype is not None and found.element_dtype != dtype:
            raise invalid(f"The list holds {dtype_name(found.element_dtype)}, not {dtype_name(dtype)}")
        return found

    @classmethod
    def _decode(cls, encoded: EncodedVariant) -> "TensorList":
        require(encoded.type_name == _LIST, f"The input is no tensor list, but {encoded.type_name!r}")
        (count,), position = tensors.decode_varints(encoded.metadata, 1)
        (*unset, number, capacity), position = tensors.decode_varints(encoded.metadata, count + 2, position)
        try:
            shape = Shape.decode(TensorShapeProto.FromString(encoded.metadata[position:]))
        except DecodeError as error:
            raise invalid("The list's element shape is damaged") from error
        dtype = tensors.decode_dtype(number)
        require(all(item.dtype == dtype for item in encoded.tensors), "The list holds tensors of another type")
        items: list[Any] = list(encoded.tensors)
        for index in unset:
            items.insert(index, None)
        return cls(dtype, shape, tuple(items), capacity - 2**64 if capacity >= 2**63 else capacity)

    def accepting(self, shape: tuple[int, ...]) -> "TensorList":
        """Returns the list after checking that an element may have that shape."""
        merge_shapes(self.element_shape, Shape(shape))
        return self

    def full_shape(self, asked: Array) -> tuple[int, ...]:
        """The shape of an element, from all that is known of it."""
        shape = merge_shapes(self.element_shape, partial_shape(asked))
        if shape.dims is None or -1 in shape.dims:
            for dims in {item.shape for item in self.items if item is not None}:
                shape = merge_shapes(shape, Shape(dims))
        if shape.dims is None or -1 in shape.dims:
            raise invalid(f"An element that was never set is read, and its shape is not fully known: {shape.dims}")
        return shape.dims

    def read(self, item: Any, asked: Array) -> Any:
        """An item's value, which is zeros if it was never set. `asked` is the op's `element_shape`."""
        if item is not None:
            return item
        return EMPTY_OPTIONAL if self.element_dtype == VARIANT else zeros(self.full_shape(asked), self.element_dtype)

    def stacked(self, items: Any, asked: Array) -> Array:
        """The items as one tensor, along a new first axis."""
        if not items:
            return zeros((0, *self.full_shape(asked)), self.element_dtype)
        first = self.read(next((item for item in items if item is not None), None), asked)
        merge_shapes(partial_shape(asked), Shape(first.shape))
        tensors.check_size((len(items), *first.shape), self.element_dtype)
        return np.stack([zeros_like(first) if item is None else item for item in items])


def partial_shape(dims: Array) -> Shape:
    """Reads a shape tensor in which -1 is an unknown size, or as a scalar an unknown rank."""
    if not dims.ndim:
        require(dims == -1, "The only valid scalar shape is -1, for an unknown one")
        return Shape(None)
    require((dims >= -1).all(), f"The shape {dims.tolist()} has a size below -1")
    return Shape(tuple(vector(dims, "element_shape")))


def merge_shapes(a: Shape, b: Shape) -> Shape:
    """The most specific shape that fits two partial ones. INVALID_ARGUMENT if they conflict."""
    if a.dims is None or b.dims is None or a == b:
        return b if a.dims is None else a
    fits = len(a.dims) == len(b.dims) and all(x == y or -1 in (x, y) for x, y in zip(a.dims, b.dims, strict=False))
    require(fits, f"The element shapes {list(a.dims)} and {list(b.dims)} are incompatible")
    return Shape(tuple(map(max, a.dims, b.dims)))


def optional_contents(optional: Variant) -> tuple[Value, ...] | None:
    """The tensors in an optional, or None if it is empty."""
    encoded = optional.encoded()
    require(encoded.type_name == OPTIONAL, f"The input is no optional, but {encoded.type_name!r}")
    return encoded.tensors if any(encoded.metadata) else None


def _is_optional(variant: Variant) -> bool:
    return isinstance(variant, EncodedVariant) and variant.type_name == OPTIONAL


def zeros_like(value: Any) -> Any:
    """The gradient of a value that has no effect."""
    if value is None or isinstance(value, tensors.ResourceHandle):
        return value
    if isinstance(value, np.ndarray):
        return zeros(value.shape, value.dtype)
    if _is_optional(value):
        return replace(value, tensors=tuple(map(zeros_like, value.tensors)))
    found = TensorList.of(value)
    return replace(found, items=tuple(map(zeros_like, found.items)))


def add(a: Any, b: Any) -> Any:
    """The sum of two gradients."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, np.ndarray):
        require(a.dtype == b.dtype, "Cannot add tensors of different types")
        same_shape(a, b)
        return np.asarray(a + b, a.dtype)
    if _is_optional(a):
        require(
            (optional_contents(a) is None) == (optional_contents(b) is None), "Only one of the optionals has a value"
        )
        return replace(a, tensors=tuple(add(x, y) for x, y in zip(a.tensors, b.tensors, strict=True)))
    left = TensorList.of(a)
    right = TensorList.of(b, left.element_dtype)
    items = tuple(add(x, y) for x, y in zip(left.items, right.items, strict=True))
    return replace(left, element_shape=merge_shapes(left.element_shape, right.element_shape), items=items)
