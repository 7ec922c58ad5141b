"""The inputs, outputs and attributes of TensorFlow's ops, and the check of a call against them."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.tensorflow.attrs import Function
from eagerfleet_proto.tensorflow.tensors import RESOURCE, DType, Shape, dtype_name, dtype_named

# Written by tools/generate_ops.py, with one op a line, so that only those in use are parsed.
TABLE = Path(__file__).with_suffix(".json")

_CLASSES: dict[str, Any] = {
    "string": str,
    "int": int,
    "float": float | int,
    "bool": bool,
    "type": np.dtype,
    "shape": Shape,
    "tensor": object,
    "func": Function,
}
_MAX_LIST_LENGTH = 1 << 20


class Output(NamedTuple):
    """One result of an op, which function nodes refer to as `node:name:position`."""

    name: str
    position: int
    # None if only running the op will tell.
    dtype: DType | None


@dataclass(frozen=True)
class Argument:
    """One input or output in an op's signature. It may stand for a list of tensors."""

    name: str
    # The name of a type, or of an attribute that holds one type or a list of them.
    type: str
    # For a list of tensors of one type, the attribute that holds its length.
    length: str = ""


@dataclass(frozen=True)
class Attribute:
    """One attribute in an op's signature: its kind, its default, and the values that it may take."""

    kind: str
    default: Any = None
    minimum: int | None = None
    allowed: Sequence[str] | None = None
    # The allowed types for which TensorFlow has no CPU kernel.
    lacking: Sequence[str] = ()

    def default_value(self) -> Any:
        """The default as a Python value, converted from its form in the JSON table."""
        if self.kind == "shape":
            return Shape(None if self.default == "unknown" else tuple(self.default))
        if self.kind == "float":
            return float(self.default)
        if self.kind == "list(type)":
            return [dtype_named(name) for name in self.default]
        return dtype_named(self.default) if self.kind == "type" else self.default

    def check(self, name: str, value: Any) -> None:
        """Raises INVALID_ARGUMENT for a value of the wrong kind, below the minimum, or not among those allowed."""
        is_list = self.kind.startswith("list")
        items = value if isinstance(value, list) else [value]
        wanted = _CLASSES[self.kind[5:-1] if is_list else self.kind]
        if is_list != isinstance(value, list) or not all(isinstance(item, wanted) for item in items):
            raise invalid(f"Attribute {name!r} must be of the kind {self.kind}, unlike {value!r}")
        if self.minimum is not None and (len(value) if is_list else value) < self.minimum:
            raise invalid(f"Attribute {name!r} of {value} is below its minimum of {self.minimum}")
        for item in items:
            text = dtype_name(item) if isinstance(item, np.dtype) else item
            if self.allowed is not None and text not in self.allowed:
                raise invalid(f"Value for attr {name!r} of {text} is not in the list of allowed values: {self.allowed}")


@dataclass(frozen=True)
class Signature:
    """What an op takes and returns, as TensorFlow's OpDef declares it."""

    inputs: Sequence[Argument]
    outputs: Sequence[Argument]
    attrs: Mapping[str, Attribute]
    is_stateful: bool = False

    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> "Signature":
        """Reads one op's entry of the JSON table."""
        return cls(
            [Argument(*argument.split()) for argument in entry["inputs"]],
            [Argument(*argument.split()) for argument in entry["outputs"]],
            {name: Attribute(**attribute) for name, attribute in entry["attrs"].items()},
            entry.get("stateful", False),
        )

    def is_list(self, argument: Argument) -> bool:
        """Whether the argument is a list of tensors, of one type or of several."""
        return bool(argument.length) or (argument.type in self.attrs and self.attrs[argument.type].kind != "type")

    def length(self, argument: Argument, attrs: Mapping[str, Any]) -> int:
        """How many tensors the argument stands for."""
        if not self.is_list(argument):
            return 1
        name = argument.length or argument.type
        if attrs.get(name) is None:
            raise invalid(f"Attribute {name!r} is missing")
        length: int = attrs[name] if argument.length else len(attrs[name])
        if not 0 <= length <= _MAX_LIST_LENGTH:
            raise invalid(f"Attribute {name!r} asks for {length} tensors")
        return length

    def types(self, argument: Argument, attrs: Mapping[str, Any]) -> list[DType]:
        """The type of each tensor that the argument stands for, given the call's attributes."""
        dtype = attrs[argument.type] if argument.type in self.attrs else dtype_named(argument.type)
        length = self.length(argument, attrs)
        return dtype if isinstance(dtype, list) else [dtype] * length

    def list_outputs(self, given: Mapping[str, Any]) -> list[Output]:
        """Every output tensor of a node with these attributes, in order."""
        defaults = {name: each.default_value() for name, each in self.attrs.items() if each.default is not None}
        attrs = dict.fromkeys(self.attrs) | defaults | self.check_attrs(given)
        return [
            Output(argument.name, position, dtype)
            for argument in self.outputs
            for position, dtype in enumerate(self.types(argument, attrs))
        ]

    def check_attrs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Drops unknown attributes, as TensorFlow does for the sake of newer clients."""
        attrs = {name: value for name, value in given.items() if name in self.attrs}
        for name, value in attrs.items():
            self.attrs[name].check(name, value)
        return attrs

    def complete(self, given: Mapping[str, Any], dtypes: Sequence[DType]) -> dict[str, Any]:
        """All attributes of a call on inputs of those types: the given ones, the implied ones, then the defaults."""
        attrs = self.check_attrs(self._implied(given, dtypes) | dict(given))
        for name, attribute in self.attrs.items():
            if name not in attrs and attribute.default is not None:
                attrs[name] = attribute.default_value()
            if name not in attrs:
                raise invalid(f"Attribute {name!r} is missing")
            if attribute.lacking and (lacking := dtype_name(attrs[name])) in attribute.lacking:
                # TensorFlow finds this out at another stage for an op on a variable, and reports it differently.
                code = Code.INVALID_ARGUMENT if RESOURCE in dtypes else Code.NOT_FOUND
                raise StatusError(code, f"There is no kernel for {name}={lacking}")
        expected = [dtype for argument in self.inputs for dtype in self.types(argument, attrs)]
        if len(expected) != len(dtypes):
            raise invalid(f"Expected {len(expected)} inputs, got {len(dtypes)}")
        for index, (wanted, actual) in enumerate(zip(expected, dtypes, strict=True)):
            if wanted != actual:
                raise invalid(f"Input #{index} was expected to be {dtype_name(wanted)}, but is {dtype_name(actual)}")
        return attrs

    def _implied(self, given: Mapping[str, Any], dtypes: Sequence[DType]) -> dict[str, Any]:
        lists = sum(map(self.is_list, self.inputs))
        singles = len(self.inputs) - lists
        if len(dtypes) < singles:
            raise invalid(f"Expected {len(self.inputs)} inputs, got {len(dtypes)}")
        implied: dict[str, Any] = {}
        position = 0
        for argument in self.inputs:
            known = not self.is_list(argument) or (argument.length or argument.type) in given
            length = self.length(argument, given) if known else (len(dtypes) - singles) // lists
            own = list(dtypes[position : position + length])
            position += length
            if argument.length:
                implied.setdefault(argument.length, length)
            if self.is_list(argument) and not argument.length:
                implied.setdefault(argument.type, own)
            elif own and argument.type in self.attrs:
                implied.setdefault(argument.type, own[0])
        return implied


@functools.cache
def _table() -> bytes:
    return TABLE.read_bytes()


@functools.lru_cache(maxsize=2048)
def signature_of(op: str) -> Signature | None:
    """None for an op that TensorFlow lacks, or that needs a type which we lack, such as the quantized ones."""
    start = _table().find(f'\n"{op}": '.encode()) if op.isidentifier() else -1
    if start < 0:
        return None
    line = _table()[start : _table().index(b"\n", start + 1)]
    return Signature.parse(json.loads(line.partition(b": ")[2].rstrip(b",")))
