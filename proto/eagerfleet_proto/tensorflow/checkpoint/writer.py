"""Writes and merges checkpoints.

Replacing the index is what makes a checkpoint visible, and no data file that the present index names is touched
before that. So a writer that dies at any point leaves the old checkpoint or the new one.

A data file's name depends on nothing but the number of them that the index declares. The usual names belong to the
writer that holds the prefix's lock. Any other declares a large random number, and so gets names of its own.
"""

import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.stubs.tf_bundle_pb2 import BundleEntryProto
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.checkpoint.files import Files, Guard
from eagerfleet_proto.tensorflow.checkpoint.index import INDEX, MAX_SHARDS, Index, data_suffix, pack
from eagerfleet_proto.tensorflow.checkpoint.lock import locked
from eagerfleet_proto.tensorflow.checkpoint.slices import Slice
from eagerfleet_proto.tensorflow.tensors import Array

_PRIVATE_COUNTS = range(10_000, MAX_SHARDS + 1)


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
        with locked(files) as has_lock:
            _publish(files, index, [(files, staged)], has_lock)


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
    target = Files(prefix, guard)
    for files in found:
        files.size(INDEX)  # Before a lock makes the directory of a checkpoint that is not there.
    with ExitStack() as stack:
        # A part that was saved again meanwhile would no longer match its index.
        everyone = {files.prefix: files for files in (*found, target)}
        locks = {name: stack.enter_context(locked(everyone[name])) for name in sorted(everyone)}
        merged, data = _combine(found, locks)
        _publish(target, merged, data, locks[target.prefix])
        for files in found:
            if files.prefix != target.prefix:
                files.remove(INDEX)


def _combine(sources: list[Files], locks: Mapping[str, bool]) -> tuple[Index, list[tuple[Files, str]]]:
    merged = Index(shards=0)
    data: list[tuple[Files, str]] = []
    for files in sources:
        index = Index.load(files)
        if not locks[files.prefix] and index.shards not in _PRIVATE_COUNTS:
            raise StatusError(Code.FAILED_PRECONDITION, f"Another writer is saving {files.prefix}")
        suffixes = [data_suffix(shard, index.shards) for shard in range(index.used)]
        for key, entry in index.entries.items():
            entry.shard_id = 0 if entry.slices else entry.shard_id + len(data)
            _insert(merged, key, entry)
        data += [(files, suffix) for suffix in suffixes]
    for files, suffix in data:
        files.size(suffix)
    return merged, data


def _present(files: Files) -> Index:
    try:
        return Index.load(files)
    except StatusError as error:
        if error.code in (Code.NOT_FOUND, Code.DATA_LOSS, Code.UNIMPLEMENTED):
            return Index(shards=0)
        raise


def _publish(files: Files, index: Index, data: list[tuple[Files, str]], has_lock: bool) -> None:
    count = len(data)
    if not has_lock:
        declared = _private_count(files)
    elif _present(files).shards == count:
        # The new names are the old ones. An index that declares one more file bridges the time of their handover.
        declared = count + 1
    else:
        declared = count
    for shard, (source, suffix) in enumerate(data):
        source.move(suffix, files, data_suffix(shard, declared))
    old = _present(files)
    files.replace(INDEX, index.encode(declared))
    if old.shards in _PRIVATE_COUNTS:
        _remove_data(files, old.used, old.shards)
    elif has_lock and old.shards not in (count, declared):
        _remove_data(files, old.shards, old.shards)
    if has_lock and declared != count:
        for shard in range(count):
            files.duplicate(data_suffix(shard, declared), data_suffix(shard, count))
        # A writer that gave up waiting for the lock may have saved since, and that save stands.
        if _present(files).shards == declared:
            files.replace(INDEX, index.encode(count))
        _remove_data(files, count, declared)
    elif not has_lock and _present(files).shards != declared:
        # Whoever replaced this index may never have seen it.
        _remove_data(files, count, declared)


def _private_count(files: Files) -> int:
    while files.exists(data_suffix(0, count := secrets.choice(_PRIVATE_COUNTS))):
        continue
    return count


def _remove_data(files: Files, count: int, declared: int) -> None:
    for shard in range(count):
        files.remove(data_suffix(shard, declared))
