"""Tensors, their operators, and the conversion of Python values to them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, Protocol, cast

import numpy as np

from eagerfleet._errors import OpError, reported
from eagerfleet_proto.status import Code
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.names import DeviceName
from eagerfleet_proto.tensorflow.tensors import STRING, Array, DType

LOCAL = DeviceName()
DLPACK_CPU = (1, 0)


def as_dtype(kind: Any) -> DType:
    """The tensor type for a name or a NumPy type. Raises OpError for one that no tensor can have."""
    try:
        dtype = tensors.dtype_named(kind) if isinstance(kind, str) else np.dtype(kind)
    except TypeError:
        raise OpError(Code.INVALID_ARGUMENT, f"{kind!r} is not the type of a tensor") from None
    with reported():
        return tensors.decode_dtype(tensors.encode_dtype(dtype))


def is_differentiable(dtype: DType) -> bool:
    """Whether a tensor of this type can have a gradient."""
    return dtype.kind in "fc" or dtype.name == "bfloat16"


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """Converts a value to a read-only copy. Python's numbers become 32 bits wide, as in TensorFlow."""
    try:
        array = np.array(value, order="C")
    except ValueError as error:
        raise OpError(Code.INVALID_ARGUMENT, f"the value is not a tensor: {error}") from None
    if array.dtype.kind in "OSU":
        # NumPy's own strings drop the zero bytes at their end.
        with reported():
            array = tensors.strings(map(tensors.as_bytes, np.array(value, object).flat), array.shape)
    if dtype is None:
        dtype = as_dtype(array.dtype) if hasattr(value, "dtype") else _narrowed(array)
    elif array.size and not _converts(array, dtype):
        names = f"{tensors.dtype_name(array.dtype)} as {tensors.dtype_name(dtype)}"
        raise OpError(Code.INVALID_ARGUMENT, f"cannot take this value of type {names} without changing it")
    array = array.astype(dtype, copy=False)
    array.flags.writeable = False
    return array


def _narrowed(array: Array) -> DType:
    narrow = np.dtype(np.float32 if array.dtype.kind == "f" else np.int32)
    is_python_list_of_numbers = array.dtype in (np.float64, np.int64)
    return narrow if is_python_list_of_numbers and _converts(array, narrow) else as_dtype(array.dtype)


def _converts(array: Array, dtype: DType) -> bool:
    if array.dtype == dtype or STRING in (array.dtype, dtype) or dtype.kind == "b":
        return array.dtype == dtype
    if dtype.kind in "iu":
        return array.dtype.kind in "biu" and bool((array.astype(dtype) == array).all())
    return not dtype.hasobject and (dtype.kind == "c" or array.dtype.kind != "c")


class Content(ABC):
    """The value behind a tensor, when that is not an array in this process."""

    __slots__ = ()

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. It may have to wait for an op."""

    @abstractmethod
    def fetch(self) -> Array:
        """Brings the value into this process."""


class OpRunner(Protocol):
    """What a tensor needs of its context in order to run ops. `Dispatcher` implements it."""

    def tensor(self, value: Any, dtype: DType | None = None) -> Tensor:
        """Converts a value to a tensor."""

    def call(self, name: str, /, *arguments: Any, **attrs: Any) -> list[Tensor]:
        """Runs an op, and returns its outputs."""

    def apply(self, name: str, /, *arguments: Any, **attrs: Any) -> Tensor:
        """Runs an op that has one output, and returns that."""

    def raise_unread_error(self) -> None:
        """Raises the error of an async op that has no output through which to report it."""


def _unary(op: str) -> Callable[[Operand], Tensor]:
    return lambda x: x.dispatcher.apply(op, x)


def _binary(op: str) -> Callable[[Operand, Any], Tensor]:
    return lambda x, y: x.dispatcher.apply(op, x, y)


def _reflected(op: str) -> Callable[[Operand, Any], Tensor]:
    return lambda y, x: y.dispatcher.apply(op, x, y)


class Operand(ABC):
    """The operators that tensors and variables share. `==` compares elements; dict keys go by identity."""

    dispatcher: OpRunner
    dtype: DType
    # Makes `array + tensor` our op, where NumPy would fetch the tensor.
    __array_ufunc__ = None

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""

    @abstractmethod
    def read(self) -> Tensor:
        """The present value, as a tensor."""

    @abstractmethod
    def numpy(self) -> Array:
        """The present value, as an array that is the caller's own."""

    __add__, __radd__ = _binary("AddV2"), _reflected("AddV2")
    __sub__, __rsub__ = _binary("Sub"), _reflected("Sub")
    __mul__, __rmul__ = _binary("Mul"), _reflected("Mul")
    __floordiv__, __rfloordiv__ = _binary("FloorDiv"), _reflected("FloorDiv")
    __mod__, __rmod__ = _binary("FloorMod"), _reflected("FloorMod")
    __pow__, __rpow__ = _binary("Pow"), _reflected("Pow")
    __and__, __rand__ = _binary("LogicalAnd"), _reflected("LogicalAnd")
    __or__, __ror__ = _binary("LogicalOr"), _reflected("LogicalOr")
    __lt__, __le__ = _binary("Less"), _binary("LessEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterEqual")
    __neg__, __abs__, __invert__ = _unary("Neg"), _unary("Abs"), _unary("LogicalNot")

    def __eq__(self, other: object) -> Any:
        return self._compare("Equal", other)

    def __ne__(self, other: object) -> Any:
        return self._compare("NotEqual", other)

    # No two live objects share this hash, so a dict or a set never falls back on `==`.
    __hash__ = object.__hash__

    def __truediv__(self, other: Any) -> Tensor:
        return self.dispatcher.apply("RealDiv", _inexact(self), _inexact(other))

    def __rtruediv__(self, other: Any) -> Tensor:
        return self.dispatcher.apply("RealDiv", _inexact(other), _inexact(self))

    def __matmul__(self, other: Any) -> Tensor:
        return self.dispatcher.apply("BatchMatMulV2", self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return self.dispatcher.apply("BatchMatMulV2", other, self)

    def __getitem__(self, key: Any) -> Tensor:
        """Takes integers, slices, `None` and `...`, as NumPy does."""
        bounds, masks = _strided_slice(key if isinstance(key, tuple) else (key,))
        return self.dispatcher.apply("StridedSlice", self, *bounds, **masks)

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a tensor becomes an array by a copy; numpy.from_dlpack makes none of a local one")
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __format__(self, spec: str) -> str:
        return format(self.numpy()[()], spec) if spec else str(self)

    def astype(self, dtype: Any) -> Tensor:
        """Converts the elements to another type, with the op Cast."""
        return self.dispatcher.apply("Cast", self, DstT=dtype)

    def reshape(self, shape: Any) -> Tensor:
        """The same elements in another shape, in which one size may be -1."""
        return self.dispatcher.apply("Reshape", self, shape)

    def sum(self, axis: Any = None, *, keepdims: bool = False, **from_numpy: Any) -> Tensor:
        """Adds the elements along `axis`, by default along all axes."""
        return self._reduce("Sum", axis, keepdims, from_numpy)

    def mean(self, axis: Any = None, *, keepdims: bool = False, **from_numpy: Any) -> Tensor:
        """Averages the elements along `axis`, by default along all axes."""
        return self._reduce("Mean", axis, keepdims, from_numpy)

    def max(self, axis: Any = None, *, keepdims: bool = False, **from_numpy: Any) -> Tensor:
        """The largest element along `axis`, by default along all axes."""
        return self._reduce("Max", axis, keepdims, from_numpy)

    def min(self, axis: Any = None, *, keepdims: bool = False, **from_numpy: Any) -> Tensor:
        """The smallest element along `axis`, by default along all axes."""
        return self._reduce("Min", axis, keepdims, from_numpy)

    def argmax(self, axis: int | None = None, **from_numpy: Any) -> Tensor:
        """Where the largest element is along `axis`, by default among all elements in order."""
        if from_numpy:
            return cast(Tensor, self.numpy().argmax(axis, **from_numpy))
        return self.dispatcher.apply("ArgMax", self.reshape([-1]) if axis is None else self, axis or 0)

    @property
    def T(self) -> Tensor:
        """The transpose, with the order of the axes reversed."""
        value = self.read()
        return self.dispatcher.apply("Transpose", value, value.axes()[::-1])

    def _compare(self, op: str, other: object) -> Any:
        """As in TensorFlow, shapes that do not broadcast are unequal. So is what is no tensor at all, such as None."""
        if not isinstance(other, Number | Sequence) and not hasattr(other, "__array__"):
            return NotImplemented
        return self.dispatcher.apply(op, self, other, incompatible_shape_error=False)

    def _reduce(self, op: str, axis: Any, keepdims: bool, from_numpy: dict[str, Any]) -> Tensor:
        # `np.sum` and `np.mean` call this with `out=None`. NumPy also counts booleans, but a tape must see floats.
        is_plain = is_differentiable(self.dtype) and all(option is None for option in from_numpy.values())
        if from_numpy and not is_plain:
            return cast(Tensor, getattr(self.numpy(), op.lower())(axis, keepdims=keepdims, **from_numpy))
        value = self.read()
        return self.dispatcher.apply(op, value, value.axes() if axis is None else axis, keep_dims=keepdims)


class Tensor(Operand):
    """An immutable array, on a task or in this process. A task keeps it until the last reference is dropped."""

    def __init__(self, dispatcher: OpRunner, dtype: DType, place: DeviceName, content: Array | Content) -> None:
        self.dispatcher = dispatcher
        self.dtype = dtype
        self.place = place
        self.content = content

    def __repr__(self) -> str:
        shape = f" {list(self.shape)}" if self.has_shape else ""
        return f"<Tensor {tensors.dtype_name(self.dtype)}{shape} on {self.device or 'the client'}>"

    @property
    def device(self) -> str:
        """The full name of the device that holds the value. Empty if this process does."""
        return str(self.place)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. For the result of an async op, it waits for that op."""
        return self.content.shape

    @property
    def has_shape(self) -> bool:
        """Whether `shape` is known, without a wait."""
        return isinstance(self.content, np.ndarray) or getattr(self.content, "has_shape", True)

    def axes(self) -> Any:
        """The numbers of all axes: an array if the rank is known, and otherwise a tensor."""
        if self.has_shape:
            return np.arange(len(self.shape), dtype=np.int32)
        return self.dispatcher.apply("Range", 0, self.dispatcher.apply("Rank", self), 1)

    def read(self) -> Tensor:
        """Returns the tensor itself, so that code can treat tensors and variables alike."""
        return self

    def numpy(self) -> Array:
        """Fetches the value, as a new array that the caller may change."""
        value = self.content if isinstance(self.content, np.ndarray) else self.content.fetch()
        self.dispatcher.raise_unread_error()
        return np.array(value)

    def __dlpack__(self, **options: Any) -> Any:
        return (self.content if isinstance(self.content, np.ndarray) else self.numpy()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU


def _inexact(value: Any) -> Any:
    """Integers are divided as floats, as in TensorFlow."""
    if isinstance(value, Operand) and value.dtype.kind in "iu":
        return value.astype(np.float32 if value.dtype.itemsize < 4 else np.float64)
    return value


def _strided_slice(key: tuple[Any, ...]) -> tuple[Array, dict[str, int]]:
    """The begin, end and stride for each part of an index, and the masks that say which to heed."""
    masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    bounds = []
    for position, part in enumerate(key):
        bit = 1 << position
        if isinstance(part, slice):
            if part.start is None:
                masks["begin_mask"] |= bit
            if part.stop is None:
                masks["end_mask"] |= bit
            bounds.append((part.start or 0, part.stop or 0, 1 if part.step is None else part.step))
        elif part is None or part is Ellipsis:
            masks["new_axis_mask" if part is None else "ellipsis_mask"] |= bit
            bounds.append((0, 0, 1))
        elif isinstance(part, int | np.integer) and not isinstance(part, bool):
            masks["shrink_axis_mask"] |= bit
            bounds.append((part, part + 1, 1))
        else:
            raise OpError(Code.INVALID_ARGUMENT, f"an index is made of integers, slices, None and ..., not {part!r}")
    return as_array(bounds, np.dtype(np.int64)).reshape(-1, 3).T, masks
