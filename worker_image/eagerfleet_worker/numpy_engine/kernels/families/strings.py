"""Strings."""

import base64
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from eagerfleet_proto.status import invalid
from eagerfleet_proto.stubs.tf_tensor_pb2 import TensorProto
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.tensors import STRING, Array, DType, Value, as_bytes, check_size, dtype_name, strings
from eagerfleet_worker.numpy_engine.kernels import patterns
from eagerfleet_worker.numpy_engine.kernels.registry import (
    Family,
    axis_of,
    ranked,
    require,
    scalar,
    widened,
)

kernel = Family(__name__)


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    arrays = tuple(np.broadcast_arrays(*arrays))
    return strings(map(function, *(array.reshape(-1).tolist() for array in arrays)), arrays[0].shape)


def _utf8(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


@kernel("AsString", widen=True)
def _as_string(x: Array, *, precision: int, scientific: bool, shortest: bool, width: int, fill: str) -> Array:
    floating = x.dtype.kind in "fc"
    require(floating or precision < 0, "Only floats have a precision")
    require(floating or x.dtype == STRING or not (scientific or shortest), "Only floats have a notation")
    require(not (scientific and shortest), "Cannot select both scientific and shortest notation")
    require(fill in ("", " ", "+", "-", "0", "#"), f"Fill argument not supported: {fill!r}")
    check_size((x.size, max(width, precision, 0)), np.dtype(np.uint8))
    justify = bytes.ljust if fill == "-" else bytes.rjust
    if x.dtype.kind in "bO":
        return _each(lambda item: justify(item, width) if isinstance(item, bytes) else str(item).lower().encode(), x)
    notation = "d" if not floating else "g" if shortest else "e" if scientific else "f"
    fill = "" if x.dtype.kind == "u" and fill in " +" else fill
    form = f"%{fill}{width if width >= 0 else ''}{f'.{precision}' if precision >= 0 else ''}{notation}".encode()

    def written(number: float) -> bytes:
        if math.isfinite(number):
            return form % number
        # Unlike C, Python pads these with zeros, and drops the sign of a NaN.
        sign = "-" if math.copysign(1, number) < 0 else fill if fill in " +" else ""
        return justify(f"{sign}{abs(number)}".encode(), width)

    if x.dtype.kind == "c":
        return _each(lambda item: b"(%s,%s)" % (written(item.real), written(item.imag)), x)
    return _each(written, x)


def _to_float(text: bytes) -> float:
    try:
        return float.fromhex(text.decode()) if b"0x" in text.lower() else float(text)
    except OverflowError:
        return -math.inf if text.lstrip().startswith(b"-") else math.inf


@kernel("StringToNumber")
def _to_number(x: Array, *, out_type: DType) -> Array:
    def parse(text: bytes) -> float:
        number = _to_float(text) if out_type.kind == "f" else int(text)
        fits = out_type.kind == "f" or np.iinfo(out_type).min <= number <= np.iinfo(out_type).max
        require(fits and b"_" not in text, f"Could not correctly convert string: {text!r}")
        return number

    return _each(parse, x)


def _element_text(item: Any) -> str:
    if isinstance(item, bytes):
        escapes = {"\n": "\\n", "\r": "\\r", "\t": "\\t", '"': '\\"', "'": "\\'", "\\": "\\\\"}
        escaped = re.sub(r"""[\0-\x1f\x7f"'\\]""", lambda c: escapes.get(c[0], f"\\{ord(c[0]):03o}"), _utf8(item))
        return f'"{escaped}"'
    if item.dtype.kind == "c":
        return "?"
    if item.dtype.kind != "f":
        return str(int(item))
    short, exact = (6, 9) if item.dtype == np.float32 else (15, 17)
    return f"{item:.{short if type(item)(f'{item:.{short}g}') == item else exact}g}"


def _summary(x: Array, edge: int, indent: int = 1) -> str:
    """Shows `edge` entries at both ends of each axis."""
    shown: list[Any] = [*range(len(x))] if not 0 <= edge * 2 < len(x) else [*range(edge), None, *range(-edge, 0)]
    parts = [
        "..." if i is None else _summary(x[i], edge, indent + 1) if x.ndim > 1 else _element_text(x[i]) for i in shown
    ]
    return "[" + (" " if x.ndim == 1 else "\n" * (x.ndim - 1) + " " * indent).join(parts) + "]"


@kernel("StringFormat")
def _string_format(inputs: list[Any], *, template: str, placeholder: str, summarize: int) -> bytes:
    def text(x: Any) -> str:
        if not isinstance(x, np.ndarray):
            return f"<{dtype_name(x.dtype)}>"
        return _summary(widened(x), summarize) if x.ndim else _element_text(widened(x)[()])

    first, *rest = template.split(placeholder)
    require(len(rest) == len(inputs), f"The template has {len(rest)} placeholders for {len(inputs)} inputs")
    return as_bytes(first + "".join(text(x) + after for x, after in zip(inputs, rest, strict=True)))


@kernel("StringJoin")
def _join(inputs: list[Array], *, separator: str) -> Array:
    require(len({x.shape for x in inputs} - {()}) <= 1, "Inputs must be scalars or have one shape")
    return _each(lambda *parts: as_bytes(separator).join(parts), *inputs) if inputs else strings([b""], ())


@kernel("ReduceJoin")
def _reduce_join(x: Array, axes: Array, *, keep_dims: bool, separator: str) -> Array:
    reduced = [axis_of(axis, x.ndim) for axis in axes.reshape(-1).tolist()]
    moved = np.moveaxis(x, reduced[::-1], range(x.ndim - len(reduced), x.ndim))
    shape = moved.shape[: x.ndim - len(reduced)]
    check_size(shape, STRING)
    joined = strings((as_bytes(separator).join(moved[(*index, ...)].flat) for index in np.ndindex(shape)), shape)
    return np.expand_dims(joined, reduced) if keep_dims else joined


@kernel("StringLength")
def _length(x: Array, *, unit: str) -> Array:
    return _each(len if unit == "BYTE" else lambda text: sum(byte & 0xC0 != 0x80 for byte in text), x)


def _recase(method: str) -> Callable[..., Array]:
    def run(x: Array, *, encoding: str) -> Array:
        require(encoding in ("", "utf-8"), f"Only utf-8 or no encoding is supported, not {encoding!r}")
        return _each(lambda text: as_bytes(getattr(_utf8(text) if encoding else text, method)()), x)

    return run


kernel("StringLower")(_recase("lower"))
kernel("StringUpper")(_recase("upper"))


@kernel("StringStrip")
def _strip(x: Array) -> Array:
    return _each(bytes.strip, x)


@kernel("Substr")
def _substring(x: Array, pos: Array, size: Array, *, unit: str) -> Array:
    def cut(text: bytes, start: int, count: int) -> bytes:
        units = text if unit == "BYTE" else _utf8(text)
        require(abs(start) <= len(units), f"pos {start} is out of range for a string of length {len(units)}")
        return as_bytes(units[start:][: count if count >= 0 else None])

    require(pos.shape == size.shape, "pos and len must have the same shape")
    check_size(np.broadcast_shapes(x.shape, pos.shape), STRING)
    return _each(cut, x, pos, size)


@kernel("StringSplitV2")
def _split(x: Array, sep: Array, *, maxsplit: int) -> tuple[Any, Array, list[int]]:
    def split(text: bytes) -> list[bytes]:
        if not maxsplit:
            return [text]
        words = text.split(scalar(sep, "sep") or None, maxsplit)
        # After the last split that is allowed, the rest counts even if it is empty.
        return [*words, b""] if not sep.item() and len(words) == maxsplit else words

    rows = [split(text) for text in ranked(x, "input", 1)]
    indices = [(row, column) for row, words in enumerate(rows) for column in range(len(words))]
    shape = [len(rows), max(map(len, rows), default=0)]
    return np.reshape(indices, (-1, 2)), strings(word for words in rows for word in words), shape


@kernel("StaticRegexFullMatch")
def _static_full_match(x: Array, *, pattern: str) -> Array:
    return _each(patterns.matcher(pattern), x)


@kernel("RegexFullMatch")
def _full_match(x: Array, pattern: Array) -> Array:
    return _static_full_match(x, pattern=_utf8(scalar(pattern, "pattern")))


@kernel("EncodeBase64")
def _encode_base64(x: Array, *, pad: bool) -> Array:
    return _each(lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"="), x)


@kernel("DecodeBase64")
def _decode_base64(x: Array) -> Array:
    def decode(text: bytes) -> bytes:
        require(
            re.fullmatch(rb"[\w-]*" if len(text) % 4 else rb"[\w-]*={0,2}", text), "Invalid character found in base64"
        )
        return base64.urlsafe_b64decode(text + b"==")

    return _each(decode, x)


@kernel("DecodeRaw")
def _decode_raw(x: Array, *, out_type: DType, little_endian: bool) -> Array:
    sizes = set(map(len, x.flat)) or {0}
    require(len(sizes) == 1, "All strings must have the same length")
    count, rest = divmod(sizes.pop(), out_type.itemsize)
    require(not rest, f"The length of the strings is no multiple of {out_type.itemsize}")
    values = tensors.from_raw_bytes(b"".join(x.flat), out_type, (*x.shape, count))
    return values if little_endian else values.byteswap()


@kernel("SerializeTensor")
def _serialize(x: Value) -> Array:
    return strings([tensors.encode(x).SerializeToString()], ())


@kernel("ParseTensor")
def _parse_tensor(serialized: Array, *, out_type: DType) -> Value:
    try:
        value = tensors.decode(TensorProto.FromString(scalar(serialized, "serialized")))
    except DecodeError:
        raise invalid("Could not parse `serialized` as a TensorProto") from None
    require(value.dtype == out_type, f"The tensor has the type {dtype_name(value.dtype)}, not {dtype_name(out_type)}")
    return value
