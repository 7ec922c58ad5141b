"""The bytes of HTTP/2 (RFC 9113) and of gRPC's messages."""

import struct
from collections.abc import Sequence
from urllib.parse import quote

import hpack

from eagerfleet_proto.status import StatusError
from eagerfleet_worker.numpy_engine import limits

Buffer = bytes | memoryview
Headers = dict[bytes, bytes]

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM, ACK, END_HEADERS, PADDED, PRIORITY = 1, 1, 4, 8, 32
ENABLE_PUSH, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE = 2, 3, 4, 5
NO_ERROR, REFUSED_STREAM, CANCEL, ENHANCE_YOUR_CALM, INADEQUATE_SECURITY = 0, 7, 8, 11, 12
DEFAULT_WINDOW, DEFAULT_FRAME_SIZE, MAX_WINDOW = 65535, 16384, 2**31 - 1

MAX_HEADER_BYTES = 1 << 16
# gRPC's clients drop a reply whose trailers pass 8 KiB, and a byte may take three when it is quoted.
MAX_STATUS_BYTES = 2400

# The length's 24 bits share a word with the type.
FRAME_HEAD = struct.Struct(">IBI")
MESSAGE_HEAD = struct.Struct(">BI")
SETTING = struct.Struct(">HI")
WORD = struct.Struct(">I")
# The last stream that the sender has taken up, and an error code.
GOAWAY_HEAD = struct.Struct(">II")
_UNQUOTED = bytes(range(0x20, 0x7F)).replace(b"%", b"")


class ProtocolError(Exception):
    """The peer broke the rules, and loses its connection."""


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    """A frame's nine-byte head, followed by its payload."""
    return FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def without_padding(payload: bytes) -> bytes:
    """The content of a frame that has the PADDED flag."""
    if not payload or payload[0] >= len(payload):
        raise ProtocolError("a frame is shorter than its padding")
    return payload[1 : len(payload) - payload[0]]


def header_block(*headers: tuple[str, str]) -> bytes:
    """Encodes headers without using the peer's dynamic table, so the block can be sent any number of times."""
    encoder = hpack.Encoder()
    # A peer that shrinks its table expects the next block to confirm a size that fits. Zero always does.
    encoder.header_table_size = 0
    block: bytes = encoder.encode([hpack.NeverIndexedHeaderTuple(*each) for each in headers], huffman=False)
    return block


def status_block(error: StatusError) -> bytes:
    """The trailers that end a call with an error, with a long message shortened."""
    text = error.message.encode(errors="replace")
    if len(text) > MAX_STATUS_BYTES:
        # The end says which task failed, and ParameterServerStrategy reads that.
        text = (text[: MAX_STATUS_BYTES - 400] + b" ... " + text[-395:]).decode(errors="ignore").encode()
    return header_block(("grpc-status", str(error.code.value)), ("grpc-message", quote(text, _UNQUOTED)))


def message(*parts: Buffer) -> Sequence[Buffer]:
    """One gRPC message as buffers to send. Large parts are not copied."""
    size = sum(map(len, parts))
    if size > limits.MESSAGE_BYTES:
        raise limits.exceeded(limits.MESSAGE_BYTES, "bytes in a message")
    head = MESSAGE_HEAD.pack(0, size)
    return (b"".join((head, *parts)),) if size < DEFAULT_FRAME_SIZE else (head, *(memoryview(part) for part in parts))


class HeaderDecoder:
    """Decodes HPACK. A peer repeats the same few blocks, so those that leave its table unchanged are cached."""

    def __init__(self) -> None:
        self._decoder = hpack.Decoder(MAX_HEADER_BYTES)
        self._known: dict[bytes, Headers] = {}

    def decode(self, block: bytes) -> Headers:
        """The headers in a block. Blocks must be decoded in the order of their arrival."""
        headers = self._known.get(block)
        if headers is None:
            before = self._table()
            try:
                headers = {bytes(each[0]): bytes(each[1]) for each in self._decoder.decode(block, raw=True)}
            except hpack.HPACKError as error:
                raise ProtocolError(f"bad headers: {error}") from None
            if self._table() != before or len(self._known) >= 32:
                self._known.clear()
            else:
                self._known[block] = headers
        return headers

    def _table(self) -> object:
        return self._decoder.header_table_size, tuple(self._decoder.header_table.dynamic_entries)
