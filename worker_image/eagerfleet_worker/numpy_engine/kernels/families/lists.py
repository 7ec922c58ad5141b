"""Tensor lists and optionals, which loops and conditionals carry."""

from dataclasses import replace
from typing import Any

import numpy as np

from eagerfleet_proto.status import invalid
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.tensors import Array, DType, EncodedVariant, Shape, Value, Variant
from eagerfleet_worker.numpy_engine.kernels.registry import (
    Family,
    check_indices,
    ranked,
    require,
    scalar,
    vector,
    zeros,
)
from eagerfleet_worker.numpy_engine.kernels.variants import (
    EMPTY_OPTIONAL,
    OPTIONAL,
    TensorList,
    merge_shapes,
    optional_contents,
    partial_shape,
)

kernel = Family(__name__)


def _unset(count: int) -> tuple[None, ...]:
    return (None,) * tensors.check_size([count], tensors.STRING)


def _rows(x: Array) -> tuple[Array, ...]:
    require(x.ndim, "The tensor must be at least a vector")
    tensors.check_size((len(x), 16), tensors.STRING)
    return tuple(x[index, ...] for index in range(len(x)))


@kernel("EmptyTensorList")
def _empty(element_shape: Array, capacity: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, partial_shape(element_shape), (), scalar(capacity, "max_num_elements"))


@kernel("TensorListReserve")
def _reserve(element_shape: Array, count: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, partial_shape(element_shape), _unset(scalar(count, "num_elements")))


@kernel("TensorListFromTensor")
def _from_tensor(x: Array, element_shape: Array) -> TensorList:
    return TensorList(x.dtype, partial_shape(element_shape), _rows(x)).accepting(x.shape[1:])


@kernel("TensorListLength")
def _length(handle: Variant) -> int:
    return len(TensorList.of(handle).items)


@kernel("TensorListElementShape")
def _element_shape_of(handle: Variant) -> Any:
    dims = TensorList.of(handle).element_shape.dims
    return -1 if dims is None else dims


@kernel("TensorListPushBack")
def _push_back(handle: Variant, item: Value) -> TensorList:
    found = TensorList.of(handle, item.dtype).accepting(item.shape)
    require(found.capacity == -1 or len(found.items) < found.capacity, "Tried to push item into a full list")
    return replace(found, items=(*found.items, item))


@kernel("TensorListPopBack")
def _pop_back(handle: Variant, element_shape: Array, *, element_dtype: DType) -> tuple[TensorList, Value]:
    found = TensorList.of(handle, element_dtype)
    require(found.items, "Trying to pop from an empty list")
    return replace(found, items=found.items[:-1]), found.read(found.items[-1], element_shape)


@kernel("TensorListGetItem")
def _get_item(handle: Variant, index: Array, element_shape: Array, *, element_dtype: DType) -> Any:
    found = TensorList.of(handle, element_dtype)
    check_indices(ranked(index, "index", 0), len(found.items))
    return found.read(found.items[index.item()], element_shape)


@kernel("TensorListSetItem")
def _set_item(handle: Variant, index: Array, item: Value, *, resize_if_index_out_of_bounds: bool) -> TensorList:
    found, position = TensorList.of(handle, item.dtype).accepting(item.shape), scalar(index, "index")
    items = found.items + _unset(max(position + 1 - len(found.items), 0) if resize_if_index_out_of_bounds else 0)
    require(0 <= position < len(items), f"Trying to modify element {position} in a list with {len(items)} elements")
    return replace(found, items=(*items[:position], item, *items[position + 1 :]))


@kernel("TensorListResize")
def _resize(handle: Variant, size: Array) -> TensorList:
    found = TensorList.of(handle)
    return replace(found, items=(found.items + _unset(scalar(size, "size")))[: size.item()])


@kernel("TensorListStack")
def _stack(handle: Variant, element_shape: Array, *, element_dtype: DType, num_elements: int) -> Array:
    found = TensorList.of(handle, element_dtype)
    require(num_elements in (-1, len(found.items)), f"Expected {num_elements} elements, got {len(found.items)}")
    return found.stacked(found.items, element_shape)


@kernel("TensorListGather")
def _gather(handle: Variant, indices: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    found = TensorList.of(handle, element_dtype)
    check_indices(indices, len(found.items))
    return found.stacked([found.items[index] for index in indices.flat], element_shape)


@kernel("TensorListScatterIntoExistingList")
def _scatter_into(handle: Variant, x: Array, indices: Array) -> TensorList:
    found, positions = TensorList.of(handle, x.dtype), vector(indices, "indices")
    require(min(positions, default=0) >= 0, "Indices must all be non-negative")
    items = list(found.items + _unset(max(max(positions, default=-1) + 1 - len(found.items), 0)))
    for position, row in zip(positions, _rows(x), strict=True):
        items[position] = row
    return replace(found, items=tuple(items))


@kernel("TensorListScatterV2")
def _scatter(x: Array, indices: Array, element_shape: Array, num_elements: Array) -> TensorList:
    count = scalar(num_elements, "num_elements")
    if count != -1:
        check_indices(indices, count)
    return _scatter_into(
        TensorList(x.dtype, partial_shape(element_shape), _unset(0 if count == -1 else count)), x, indices
    )


@kernel("TensorListConcatV2")
def _concat(handle: Variant, element_shape: Array, leading_dims: Array, *, element_dtype: DType) -> Any:
    found = TensorList.of(handle, element_dtype)
    dims = merge_shapes(found.element_shape, partial_shape(element_shape)).dims
    require(dims != (), "Concat requires elements to be at least vectors")
    rest = next((item.shape[1:] for item in found.items if item is not None), None if dims is None else dims[1:])
    if rest is None or -1 in rest:
        raise invalid("All sizes but the first must be known when no element is set")
    lengths = {len(item) for item in found.items if item is not None} or {dims[0] if dims else -1}
    given = vector(leading_dims, "leading_dims")

    def unset(index: int) -> Array:
        length = given[index] if index < len(given) else min(lengths) if len(lengths) == 1 else -1
        require(length >= 0, f"Element {index} is not set, and its length is not known")
        return zeros((length, *rest), element_dtype)

    parts = [unset(index) if item is None else item for index, item in enumerate(found.items)]
    tensors.check_size([sum(part.size for part in parts)], element_dtype)
    return np.concatenate([zeros((0, *rest), element_dtype), *parts]), [len(part) for part in parts]


@kernel("TensorListSplit")
def _split(x: Array, element_shape: Array, lengths: Array) -> TensorList:
    sizes = vector(lengths, "lengths")
    require(x.ndim and min(sizes, default=0) >= 0 and sum(sizes) == len(x), "The lengths must add up to the tensor's")
    return TensorList(x.dtype, partial_shape(element_shape), tuple(np.split(x, np.cumsum(sizes, dtype=np.int64))[:-1]))


@kernel("OptionalNone")
def _optional_none() -> Variant:
    return EMPTY_OPTIONAL


@kernel("OptionalFromValue")
def _optional_from_value(components: list[Value]) -> Variant:
    return EncodedVariant(OPTIONAL, b"\1", tuple(components))


@kernel("OptionalHasValue")
def _optional_has_value(optional: Variant) -> bool:
    return optional_contents(optional) is not None


@kernel("OptionalGetValue")
def _optional_get_value(optional: Variant, *, output_types: list[DType], output_shapes: list[Shape]) -> Any:
    values = optional_contents(optional)
    if values is None:
        raise invalid("The given optional does not have a value")
    require([value.dtype for value in values] == output_types, "The optional holds values of other types")
    for value, shape in zip(values, output_shapes, strict=True):
        merge_shapes(shape, Shape(value.shape))
    return values
