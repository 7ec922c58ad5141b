"""Finds an op's kernel, checks the call, and turns whatever goes wrong into a status that names the op."""

import functools
import importlib
import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eagerfleet_proto.status import StatusError
from eagerfleet_proto.tensorflow.signatures import Output, Signature, signature_of
from eagerfleet_proto.tensorflow.tensors import DType, Value
from eagerfleet_worker.numpy_engine.kernels import custom
from eagerfleet_worker.numpy_engine.kernels.environment import Environment
from eagerfleet_worker.numpy_engine.kernels.kernel import Kernel, Run, status_of
from eagerfleet_worker.numpy_engine.kernels.registry import IMPLEMENTATIONS, is_half, unimplemented

# The family of each built-in op, written by tools/generate_ops.py.
FAMILIES = Path(__file__).with_name("families.json")


class BuiltinKernel(Kernel):
    """A kernel from `families`, whose calls are checked against TensorFlow's signature of the op."""

    def __init__(self, name: str, family: str) -> None:
        importlib.import_module(f"{__package__}.families.{family}")
        self.name = name
        self.signature = _signature(name)
        self._implementation = IMPLEMENTATIONS[name]
        self._keywords = inspect.getfullargspec(self._implementation.function).kwonlyargs

    def outputs(self, attrs: Mapping[str, Any]) -> list[tuple[str, int]]:
        """The outputs that the signature gives for those attributes."""
        return [(output.name, output.position) for output in _outputs(self.name, self.signature, attrs)]

    def prepare(self, attrs: Mapping[str, Any], dtypes: Sequence[DType]) -> Run:
        """Checks the call, fills in default attributes, and works out how to convert inputs and outputs."""
        signature = self.signature
        attrs = signature.complete(attrs, dtypes)
        keywords = {name: attrs[name] for name in self._keywords if name in attrs}
        if "attrs" in self._keywords:
            keywords["attrs"] = attrs
        function = self._implementation.function
        if keywords:
            function = functools.partial(function, **keywords)
        takes_env = "env" in self._keywords
        widen = self._implementation.widen and any(map(is_half, dtypes))
        groups = self._groups(attrs)
        types = [dtype for argument in signature.outputs for dtype in signature.types(argument, attrs)]
        single = len(signature.outputs) == 1 and not signature.is_list(signature.outputs[0])
        converters = [functools.partial(_opaque if dtype.names else np.asarray, dtype=dtype) for dtype in types]

        def run(env: Environment, inputs: Sequence[Any]) -> list[Value]:
            if widen:
                inputs = [x.astype(np.float32) if is_half(x.dtype) else x for x in inputs]
            if groups:
                inputs = [inputs[group] for group in groups]
            result = function(*inputs, env=env) if takes_env else function(*inputs)
            if single:
                return [converters[0](result)]
            return [convert(value) for convert, value in zip(converters, result or (), strict=True)]

        return run

    def _groups(self, attrs: Mapping[str, Any]) -> list[int | slice]:
        """Where each argument is among the inputs, if any of them is a list."""
        if not any(map(self.signature.is_list, self.signature.inputs)):
            return []
        groups: list[int | slice] = []
        position = 0
        for argument in self.signature.inputs:
            length = self.signature.length(argument, attrs)
            groups.append(slice(position, position + length) if self.signature.is_list(argument) else position)
            position += length
        return groups


def _outputs(op: str, signature: Signature, attrs: Mapping[str, Any]) -> list[Output]:
    try:
        return signature.list_outputs(attrs)
    except StatusError as error:
        raise status_of(op, error) from None


def _signature(op: str) -> Signature:
    signature = signature_of(op)
    if signature is None:
        raise unimplemented(f"the op {op}")
    return signature


def _opaque(value: Any, dtype: DType) -> Any:
    """Handles and variants pass as they are. NumPy would put them into arrays, which are no tensors."""
    if isinstance(value, np.ndarray | np.generic) or value.dtype != dtype:
        raise unimplemented("this op for resources and variants")
    return value


class KernelTable:
    """The built-in kernels, loaded by family on first use, and those of the user's `modules`, which take precedence."""

    def __init__(self, modules: Iterable[str] = ()) -> None:
        self._kernels: dict[str, Kernel] = custom.load(modules) if modules else {}
        self._families: dict[str, str] = json.loads(FAMILIES.read_bytes())

    def __contains__(self, op: str) -> bool:
        return op in self._kernels or op in self._families

    def names(self) -> list[str]:
        """Every op that has a kernel, sorted."""
        return sorted({*self._kernels, *self._families})

    def outputs(self, op: str, attrs: Mapping[str, Any]) -> list[Output]:
        """An op's outputs. This works for all of TensorFlow's ops, since a split function may run them elsewhere."""
        kernel = self._kernels.get(op)
        if kernel is None or isinstance(kernel, BuiltinKernel):
            return _outputs(op, _signature(op), attrs)
        return [Output(name, position, None) for name, position in kernel.outputs(attrs)]

    def lookup(self, op: str) -> Kernel:
        """An op's kernel, or UNIMPLEMENTED."""
        if op not in self._kernels:
            if op not in self._families:
                raise unimplemented(f"the op {op}")
            self._kernels[op] = BuiltinKernel(op, self._families[op])
        return self._kernels[op]
