"""Attributes of ops, between AttrValue messages and Python.

| AttrValue | Python |
|---|---|
| s | `str`; bytes that are no UTF-8 become surrogates, and `bytes` is accepted too |
| i, f, b | `int`, `float`, `bool` |
| type | `numpy.dtype` |
| shape | `Shape` |
| tensor | an array |
| func | `Function` |
| placeholder | `Placeholder` |
| list | `list` of one of these; a tuple is accepted too |
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eagerfleet_proto.status import StatusError, invalid
from eagerfleet_proto.stubs.tf_graph_pb2 import AttrValue, NameAttrList
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.tensors import Shape


@dataclass(frozen=True)
class Function:
    """An attribute that names a function of the context's library, with attributes for that call."""

    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Placeholder:
    """Stands, in a function's body, for the attribute of that name on the call."""

    name: str


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda text: text.decode(errors="surrogateescape"),
    "i": int,
    "f": float,
    "b": bool,
    "type": tensors.decode_dtype,
    "shape": Shape.decode,
    "tensor": tensors.decode,
    "func": lambda function: Function(function.name, decode_all(function.attr)),
    "placeholder": Placeholder,
    "list": lambda items: [_DECODERS[kind.name](item) for kind, values in items.ListFields()[:1] for item in values],
}


def decode(proto: AttrValue) -> Any:
    """The Python value of one attribute, as in the table above."""
    kind = proto.WhichOneof("value")
    if kind is None:
        raise invalid("it has no value")
    return _DECODERS[kind](getattr(proto, kind))


def decode_all(protos: Mapping[str, AttrValue]) -> dict[str, Any]:
    """Decodes an op's attributes, without those that start with `_`: they are notes for TensorFlow's optimisers."""
    decoded = {}
    for name in protos:
        if not name.startswith("_"):
            try:
                decoded[name] = decode(protos[name])
            except StatusError as error:
                raise StatusError(error.code, f"Attribute {name!r}: {error}") from None
    return decoded


def _field(value: Any) -> tuple[str, Any]:
    match value:
        case bool() | np.bool_():
            return "b", bool(value)
        case int() | np.integer() if -(2**63) <= value < 2**63:
            return "i", int(value)
        case float() | np.floating():
            return "f", float(value)
        case str() | bytes():
            return "s", tensors.as_bytes(value)
        case np.dtype() | type():
            return "type", tensors.encode_dtype(np.dtype(value))
        case Shape():
            return "shape", value.encode()
        case np.ndarray() | tensors.ResourceHandle() | tensors.Variant():
            return "tensor", tensors.encode(value)
        case Function():
            return "func", NameAttrList(name=value.name, attr=encode_all(value.attrs))
        case Placeholder():
            return "placeholder", value.name
    raise invalid(f"An attribute cannot be {value!r}")


def encode(value: Any) -> AttrValue:
    """The message for one attribute. Its kind follows from the Python type, as in the table above."""
    if not isinstance(value, list | tuple):
        kind, encoded = _field(value)
        return AttrValue(**{kind: encoded})
    fields = [_field(item) for item in value]
    kinds = {kind for kind, _ in fields}
    if kinds == {"i", "f"}:
        kinds = {"f"}
    if len(kinds) > 1 or "placeholder" in kinds:
        raise invalid(f"The items of an attribute must be values of one kind, unlike {value!r}")
    return AttrValue(list=AttrValue.ListValue(**{kind: [item for _, item in fields] for kind in kinds}))


def encode_all(values: Mapping[str, Any]) -> dict[str, AttrValue]:
    """Encodes an op's attributes, by name."""
    return {name: encode(value) for name, value in values.items()}
