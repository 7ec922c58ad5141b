"""Writes and merges checkpoints.

Replacing the index is what makes a checkpoint visible, and no data file that the present index names is touched
before that. So a writer that dies at any point leaves the old checkpoint or the new one.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.stubs.tf_bundle_pb2 import BundleEntryProto
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.checkpoint.files import Files, Guard
from eagerfleet_proto.tensorflow.checkpoint.index import INDEX, Index, data_suffix, pack
from eagerfleet_proto.tensorflow.checkpoint.slices import Slice
from eagerfleet_proto.tensorflow.tensors import Array


@dataclass(frozen=True)
class Part:
    """A tensor to save: the whole of `name`, or one slice of it."""

    name: str
    array: Array
    slice: Slice | None = None


def write(
    prefix: str | os.PathLike[str], content: Mapping[str, Array] | Iterable[Part], guard: Guard | None = None
) -> None:
    """Saves tensors as a checkpoint with one data file, in place of any at that prefix."""
    parts = [Part(*item) for item in content.items()] if isinstance(content, Mapping) else list(content)
    files, index = Files(prefix, guard), Index(shards=1)
    files.exists(INDEX)  # Any refusal should name the user's file, not our temporary one.
    entries = [_add(index, part) for part in parts]
    with files.staging() as staged:
        with files.create(staged) as file:
            offset = 0
            for part, entry in zip(parts, entries, strict=True):
                chunks, entry.crc32c = pack(part.array)
                entry.offset, entry.size = offset, sum(map(len, chunks))
                offset += entry.size
                for chunk in chunks:
                    file.write(chunk)
        _publish(files, index, [(files, staged)])


def _add(index: Index, part: Part) -> BundleEntryProto:
    """Returns the entry that is to say where the bytes are."""
    key, dtype = tensors.as_bytes(part.name), tensors.encode_dtype(part.array.dtype)
    if not key or key.startswith(b"\0"):
        raise invalid(f"A tensor cannot be saved under the name {part.name!r}")
    if part.slice and part.slice.shape != part.array.shape:
        raise invalid(f"The slice of {part.name} has the shape {list(part.slice.shape)}, not {list(part.array.shape)}")
    if part.slice and part.slice.shape != part.slice.of:
        shape = tensors.encode_shape(part.slice.of)
        _insert(index, key, BundleEntryProto(dtype=dtype, shape=shape, slices=[part.slice.encode()]))
        key = part.slice.key(key)
    entry = BundleEntryProto(dtype=dtype, shape=tensors.encode_shape(part.array.shape))
    _insert(index, key, entry)
    return entry


def _insert(index: Index, key: bytes, entry: BundleEntryProto) -> None:
    known = index.entries.setdefault(key, entry)
    if known is entry:
        return
    if not known.slices or not entry.slices:
        raise invalid(f"Duplicate tensor keyed by {key!r}")
    if known.dtype != entry.dtype or known.shape != entry.shape:
        raise invalid(f"The slices of {key!r} disagree on its type or shape")
    known.slices.extend(entry.slices)


def merge(sources: Sequence[str], prefix: str, guard: Guard | None = None, *, allow_missing: bool = False) -> None:
    """Makes one checkpoint of several, whose files it takes over."""
    found = [Files(source, guard) for source in sources]
    found = [files for files in found if not allow_missing or files.exists(INDEX)]
    if not found:
        raise invalid("At least one of the checkpoints to merge must exist")
    merged, target = Index(shards=0), Files(prefix, guard)
    data: list[tuple[Files, str]] = []
    for files in found:
        index = Index.load(files)
        for key, entry in index.entries.items():
            entry.shard_id = 0 if entry.slices else entry.shard_id + len(data)
            _insert(merged, key, entry)
        data += [(files, data_suffix(shard, index.shards)) for shard in range(index.shards)]
    for files, suffix in data:
        files.size(suffix)
    _publish(target, merged, data)
    for files in found:
        if files.prefix != target.prefix:
            files.remove(INDEX)


def _present_shards(files: Files) -> int:
    try:
        return Index.load(files).shards
    except StatusError as error:
        if error.code in (Code.NOT_FOUND, Code.DATA_LOSS, Code.UNIMPLEMENTED):
            return 0
        raise


def _publish(files: Files, index: Index, data: list[tuple[Files, str]]) -> None:
    count, old = len(data), _present_shards(files)
    # A data file's name depends on the number of them alone. Where the new names are the old ones, an index that
    # claims one more file bridges the time in which they change hands.
    bridge = count + 1 if count == old else count
    for shard, (source, suffix) in enumerate(data):
        source.move(suffix, files, data_suffix(shard, bridge))
    files.replace(INDEX, index.encode(bridge))
    if bridge != count:
        for shard in range(count):
            files.duplicate(data_suffix(shard, bridge), data_suffix(shard, count))
        files.replace(INDEX, index.encode(count))
        old = bridge
    for shard in range(old):
        files.remove(data_suffix(shard, old))
