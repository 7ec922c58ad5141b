"""Reads a checkpoint. Whatever does not add up is DATA_LOSS; no tensor is returned unchecked."""

import contextlib
import functools
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.stubs.tf_bundle_pb2 import BundleEntryProto
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.checkpoint.files import Files, Guard, OpenFile
from eagerfleet_proto.tensorflow.checkpoint.index import INDEX, Index, data_suffix, unpack
from eagerfleet_proto.tensorflow.checkpoint.slices import Slice
from eagerfleet_proto.tensorflow.checkpoint.table import damaged
from eagerfleet_proto.tensorflow.tensors import Array, DType

T = TypeVar("T")

# How long a reader starts over while one save after another overtakes it.
RETRY_SECONDS = 60.0
MAX_OPEN_FILES = 128
_ATTEMPTS = 4
# The codes of a read whose data file was replaced or removed. NFS reports that as an unknown error.
_SIGNS_OF_A_SAVE = (Code.DATA_LOSS, Code.INVALID_ARGUMENT, Code.NOT_FOUND, Code.UNKNOWN)


class SavedAgainError(StatusError):
    """The checkpoint that a reader opened has been replaced, and the reader could not hold on to it."""

    def __init__(self, prefix: str) -> None:
        message = f"The checkpoint {prefix} was saved again while it was being read: open it again"
        super().__init__(Code.FAILED_PRECONDITION, message)


@dataclass(frozen=True)
class Entry:
    """The type and whole shape of one saved tensor."""

    dtype: DType
    shape: tuple[int, ...]


class Reader:
    """Loads the index at once, and a tensor when asked. All tensors come from one save.

    It keeps local data files open, so a later save does not disturb it. At a URL, that is a SavedAgainError.
    """

    def __init__(self, prefix: str | os.PathLike[str], guard: Guard | None = None) -> None:
        self._files = Files(prefix, guard)
        self._index, self._open = _retried(self._open_files)

    def _open_files(self) -> tuple[Index, dict[str, OpenFile | None]]:
        index_file, index = self._files.open(INDEX), Index.load(self._files)
        opened = {}
        for shard in range(min(index.used, MAX_OPEN_FILES)):
            # A file that cannot be opened fails only the tensors in it.
            with contextlib.suppress(StatusError):
                suffix = data_suffix(shard, index.shards)
                opened[suffix] = self._files.open(suffix)
        # No writer touches the data files of the present index.
        if index_file and not index_file.has_its_name():
            raise SavedAgainError(self._files.prefix)
        return index, opened

    @functools.cached_property
    def entries(self) -> dict[str, Entry]:
        """A tensor that was saved in slices is listed once, whole."""
        names = [key.decode(errors="surrogateescape") for key in self._index.entries if not key.startswith(b"\0")]
        return {name: self.entry(name) for name in names}

    def entry(self, name: str) -> Entry:
        """Looks a tensor up in the index, without reading it. A missing one is NOT_FOUND."""
        proto = self._index.entries.get(tensors.as_bytes(name))
        if proto is None:
            raise StatusError(Code.NOT_FOUND, f"Key {name} not found in checkpoint {self._files.prefix}")
        try:
            return Entry(tensors.decode_dtype(proto.dtype), Slice.whole(tensors.decode_shape(proto.shape)).of)
        except StatusError as error:
            raise self._about(name, error) from error

    def read(self, name: str, part: Slice | None = None) -> Array:
        """The tensor, or a part of it, however it was sliced when saved. The array may be read-only."""
        entry = self.entry(name)
        if part is not None and part.of != entry.shape:
            raise invalid(f"{name} has the shape {list(entry.shape)} in the checkpoint, not {list(part.of)}")
        if entry.dtype.names:
            raise StatusError(Code.UNIMPLEMENTED, f"{name} is a {tensors.dtype_name(entry.dtype)}, not an array")
        failures = 0
        while True:
            try:
                return self._read(tensors.as_bytes(name), entry, part or Slice.whole(entry.shape))
            except StatusError as error:
                failures += 1
                if error.code not in _SIGNS_OF_A_SAVE or failures == _ATTEMPTS:
                    raise self._about(name, error) from error
            self._follow_renaming()

    def _follow_renaming(self) -> None:
        """The last step of a save gives its data files other names, and changes no entry."""
        index, opened = _retried(self._open_files)
        if index.entries != self._index.entries:
            raise SavedAgainError(self._files.prefix)
        self._index, self._open = index, opened

    def _about(self, name: str, error: StatusError) -> StatusError:
        if error.code in (Code.INVALID_ARGUMENT, Code.DATA_LOSS):
            return damaged(f"{name} is damaged in checkpoint {self._files.prefix}: {error}")
        return StatusError(error.code, f"Cannot read {name} from checkpoint {self._files.prefix}: {error}")

    def _read(self, key: bytes, entry: Entry, wanted: Slice) -> Array:
        proto = self._index.entries[key]
        tensors.check_size(wanted.shape, entry.dtype)
        if not proto.slices and wanted.shape == entry.shape:
            return self._load(proto, entry.dtype, entry.shape)
        stored = [Slice.decode(part, entry.shape) for part in proto.slices]
        sources = {part: self._index.entries.get(part.key(key)) for part in stored} or {Slice.whole(entry.shape): proto}
        needed = [(part, source) for part, source in sources.items() if part.overlap(wanted) is not None]
        # The files must be seen to hold that many bytes before room is made for them.
        shards = {self._locate(source) for _, source in needed}
        if math.prod(wanted.shape) > sum(map(self._size, shards)):
            raise damaged("its slices do not cover it")
        result, filled = np.empty(wanted.shape, entry.dtype), np.zeros(wanted.shape, bool)
        for part, source in needed:
            target, origin = wanted.overlap(part), part.overlap(wanted)
            if filled[target].any():
                raise damaged("its slices overlap")
            result[target], filled[target] = self._load(source, entry.dtype, part.shape)[origin], True
        if not filled.all():
            raise damaged("its slices do not cover it")
        return result

    def _locate(self, proto: BundleEntryProto | None) -> str:
        if proto is None or not 0 <= proto.shard_id < self._index.shards:
            raise damaged("the index does not say where its bytes are")
        return data_suffix(proto.shard_id, self._index.shards)

    def _load(self, proto: BundleEntryProto | None, dtype: DType, shape: tuple[int, ...]) -> Array:
        suffix = self._locate(proto)
        assert proto is not None
        if proto.dtype != tensors.encode_dtype(dtype) or tensors.decode_shape(proto.shape) != shape:
            raise damaged("a slice has another type or shape than the index says")
        if min(proto.offset, proto.size) < 0 or proto.offset + proto.size > self._size(suffix):
            raise damaged(f"{self._files.prefix}{suffix} is cut short")
        tensors.check_size(shape, dtype)
        tensors.check_size([proto.size], np.dtype(np.uint8))
        file = self._open.get(suffix)
        content = file.read(proto.offset, proto.size) if file else self._files.read(suffix, proto.offset, proto.size)
        return unpack(content, dtype, shape, proto.crc32c)

    def _size(self, suffix: str) -> int:
        return file.size if (file := self._open.get(suffix)) else self._files.size(suffix)


def read_one_save(prefix: str | os.PathLike[str], read: Callable[[Reader], T], guard: Guard | None = None) -> T:
    """Calls `read` with a reader, and again with a new one whenever a save overtakes it."""
    return _retried(lambda: read(Reader(prefix, guard)))


def _retried(attempt: Callable[[], T]) -> T:
    end = time.monotonic() + RETRY_SECONDS
    while True:
        try:
            return attempt()
        except SavedAgainError:
            if time.monotonic() >= end:
                raise
