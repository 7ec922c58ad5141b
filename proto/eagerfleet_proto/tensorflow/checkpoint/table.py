"""The sorted table of an index file: LevelDB's format, without compression."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import google_crc32c

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.tensorflow.tensors import decode_varints, encode_varint

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_SIZE = 48
_TRAILER_SIZE = 5
_BLOCK_SIZE = 256 * 1024
# Writers spell out every sixteenth key, so keys cannot honestly unfold to more than this many times their block.
_MAX_KEY_GROWTH = 32


def checksum(*chunks: Any) -> int:
    """CRC-32C, masked as LevelDB does it. A chunk is `bytes` or an array of them."""
    crc = 0
    for chunk in chunks:
        crc = google_crc32c.extend(crc, chunk)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def damaged(message: str) -> StatusError:
    """The DATA_LOSS error for a checkpoint whose bytes are inconsistent."""
    return StatusError(Code.DATA_LOSS, message)


def _append_block(table: bytearray, entries: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Every key is spelled out, and so is a point from which to search. Returns the block's handle."""
    block, restarts = bytearray(), []
    for key, value in entries:
        restarts.append(len(block))
        block += b"\0" + encode_varint(len(key)) + encode_varint(len(value)) + key + value
    restarts = restarts or [0]
    block += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    handle = encode_varint(len(table)) + encode_varint(len(block))
    table += block + b"\0" + struct.pack("<I", checksum(bytes(block), b"\0"))
    return handle


def encode(entries: Mapping[bytes, bytes]) -> bytes:
    """Writes entries as a table: data blocks in key order, an index block and a footer."""
    table, index = bytearray(), []
    block, size = [], 0
    for count, (key, value) in enumerate(sorted(entries.items()), start=1):
        block.append((key, value))
        size += len(key) + len(value)
        if size >= _BLOCK_SIZE or count == len(entries):
            index.append((key, _append_block(table, block)))
            block, size = [], 0
    handles = _append_block(table, []) + _append_block(table, index)
    return bytes(table + handles.ljust(_FOOTER_SIZE - len(_MAGIC), b"\0") + _MAGIC)


def _block_entries(table: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    end = offset + size
    if size < 4 or end + _TRAILER_SIZE > len(table):
        raise damaged("a block lies outside the file")
    if checksum(table[offset : end + 1]) != struct.unpack_from("<I", table, end + 1)[0]:
        raise damaged("a block does not match its checksum")
    if table[end]:
        raise damaged("a block is compressed")
    (restarts,) = struct.unpack_from("<I", table, end - 4)
    if 4 * (restarts + 1) > size:
        raise damaged("a block is too short for its restart points")
    block = table[offset : end - 4 * (restarts + 1)]
    key, position, budget = b"", 0, _MAX_KEY_GROWTH * size
    while position < len(block):
        (shared, own, value_size), position = decode_varints(block, 3, position)
        value_start = position + own
        budget -= shared + own
        if shared > len(key) or value_start + value_size > len(block) or budget < 0:
            raise damaged("an entry does not fit its block")
        key, position = key[:shared] + block[position:value_start], value_start + value_size
        yield key, block[value_start:position]


def decode(table: bytes) -> dict[bytes, bytes]:
    """Reads all entries of a table, and checks its checksums and the order of its keys."""
    if len(table) < _FOOTER_SIZE or not table.endswith(_MAGIC):
        raise damaged("it is cut short, or is no index")
    (_, _, index_offset, index_size), _ = decode_varints(table[-_FOOTER_SIZE:], 4)
    entries: dict[bytes, bytes] = {}
    previous, read_to = None, 0
    for _, handle in _block_entries(table, index_offset, index_size):
        (offset, size), _ = decode_varints(handle, 2)
        if offset < read_to:
            raise damaged("its blocks overlap")
        read_to = offset + size
        for key, value in _block_entries(table, offset, size):
            if previous is not None and key <= previous:
                raise damaged("its keys are out of order")
            entries[key], previous = value, key
    return entries
