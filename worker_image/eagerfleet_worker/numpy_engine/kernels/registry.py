"""How a family declares its kernels, and the checks that they all use.

A kernel is a function of the op's inputs; an input that is a list of tensors arrives as a list. Its keyword-only
parameters name the attributes that it needs, or are `attrs` for them all, or `env` for the Environment. The table has
checked inputs and attributes against the op's signature, and converts what the kernel returns to the op's output types.
A ValueError or IndexError, such as NumPy raises for shapes that do not fit, is reported as INVALID_ARGUMENT.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.tensorflow.tensors import STRING, Array, DType, check_size

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Implementation:
    """A registered kernel: its module, its function, and whether half-precision inputs become float32 first."""

    family: str
    function: Callable[..., Any]
    widen: bool


IMPLEMENTATIONS: dict[str, Implementation] = {}


class Family:
    """Decorates the kernels of one module. With `widen`, they get float16 and bfloat16 inputs as float32."""

    def __init__(self, module: str, *, widen: bool = False) -> None:
        self._name = module.rpartition(".")[2]
        self._widen = widen

    def __call__(self, *ops: str, widen: bool | None = None) -> Callable[[F], F]:
        """Registers the decorated function as the kernel of those ops."""

        def register(function: F) -> F:
            for op in ops:
                IMPLEMENTATIONS[op] = Implementation(self._name, function, self._widen if widen is None else widen)
            return function

        return register


def require(condition: object, message: str) -> None:
    """Raises INVALID_ARGUMENT unless the condition holds."""
    if not condition:
        raise invalid(message)


def unimplemented(what: str) -> StatusError:
    """The error for something that only TensorFlow's own server can do."""
    return StatusError(Code.UNIMPLEMENTED, f"The numpy engine lacks {what}. Give this job `engine: tensorflow`.")


def is_half(dtype: DType) -> bool:
    """Whether the type is float16 or bfloat16. NumPy gives the latter the kind V."""
    return dtype.itemsize == 2 and dtype.kind in "fV"


def widened(x: Array) -> Array:
    """The array as float32 if it has half precision, and otherwise unchanged."""
    return x.astype(np.float32) if is_half(x.dtype) else x


def ranked(x: Array, name: str, *ranks: int) -> Array:
    """Returns `x` after checking that it has one of those ranks. `name` is for the error."""
    if x.ndim not in ranks:
        raise invalid(f"{name} must have rank {' or '.join(map(str, ranks))}, but has shape {list(x.shape)}")
    return x


def scalar(x: Array, name: str) -> Any:
    """The Python value of an input that must have rank 0."""
    return ranked(x, name, 0).item()


def vector(x: Array, name: str) -> list[Any]:
    """The Python list of an input that must have rank 1."""
    return ranked(x, name, 1).tolist()  # type: ignore[no-any-return]


def same_shape(*arrays: Array) -> None:
    """Checks that all arrays have one shape, where TensorFlow does not broadcast."""
    if any(array.shape != arrays[0].shape for array in arrays):
        raise invalid(f"Inputs must have the same shape: {' vs. '.join(str(list(array.shape)) for array in arrays)}")


def axis_of(axis: int, rank: int) -> int:
    """Checks an axis, which may count from the end, and returns it counted from the start."""
    if not -rank <= axis < rank:
        raise invalid(f"Axis {axis} is not in the range [{-rank}, {rank})")
    return axis % rank


def check_indices(indices: Array, limit: int) -> None:
    """Checks that all indices are in [0, limit). NumPy would let negative ones wrap around."""
    if indices.size and (indices.min() < 0 or indices.max() >= limit):
        where = np.argwhere((indices < 0) | (indices >= limit))[0]
        raise invalid(f"indices{where.tolist()} = {indices[tuple(where)]} is not in [0, {limit})")


def broadcast_shape(*arrays: Array) -> tuple[int, ...]:
    """The shape of an elementwise result, which may be far larger than its inputs."""
    try:
        shape = np.broadcast(*arrays).shape
    except ValueError:
        raise invalid(f"Incompatible shapes: {' vs. '.join(str(list(array.shape)) for array in arrays)}") from None
    check_size(shape, arrays[-1].dtype)
    return shape


def zeros(shape: Any, dtype: DType) -> Array:
    """Zeros, or empty strings, after checking that they fit into memory."""
    check_size(shape, dtype)
    return np.full(shape, b"", STRING) if dtype == STRING else np.zeros(shape, dtype)
