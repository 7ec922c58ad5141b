"""The interface of a kernel, and how its exceptions become statuses that name the op."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.tensorflow.tensors import DType, ResourceHandle, Value, Variant
from eagerfleet_worker.numpy_engine.kernels.environment import Environment
from eagerfleet_worker.numpy_engine.kernels.registry import unimplemented

Run: TypeAlias = Callable[[Environment, Sequence[Any]], list[Value]]


class Kernel:
    """One op. Attributes are Python values, as `eagerfleet_proto.tensorflow.attrs` decodes them."""

    name: str

    def outputs(self, attrs: Mapping[str, Any]) -> list[tuple[str, int]]:
        """For each output, in order: the name of its argument and its index there, as function nodes refer to it."""
        raise NotImplementedError

    def prepare(self, attrs: Mapping[str, Any], dtypes: Sequence[DType]) -> Run:
        """Does all the work that depends on attributes and input types alone."""
        raise NotImplementedError

    def bind(self, attrs: Mapping[str, Any]) -> "BoundKernel":
        """The kernel with those attributes, ready to be called."""
        return BoundKernel(self, attrs)


class BoundKernel:
    """A kernel with its attributes. Keep it, since its first call costs the most. Threads may share it."""

    def __init__(self, kernel: Kernel, attrs: Mapping[str, Any]) -> None:
        self._kernel = kernel
        self._attrs = attrs
        self._prepared: dict[tuple[DType, ...], Run] = {}

    def __call__(self, env: Environment, inputs: Sequence[Value]) -> list[Value]:
        """Raises nothing but StatusError."""
        dtypes = tuple([value.dtype for value in inputs])
        try:
            run = self._prepared.get(dtypes)
            if run is None:
                run = self._kernel.prepare(self._attrs, dtypes)
                if len(self._prepared) < 32:
                    self._prepared[dtypes] = run
            return run(env, inputs)
        except Exception as error:
            raise status_of(self._kernel.name, error) from error


def status_of(op: str, error: Exception) -> StatusError:
    """The status for a kernel's exception. NumPy's complaints about shapes and types are INVALID_ARGUMENT."""
    match error:
        case StatusError():
            return StatusError(error.code, f"{op}: {error}")
        case AttributeError() if isinstance(error.obj, ResourceHandle | Variant):
            return status_of(op, unimplemented("this op for resources and variants"))
        case MemoryError():
            return StatusError(Code.RESOURCE_EXHAUSTED, f"{op}: out of memory. {error}")
        case ValueError() | IndexError() | TypeError() | ArithmeticError():
            return invalid(f"{op}: {error}")
    return StatusError(Code.INTERNAL, f"{op}: {type(error).__name__}: {error}")
