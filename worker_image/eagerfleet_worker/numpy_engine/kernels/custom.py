"""The kernels that users register with `eagerfleet.kernels.kernel`."""

import importlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from eagerfleet.kernels import registered
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.tensors import DType, Value
from eagerfleet_worker.numpy_engine.kernels.environment import Environment
from eagerfleet_worker.numpy_engine.kernels.kernel import Kernel, Run


def load(modules: Iterable[str]) -> dict[str, Kernel]:
    """Imports the user's modules, and returns the kernels that they have registered, by op."""
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise ImportError(f"Cannot import {module}, which the job's `kernels` names: {error!r}") from error
    return {op: CustomKernel(op, function, outputs) for op, (function, outputs) in registered().items()}


class CustomKernel(Kernel):
    """A user's function as a kernel. Inputs are read-only and outputs are copied, so it cannot change a tensor."""

    def __init__(self, name: str, function: Callable[..., Any], outputs: tuple[str, ...]) -> None:
        self.name = name
        self._function = function
        self._outputs = outputs
        self._parameters = inspect.getfullargspec(function)

    def outputs(self, attrs: Mapping[str, Any]) -> list[tuple[str, int]]:
        """The outputs that the user declared, each a single tensor."""
        return [(name, 0) for name in self._outputs]

    def prepare(self, attrs: Mapping[str, Any], dtypes: Sequence[DType]) -> Run:
        """Picks the attributes that the function takes as keywords."""
        wanted = attrs if self._parameters.varkw else self._parameters.kwonlyargs
        keywords = {name: _plain(attrs[name]) for name in wanted if name in attrs}

        def run(env: Environment, inputs: Sequence[Any]) -> list[Value]:
            result = self._function(*map(_read_only, inputs), **keywords)
            results = (result,) if len(self._outputs) == 1 else () if result is None else result
            if not isinstance(results, tuple | list) or len(results) != len(self._outputs):
                raise StatusError(Code.INTERNAL, f"The kernel must return one array for each of {self._outputs}")
            return [_as_tensor(value) for value in results]

        return run


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list):
        return [_plain(item) for item in attribute]
    return attribute.dims if isinstance(attribute, tensors.Shape) else _read_only(attribute)


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _as_tensor(value: Any) -> Value:
    """Copies, since the kernel may keep its array and write to it again."""
    if isinstance(value, tensors.ResourceHandle | tensors.Variant):
        return value
    array = np.array(value)
    try:
        if array.dtype.kind in "OSU":
            return tensors.strings(map(tensors.as_bytes, np.array(value, object).flat), array.shape)
        return array.astype(tensors.decode_dtype(tensors.encode_dtype(array.dtype)), copy=False)
    except StatusError as error:
        raise StatusError(Code.INTERNAL, f"The kernel returned no tensor. {error}") from None
