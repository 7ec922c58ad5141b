"""Parts of a tensor, as partitioned variables save them, and the keys under which an index lists them."""

from dataclasses import dataclass
from typing import Any

from eagerfleet_proto.status import invalid
from eagerfleet_proto.stubs.tf_bundle_pb2 import TensorSliceProto

_WHOLE = (0, -1)


@dataclass(frozen=True)
class Slice:
    """A rectangular part of a tensor."""

    # The shape of the whole tensor.
    of: tuple[int, ...]
    # A start and a length for each axis, or (0, -1) for all of it.
    extents: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        fits = len(self.of) == len(self.extents) and all(
            0 <= size < 2**63 and (extent == _WHOLE or (min(extent) >= 0 and sum(extent) <= size))
            for size, extent in zip(self.of, self.extents, strict=True)
        )
        if not fits:
            raise invalid(f"The slice {list(self.extents)} does not lie within the shape {list(self.of)}")

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Slice":
        """The slice that covers all of a tensor of that shape."""
        return cls(shape, (_WHOLE,) * len(shape))

    @classmethod
    def parse(cls, text: str) -> "Slice":
        """Reads TensorFlow's notation: `100 8 0,50:-` is the first 50 rows of 100 by 8."""
        *sizes, spec = text.split(" ")
        try:
            pairs = [_WHOLE if axis == "-" else axis.split(",") for axis in spec.split(":")]
            return cls(tuple(map(int, sizes)), tuple((int(start), int(length)) for start, length in pairs))
        except ValueError:
            raise invalid(f"Expected a shape and a slice, such as '100 8 0,50:-', but got {text!r}") from None

    @classmethod
    def decode(cls, proto: TensorSliceProto, of: tuple[int, ...]) -> "Slice":
        """Reads a slice from an index entry, for a tensor of the shape `of`."""
        return cls(of, tuple((axis.start, axis.length if axis.HasField("length") else -1) for axis in proto.extent))

    def encode(self) -> TensorSliceProto:
        """The message for an index entry, which leaves out the extent of a whole axis."""
        axes = [{} if extent == _WHOLE else {"start": extent[0], "length": extent[1]} for extent in self.extents]
        return TensorSliceProto(extent=axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of the part along each axis."""
        return tuple(size if length < 0 else length for size, (_, length) in zip(self.of, self.extents, strict=True))

    def overlap(self, other: "Slice") -> tuple[Any, ...] | None:
        """What this has in common with `other`, as an index into this slice's own values."""
        index = []
        for (own, _), length, (start, _), extent in zip(
            self.extents, self.shape, other.extents, other.shape, strict=True
        ):
            low, high = max(start - own, 0), min(start + extent - own, length)
            if low >= high:
                return None
            index.append(slice(low, high))
        return (*index, ...)

    def key(self, name: bytes) -> bytes:
        """The name and the extents in TensorFlow's order-preserving code, after a zero that no name starts with."""
        escaped = b"\0\xff".join(part.replace(b"\xff", b"\xff\0") for part in name.split(b"\0"))
        rank = bytes([1, len(self.of)]) if self.of else b"\0"
        return b"\0" + escaped + b"\0\1" + rank + b"".join(_signed(n) for extent in self.extents for n in extent)


def _signed(number: int) -> bytes:
    """A run of ones gives the length, and seven bits a byte hold the number and its sign."""
    length = (~number if number < 0 else number).bit_length() // 7 + 1
    header = ((1 << length) - 1) << (7 * length)
    return (number % (1 << 8 * length) ^ header).to_bytes(length)
