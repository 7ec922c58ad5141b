"""Tensor lists and optionals, which loops and conditionals carry."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from eagerfleet_proto.status import invalid
from eagerfleet_proto.stubs.tf_tensor_pb2 import TensorShapeProto
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.tensors import VARIANT, Array, DType, EncodedVariant, Shape, Value, Variant, dtype_name
from eagerfleet_worker.numpy_engine.kernels.registry import (
    Family,
    check_indices,
    ranked,
    require,
    same_shape,
    scalar,
    vector,
    zeros,
)

kernel = Family(__name__)

_LIST, _OPTIONAL = "tensorflow::TensorList", "tensorflow::data::Optional"
_NONE = EncodedVariant(_OPTIONAL, b"\0", ())


@dataclass(frozen=True, eq=False)
class TensorList(Variant):
    element_dtype: DType
    element_shape: Shape
    # None stands for an element that was never set, and reads as zeros.
    items: tuple[Any, ...] = ()
    capacity: int = -1

    def encoded(self) -> EncodedVariant:
        unset = [index for index, item in enumerate(self.items) if item is None]
        numbers = [len(unset), *unset, tensors.encode_dtype(self.element_dtype), self.capacity % 2**64]
        metadata = b"".join(map(tensors.encode_varint, numbers)) + self.element_shape.encode().SerializeToString()
        return EncodedVariant(_LIST, metadata, tuple(item for item in self.items if item is not None))

    @classmethod
    def of(cls, variant: Variant, dtype: DType | None = None) -> "TensorList":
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
        _merge(self.element_shape, Shape(shape))
        return self

    def full_shape(self, asked: Array) -> tuple[int, ...]:
        """The shape of an element, from all that is known of it."""
        shape = _merge(self.element_shape, _shape(asked))
        for item in self.items:
            if shape.dims is not None and -1 not in shape.dims:
                break
            if item is not None:
                shape = _merge(shape, Shape(item.shape))
        if shape.dims is None or -1 in shape.dims:
            raise invalid(f"An element that was never set is read, and its shape is not fully known: {shape.dims}")
        return shape.dims

    def read(self, item: Any, asked: Array) -> Any:
        if item is not None:
            return item
        return _NONE if self.element_dtype == VARIANT else zeros(self.full_shape(asked), self.element_dtype)

    def stacked(self, items: Any, asked: Array) -> Array:
        if not items:
            return zeros((0, *self.full_shape(asked)), self.element_dtype)
        first = self.read(items[0], asked)
        _merge(_shape(asked), Shape(first.shape))
        tensors.check_size((len(items), *first.shape), self.element_dtype)
        return np.stack([self.read(item, asked) for item in items])


def _shape(dims: Array) -> Shape:
    if not dims.ndim:
        require(dims == -1, "The only valid scalar shape is -1, for an unknown one")
        return Shape(None)
    require((dims >= -1).all(), f"The shape {dims.tolist()} has a size below -1")
    return Shape(tuple(vector(dims, "element_shape")))


def _merge(a: Shape, b: Shape) -> Shape:
    if a.dims is None or b.dims is None or a == b:
        return b if a.dims is None else a
    fits = len(a.dims) == len(b.dims) and all(x == y or -1 in (x, y) for x, y in zip(a.dims, b.dims, strict=False))
    require(fits, f"The element shapes {list(a.dims)} and {list(b.dims)} are incompatible")
    return Shape(tuple(map(max, a.dims, b.dims)))


def _unset(count: int) -> tuple[None, ...]:
    return (None,) * tensors.check_size([count], tensors.STRING)


def _rows(x: Array) -> tuple[Array, ...]:
    require(x.ndim, "The tensor must be at least a vector")
    tensors.check_size((len(x), 16), tensors.STRING)
    return tuple(x[index, ...] for index in range(len(x)))


@kernel("EmptyTensorList")
def empty(element_shape: Array, capacity: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, _shape(element_shape), (), scalar(capacity, "max_num_elements"))


@kernel("TensorListReserve")
def reserve(element_shape: Array, count: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, _shape(element_shape), _unset(scalar(count, "num_elements")))


@kernel("TensorListFromTensor")
def from_tensor(x: Array, element_shape: Array) -> TensorList:
    return TensorList(x.dtype, _shape(element_shape), _rows(x)).accepting(x.shape[1:])


@kernel("TensorListLength")
def length(handle: Variant) -> int:
    return len(TensorList.of(handle).items)


@kernel("TensorListElementShape")
def element_shape_of(handle: Variant) -> Any:
    dims = TensorList.of(handle).element_shape.dims
    return -1 if dims is None else dims


@kernel("TensorListPushBack")
def push_back(handle: Variant, item: Value) -> TensorList:
    found = TensorList.of(handle, item.dtype).accepting(item.shape)
    require(found.capacity == -1 or len(found.items) < found.capacity, "Tried to push item into a full list")
    return replace(found, items=(*found.items, item))


@kernel("TensorListPopBack")
def pop_back(handle: Variant, element_shape: Array, *, element_dtype: DType) -> tuple[TensorList, Value]:
    found = TensorList.of(handle, element_dtype)
    require(found.items, "Trying to pop from an empty list")
    return replace(found, items=found.items[:-1]), found.read(found.items[-1], element_shape)


@kernel("TensorListGetItem")
def get_item(handle: Variant, index: Array, element_shape: Array, *, element_dtype: DType) -> Any:
    found = TensorList.of(handle, element_dtype)
    check_indices(ranked(index, "index", 0), len(found.items))
    return found.read(found.items[index.item()], element_shape)


@kernel("TensorListSetItem")
def set_item(handle: Variant, index: Array, item: Value, *, resize_if_index_out_of_bounds: bool) -> TensorList:
    found, position = TensorList.of(handle, item.dtype).accepting(item.shape), scalar(index, "index")
    items = found.items + _unset(max(position + 1 - len(found.items), 0) if resize_if_index_out_of_bounds else 0)
    require(0 <= position < len(items), f"Trying to modify element {position} in a list with {len(items)} elements")
    return replace(found, items=(*items[:position], item, *items[position + 1 :]))


@kernel("TensorListResize")
def resize(handle: Variant, size: Array) -> TensorList:
    found = TensorList.of(handle)
    return replace(found, items=(found.items + _unset(scalar(size, "size")))[: size.item()])


@kernel("TensorListStack")
def stack(handle: Variant, element_shape: Array, *, element_dtype: DType, num_elements: int) -> Array:
    found = TensorList.of(handle, element_dtype)
    require(num_elements in (-1, len(found.items)), f"Expected {num_elements} elements, got {len(found.items)}")
    return found.stacked(found.items, element_shape)


@kernel("TensorListGather")
def gather(handle: Variant, indices: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    found = TensorList.of(handle, element_dtype)
    check_indices(indices, len(found.items))
    return found.stacked([found.items[index] for index in indices.flat], element_shape)


@kernel("TensorListScatterIntoExistingList")
def scatter_into(handle: Variant, x: Array, indices: Array) -> TensorList:
    found, positions = TensorList.of(handle, x.dtype), vector(indices, "indices")
    require(min(positions, default=0) >= 0, "Indices must all be non-negative")
    items = list(found.items + _unset(max(max(positions, default=-1) + 1 - len(found.items), 0)))
    for position, row in zip(positions, _rows(x), strict=True):
        items[position] = row
    return replace(found, items=tuple(items))


@kernel("TensorListScatterV2")
def scatter(x: Array, indices: Array, element_shape: Array, num_elements: Array) -> TensorList:
    count = scalar(num_elements, "num_elements")
    if count != -1:
        check_indices(indices, count)
    return scatter_into(TensorList(x.dtype, _shape(element_shape), _unset(0 if count == -1 else count)), x, indices)


@kernel("TensorListConcatV2")
def concat(handle: Variant, element_shape: Array, leading_dims: Array, *, element_dtype: DType) -> Any:
    found = TensorList.of(handle, element_dtype)
    dims = _merge(found.element_shape, _shape(element_shape)).dims
    require(dims != (), "Concat requires elements to be at least vectors")
    rest = next((item.shape[1:] for item in found.items if item is not None), None if dims is None else dims[1:])
    if rest is None or -1 in rest:
        raise invalid("All sizes but the first must be known when no element is set")
    parts = [
        zeros((dims[0] if dims and dims[0] >= 0 else int(leading_dims[index]), *rest), element_dtype)
        if item is None
        else item
        for index, item in enumerate(found.items)
    ]
    tensors.check_size([sum(part.size for part in parts)], element_dtype)
    return np.concatenate([zeros((0, *rest), element_dtype), *parts]), [len(part) for part in parts]


@kernel("TensorListSplit")
def split(x: Array, element_shape: Array, lengths: Array) -> TensorList:
    sizes = vector(lengths, "lengths")
    require(x.ndim and min(sizes, default=0) >= 0 and sum(sizes) == len(x), "The lengths must add up to the tensor's")
    return TensorList(x.dtype, _shape(element_shape), tuple(np.split(x, np.cumsum(sizes, dtype=np.int64))[:-1]))


def _contents(optional: Variant) -> tuple[Value, ...] | None:
    encoded = optional.encoded()
    require(encoded.type_name == _OPTIONAL, f"The input is no optional, but {encoded.type_name!r}")
    return encoded.tensors if any(encoded.metadata) else None


@kernel("OptionalNone")
def optional_none() -> Variant:
    return _NONE


@kernel("OptionalFromValue")
def optional_from_value(components: list[Value]) -> Variant:
    return EncodedVariant(_OPTIONAL, b"\1", tuple(components))


@kernel("OptionalHasValue")
def optional_has_value(optional: Variant) -> bool:
    return _contents(optional) is not None


@kernel("OptionalGetValue")
def optional_get_value(optional: Variant, *, output_types: list[DType], output_shapes: list[Shape]) -> Any:
    values = _contents(optional)
    if values is None:
        raise invalid("The given optional does not have a value")
    require([value.dtype for value in values] == output_types, "The optional holds values of other types")
    for value, shape in zip(values, output_shapes, strict=True):
        _merge(shape, Shape(value.shape))
    return values


def _is_optional(variant: Variant) -> bool:
    return isinstance(variant, EncodedVariant) and variant.type_name == _OPTIONAL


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
        require((_contents(a) is None) == (_contents(b) is None), "Only one of the optionals has a value")
        return replace(a, tensors=tuple(add(x, y) for x, y in zip(a.tensors, b.tensors, strict=True)))
    left = TensorList.of(a)
    right = TensorList.of(b, left.element_dtype)
    items = tuple(add(x, y) for x, y in zip(left.items, right.items, strict=True))
    return replace(left, element_shape=_merge(left.element_shape, right.element_shape), items=items)
