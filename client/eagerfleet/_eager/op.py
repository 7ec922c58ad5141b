"""From an op's name and Python arguments to its tensors, attributes and output types."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eagerfleet._eager.tensor import Operand, OpRunner, Tensor, as_array, as_dtype
from eagerfleet._errors import OpError, reported
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.status import Code, invalid
from eagerfleet_proto.stubs.tf_eager_pb2 import Operation
from eagerfleet_proto.stubs.tf_graph_pb2 import FunctionDef
from eagerfleet_proto.tensorflow import attrs as attr_codec
from eagerfleet_proto.tensorflow.signatures import Argument, Signature, signature_of
from eagerfleet_proto.tensorflow.tensors import RESOURCE, DType, Shape


@dataclass(frozen=True, eq=False)
class Op:
    """An op with all its attributes, ready to run on inputs of the types that it was made for."""

    name: str
    attrs: Mapping[str, Any]
    output_dtypes: Sequence[DType]
    # None for an op that TensorFlow does not have.
    signature: Signature | None = None
    # For a call of a traced function: its body, and the tasks that it names.
    function: FunctionDef | None = None
    tasks: frozenset[Task] = frozenset()
    # What a stock TensorFlow server runs in this op's place, if that must differ from what the `numpy` engine runs.
    on_stock: Op | None = None

    @functools.cached_property
    def message(self) -> Operation:
        """The op's name and attributes on the wire, encoded once for all its calls."""
        with reported(self.name):
            attrs = attr_codec.encode_all(self.attrs)
        return Operation(name=self.name, attrs=attrs, is_function=self.function is not None)

    @property
    def is_collective(self) -> bool:
        """Whether the op exchanges data with other tasks, which makes it unsafe to send again."""
        return self.name.startswith("Collective")


def bind(dispatcher: OpRunner, name: str, arguments: Sequence[Any], attrs: dict[str, Any]) -> tuple[Op, list[Tensor]]:
    """Checks a call against the op's signature, infers its attributes, and converts its arguments to tensors."""
    signature = _signature(name)
    if signature is None:
        if "output_dtypes" not in attrs:
            raise OpError(Code.NOT_FOUND, f"TensorFlow has no op {name!r}; for one of your own, give output_dtypes")
        dtypes = [as_dtype(kind) for kind in attrs.pop("output_dtypes")]
        return Op(name, attrs, dtypes), [dispatcher.tensor(argument) for argument in arguments]
    with reported(name):
        given = {key: _attribute(signature, key, value) for key, value in attrs.items()}
        inputs = _inputs(dispatcher, signature, arguments, given)
        dtypes = [tensor.dtype for tensor in inputs]
        if all(type(value) in (bool, int, str) or isinstance(value, np.dtype) for value in given.values()):
            return _cached_op(name, tuple(dtypes), **given), inputs
        return _op(name, dtypes, **given), inputs


def _op(name: str, dtypes: Sequence[DType], /, **given: Any) -> Op:
    signature = _signature(name)
    assert signature is not None
    attrs = signature.complete(given, dtypes)
    outputs = [dtype for argument in signature.outputs for dtype in signature.types(argument, attrs)]
    shaping = {key for argument in (*signature.inputs, *signature.outputs) for key in (argument.type, argument.length)}
    # Other defaults are left to the server, which may be older than the attribute.
    kept = {
        key: value
        for key, value in attrs.items()
        if key in given or key in shaping or signature.attrs[key].default is None
    }
    return Op(name, kept, outputs, signature)


_cached_op = functools.lru_cache(maxsize=1024, typed=True)(_op)


@functools.lru_cache(maxsize=2048)
def _signature(name: str) -> Signature | None:
    """Which types have kernels is for the task to say: it may have a GPU."""
    if (signature := signature_of(name)) is None:
        return None
    return replace(signature, attrs={key: replace(attribute, lacking=()) for key, attribute in signature.attrs.items()})


def _attribute(signature: Signature, name: str, value: Any) -> Any:
    if name not in signature.attrs:
        raise invalid(f"it has no attribute {name!r}, only {sorted(signature.attrs)}")
    kind = signature.attrs[name].kind
    if kind.startswith("list") and isinstance(value, list | tuple | np.ndarray):
        return [_attribute_item(kind[5:-1], item) for item in value]
    return _attribute_item(kind, value)


def _attribute_item(kind: str, value: Any) -> Any:
    match kind, value:
        case "type", _:
            return as_dtype(value)
        case "tensor", _:
            return as_array(value)
        case "shape", None:
            return Shape(None)
        case "shape", list() | tuple():
            return Shape(tuple(-1 if size is None else size for size in value))
        case "float", int() | np.number():
            return float(value)
        case "string", bytes():
            return value.decode(errors="surrogateescape")
    return value.item() if isinstance(value, np.generic) else value


def _inputs(dispatcher: OpRunner, signature: Signature, values: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
    """Plain values take the type of the tensors that they must match. Adds the lengths of lists to `attrs`."""
    if len(values) != len(signature.inputs):
        raise invalid(f"it takes the inputs {[argument.name for argument in signature.inputs]}, not {len(values)}")
    flat: list[tuple[Argument, Any]] = []
    for argument, value in zip(signature.inputs, values, strict=True):
        if not signature.is_list(argument):
            flat.append((argument, value))
        elif not isinstance(value, list | tuple):
            raise invalid(f"its input {argument.name!r} is a list of tensors")
        elif argument.length:
            attrs.setdefault(argument.length, len(value))
            flat += [(argument, item) for item in value]
        else:
            items = [dispatcher.tensor(item) for item in value]
            attrs.setdefault(argument.type, [item.dtype for item in items])
            flat += [(argument, item) for item in items]
    types = {argument.type: value.dtype for argument, value in flat if isinstance(value, Operand)} | attrs
    inputs = []
    for argument, value in flat:
        if not isinstance(value, Operand):
            dtype = types.get(argument.type) if argument.type in signature.attrs else as_dtype(argument.type)
            value = dispatcher.tensor(value, _type_of_nothing(signature, argument, value) if dtype is None else dtype)
            types.setdefault(argument.type, value.dtype)
        elif argument.type == "resource" and value.dtype != RESOURCE:
            value = getattr(value, "handle", value)
        inputs.append(dispatcher.tensor(value))
    return inputs


def _type_of_nothing(signature: Signature, argument: Argument, value: Any) -> DType | None:
    """An empty list has no type of its own, and is most often a shape or a list of axes."""
    if not isinstance(value, list | tuple) or value:
        return None
    attribute = signature.attrs[argument.type]
    allowed = attribute.allowed or ["float32"]
    return as_dtype(attribute.default or ("float32" if "float32" in allowed else allowed[0]))
