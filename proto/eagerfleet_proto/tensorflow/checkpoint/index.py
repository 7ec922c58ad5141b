"""The index of a checkpoint, and the bytes that stand for a tensor in its data files."""

import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs.tf_bundle_pb2 import BundleEntryProto, BundleHeaderProto
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.checkpoint import table
from eagerfleet_proto.tensorflow.checkpoint.files import Files
from eagerfleet_proto.tensorflow.tensors import STRING, Array, DType

INDEX = ".index"
_VERSION = 1
MAX_SHARDS = 99_999


def data_suffix(shard: int, shards: int) -> str:
    """What follows the prefix in the name of one of `shards` data files."""
    return f".data-{shard:05}-of-{shards:05}"


@dataclass
class Index:
    """The content of `PREFIX.index`: the number of data files, and where each tensor is in them."""

    shards: int
    entries: dict[bytes, BundleEntryProto] = field(default_factory=dict)

    @classmethod
    def load(cls, files: Files) -> "Index":
        """Reads and checks an index file. A damaged one is DATA_LOSS."""
        content = files.read_all(INDEX)
        try:
            values = table.decode(content)
            header = BundleHeaderProto.FromString(values.pop(b""))
            entries = {key: BundleEntryProto.FromString(value) for key, value in values.items()}
            if not 0 <= header.num_shards <= MAX_SHARDS:
                raise table.damaged(f"it declares {header.num_shards} data files")
        except (StatusError, DecodeError, KeyError) as error:
            cause = "it has no header" if isinstance(error, KeyError) else error
            raise table.damaged(f"{files.prefix}{INDEX} is damaged: {cause}") from error
        if header.endianness != BundleHeaderProto.LITTLE or header.version.min_consumer > _VERSION:
            raise StatusError(Code.UNIMPLEMENTED, f"{files.prefix} is big-endian, or of a newer format")
        return cls(header.num_shards, entries)

    @property
    def used(self) -> int:
        """How many data files it needs. It declares more where a writer chose the number for the names."""
        return min(self.shards, 1 + max((entry.shard_id for entry in self.entries.values()), default=0))

    def encode(self, shards: int) -> bytes:
        """The bytes of the index file, with a header that declares `shards` data files."""
        header = BundleHeaderProto(num_shards=shards, version={"producer": _VERSION})
        entries = {key: entry.SerializeToString() for key, entry in self.entries.items()}
        return table.encode({b"": header.SerializeToString(), **entries})


def _lengths_as_summed(lengths: list[int]) -> bytes:
    return b"".join(struct.pack("<I" if length < 2**32 else "<Q", length) for length in lengths)


def pack(array: Array) -> tuple[list[Any], int]:
    """The chunks to write, and their checksum. Strings are their lengths, a checksum of those, and their bytes."""
    if array.dtype.kind not in "OSU":
        content = np.frombuffer(tensors.raw_bytes(array).toreadonly(), np.uint8)
        return [content.data], table.checksum(content)
    items = [tensors.as_bytes(item) for item in array.flat]
    lengths = [len(item) for item in items]
    summed = _lengths_as_summed(lengths)
    rest = struct.pack("<I", table.checksum(summed)) + b"".join(items)
    return [b"".join(map(tensors.encode_varint, lengths)), rest], table.checksum(summed, rest)


def unpack(content: bytes, dtype: DType, shape: tuple[int, ...], expected_checksum: int) -> Array:
    """The array that `pack` wrote as `content`. A wrong checksum is DATA_LOSS."""
    if dtype != STRING:
        array, checksum = tensors.from_raw_bytes(content, dtype, shape), table.checksum(content)
    else:
        lengths, position = tensors.decode_varints(content, tensors.check_size(shape, dtype))
        array = tensors.strings(tensors.split_bytes(content, lengths, position + 4), shape)
        checksum = table.checksum(_lengths_as_summed(lengths), content[position:])
    if checksum != expected_checksum:
        raise table.damaged("its bytes do not match their checksum")
    return array
