"""One HTTP/2 connection, from either end. Writing never blocks, and one thread at a time reads."""

from __future__ import annotations

import logging
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_worker.numpy_engine import limits
from eagerfleet_worker.numpy_engine.concurrency import threads
from eagerfleet_worker.numpy_engine.concurrency.threads import Work
from eagerfleet_worker.numpy_engine.transport import frames
from eagerfleet_worker.numpy_engine.transport.frames import (
    FRAME_HEAD,
    MESSAGE_HEAD,
    WORD,
    Buffer,
    Headers,
    ProtocolError,
)

STREAM_WINDOW = 32 << 20
FRAME_SIZE = 1 << 20
READ_SIZE = 1 << 16
MAX_UNSENT_BUFFERS = 1 << 20
BUFFERS_PER_WRITE = 512
# The kernel gives up on a peer that has acknowledged nothing for two minutes.
TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 20, "TCP_USER_TIMEOUT": 120_000}

GREETING = frames.frame(
    frames.SETTINGS,
    0,
    0,
    frames.SETTING.pack(frames.ENABLE_PUSH, 0)
    + frames.SETTING.pack(frames.INITIAL_WINDOW_SIZE, STREAM_WINDOW)
    + frames.SETTING.pack(frames.MAX_FRAME_SIZE, FRAME_SIZE),
) + frames.frame(frames.WINDOW_UPDATE, 0, 0, WORD.pack(frames.MAX_WINDOW - frames.DEFAULT_WINDOW))

log = logging.getLogger(__name__)


class Stream:
    """One call. Its `on_` methods run in the reading thread, and return whatever work may take time."""

    # A larger message grows in one buffer, since joining its pieces would take twice its size.
    max_joined_bytes = FRAME_SIZE

    def __init__(self, connection: Connection, number: int) -> None:
        self.connection = connection
        self.number = number
        self.inbox: deque[bytes] = deque()
        self.outbox: deque[Buffer] = deque()
        # The frames that end our side, once the outbox is empty.
        self.ending = b""
        # Window gained less bytes sent. The peer's initial window, which it may change, comes on top.
        self.credit = 0
        self.unacknowledged = 0
        self._pieces: list[Buffer] = []
        self._large: bytearray | None = None
        self._missing = MESSAGE_HEAD.size
        self._is_in_body = False

    def assemble(self, data: bytes) -> None:
        """Moves whole messages to the inbox. A large one is a bytearray, which its reader may empty.

        Memory grows with what arrives, not with what is announced.
        """
        if not (self._pieces or self._is_in_body) and data[:5] == MESSAGE_HEAD.pack(0, max(len(data) - 5, 0)):
            self.inbox.append(data[5:])
            return
        rest = memoryview(data)
        while len(rest) >= self._missing:
            self._add(rest[: self._missing])
            whole: Any = self._large or b"".join(self._pieces)
            rest, self._pieces, self._large = rest[self._missing :], [], None
            if self._is_in_body:
                self.inbox.append(whole)
                self._missing = MESSAGE_HEAD.size
            else:
                is_compressed, self._missing = MESSAGE_HEAD.unpack(whole)
                if is_compressed:
                    raise StatusError(Code.UNIMPLEMENTED, "Compressed messages need `engine: tensorflow`")
                if self._missing > limits.MESSAGE_BYTES:
                    raise limits.exceeded(limits.MESSAGE_BYTES, "bytes in a message")
                self._large = bytearray() if self._missing > self.max_joined_bytes else None
            self._is_in_body = not self._is_in_body
        if rest:
            self._add(rest)
            self._missing -= len(rest)

    def _add(self, piece: memoryview) -> None:
        if self._large is None:
            self._pieces.append(piece)
        else:
            self._large += piece

    def on_headers(self, headers: Headers, is_last: bool) -> Work | None:
        """A block of headers or trailers has arrived. `is_last` says that it ends the peer's side."""
        raise NotImplementedError

    def on_data(self, is_last: bool) -> Work | None:
        """Data has arrived, and any messages that it completed are in the inbox."""
        raise NotImplementedError

    def on_sent(self) -> None:
        """The outbox, which had to wait for window, is empty."""

    def on_reset(self, code: int) -> None:
        """The peer has reset the stream, with that HTTP/2 error code."""
        self.abort(StatusError(Code.CANCELLED, "The call was cancelled"))

    def abort(self, error: StatusError) -> None:
        """Ends the call with an error."""
        raise NotImplementedError


class Connection:
    """The framing and flow control that both ends share. Subclasses open or accept the streams."""

    def __init__(self, greeting: bytes) -> None:
        self.streams: dict[int, Stream] = {}
        self.is_closed = False
        # How many streams the peer lets us have open.
        self.stream_limit = frames.MAX_WINDOW
        self._socket: socket.socket
        self._lock = threading.RLock()
        self._unsent: list[Buffer] = [greeting]
        # While the socket is full, or not there yet, one thread writes for all.
        self._has_writer = True
        self._stalled: dict[int, Stream] = {}
        self._window = self._stream_window = frames.DEFAULT_WINDOW
        self._frame_size = frames.DEFAULT_FRAME_SIZE
        self._received = b""
        self._position = 0
        self._unacknowledged = 0
        self._reader = 0
        self._headers = frames.HeaderDecoder()
        self._handlers: dict[int, Callable[[int, int, bytes], Work | None]] = {
            frames.DATA: self._on_data,
            frames.HEADERS: self._on_headers,
            frames.RST_STREAM: self._on_reset,
            frames.SETTINGS: self._on_settings,
            frames.PING: self._on_ping,
            frames.GOAWAY: self._on_goaway,
            frames.WINDOW_UPDATE: self._on_window_update,
        }

    def accept_stream(self, number: int) -> Stream | None:
        """The stream for headers that belong to none yet."""
        return None

    def on_goaway(self, last_stream: int, code: int) -> Work | None:
        """The peer takes no more streams, and has ignored those after `last_stream`."""
        return None

    def on_closed(self) -> None:
        """Called once when the connection closes, before its streams are aborted."""
        raise NotImplementedError

    def run(self, connected: socket.socket) -> None:
        """Takes over a connected socket, and reads from it until it closes or another thread takes over."""
        connected.settimeout(None)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in TCP_OPTIONS.items():
            if hasattr(socket, name):
                connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        with self._lock:
            self._socket = connected
            self._has_writer = False
        self._read()

    def close(self, reason: str) -> None:
        """Hangs up, and aborts every open stream with UNAVAILABLE."""
        with self._lock:
            if self.is_closed:
                return
            self.is_closed = True
            streams = list(self.streams.values())
            for held in (self.streams, self._stalled, self._unsent, self._handlers):
                held.clear()
            if hasattr(self, "_socket"):
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
        self.on_closed()
        for stream in streams:
            stream.abort(StatusError(Code.UNAVAILABLE, reason))

    def fail(self, error: Exception) -> None:
        """Closes the connection after an unexpected error, so that no call waits on it for ever."""
        self.close(f"The connection failed: {error!r}")

    # Writing

    def send(self, stream: Stream, opening: bytes, data: Sequence[Buffer], ending: bytes) -> None:
        """Queues frames, then data as the windows allow, then frames again. Call `flush` after it."""
        with self._lock:
            if stream.number not in self.streams:
                return
            if opening:
                self._unsent.append(opening)
            stream.outbox.extend(data)
            stream.ending = ending
            self._frame_outbox(stream)

    def on_ending_sent(self, stream: Stream) -> None:
        """Our side of the stream has ended."""

    def forget(self, number: int) -> Stream | None:
        """Removes a stream and returns it, or None if it was gone already."""
        with self._lock:
            self._stalled.pop(number, None)
            return self.streams.pop(number, None)

    def send_frame(self, kind: int, flags: int, number: int, payload: bytes = b"") -> None:
        """Queues one frame that needs no window. Call `flush` after it."""
        with self._lock:
            self._unsent.append(frames.frame(kind, flags, number, payload))

    def acknowledge(self, stream: Stream) -> None:
        """Gives the peer more window, unless messages wait in the inbox. That bounds the inbox."""
        if stream.unacknowledged > STREAM_WINDOW // 4 and not stream.inbox:
            with self._lock:
                if stream.unacknowledged:
                    self.send_frame(frames.WINDOW_UPDATE, 0, stream.number, WORD.pack(stream.unacknowledged))
                stream.unacknowledged = 0
            self.flush()

    def _frame_outbox(self, stream: Stream) -> None:
        outbox = stream.outbox
        while outbox:
            room = min(self._window, self._stream_window + stream.credit, self._frame_size)
            if room <= 0:
                self._stalled[stream.number] = stream
                return
            piece = outbox.popleft()
            if len(piece) > room:
                outbox.appendleft(piece[room:])
                piece = piece[:room]
            self._window -= len(piece)
            stream.credit -= len(piece)
            self._unsent += FRAME_HEAD.pack(len(piece) << 8 | frames.DATA, 0, stream.number), piece
        if stream.ending:
            self._unsent.append(stream.ending)
            stream.ending = b""
            self.on_ending_sent(stream)

    def flush(self) -> None:
        """Writes what is queued. If the socket is full, a thread of the pool writes the rest."""
        if self._position < len(self._received) and self._reader == threading.get_ident():
            return  # More frames are at hand. Their replies go out together, before the next read.
        with self._lock:
            if self._has_writer or self.is_closed or not self._unsent:
                return
            try:
                sent = self._socket.sendmsg(self._unsent[:BUFFERS_PER_WRITE], (), socket.MSG_DONTWAIT)
            except OSError:
                sent = 0
            self._drop_sent(sent)
            if not self._unsent:
                return
            self._has_writer = True
        threads.submit(self._write, self.fail)

    def _drop_sent(self, size: int) -> None:
        for index, buffer in enumerate(self._unsent):
            if size < len(buffer):
                self._unsent[: index + 1] = [memoryview(buffer)[size:]]
                return
            size -= len(buffer)
        self._unsent.clear()

    def _write(self) -> None:
        sent = 0
        try:
            while True:
                with self._lock:
                    self._drop_sent(sent)
                    if self.is_closed or not (batch := self._unsent[:BUFFERS_PER_WRITE]):
                        self._has_writer = False
                        return
                sent = self._socket.sendmsg(batch)
        except OSError as error:
            self.close(f"The connection failed: {error}")

    # Reading

    def _read(self) -> None:
        self._reader = threading.get_ident()
        reason = "The connection was closed"
        try:
            while not self.is_closed:
                kind, flags, number, payload = self._next_frame()
                handler = self._handlers.get(kind)
                work = handler and handler(flags, number, payload)
                del payload
                if work and not threads.borrow(work, self._read, self.fail):
                    return
                del work
        except (OSError, ProtocolError, struct.error) as error:
            reason = f"The connection failed: {error}"
        except Exception as error:
            log.exception("reading a connection failed")
            self.fail(error)
        self.close(reason)
        with self._lock:
            self._socket.close()

    def _next_frame(self) -> tuple[int, int, int, bytes]:
        head, flags, number = FRAME_HEAD.unpack(self._take(FRAME_HEAD.size))
        if head >> 8 > FRAME_SIZE:
            raise ProtocolError("a frame is too long")
        return head & 0xFF, flags, number & frames.MAX_WINDOW, self._take(head >> 8)

    def _take(self, size: int) -> bytes:
        while (missing := self._position + size - len(self._received)) > 0:
            kept, self._received, self._position = self._received[self._position :], b"", 0
            self.flush()
            if len(self._unsent) > MAX_UNSENT_BUFFERS:
                raise ProtocolError("the peer reads nothing")
            more = self._socket.recv(*((missing, socket.MSG_WAITALL) if missing > READ_SIZE else (READ_SIZE,)))
            if not more:
                raise ConnectionResetError("the peer closed it")
            self._received = kept + more
        self._position += size
        return self._received[self._position - size : self._position]

    def _on_data(self, flags: int, number: int, payload: bytes) -> Work | None:
        self._unacknowledged += len(payload)
        if self._unacknowledged > frames.MAX_WINDOW // 2:
            self.send_frame(frames.WINDOW_UPDATE, 0, 0, WORD.pack(self._unacknowledged))
            self._unacknowledged = 0
        if not (stream := self.streams.get(number)):
            return None
        with self._lock:
            stream.unacknowledged += len(payload)
        if stream.unacknowledged > STREAM_WINDOW:
            raise ProtocolError("the peer overran its window")
        try:
            stream.assemble(frames.without_padding(payload) if flags & frames.PADDED else payload)
        except StatusError as error:
            return _aborting(stream, error.code, error.message)
        self.acknowledge(stream)
        return stream.on_data(bool(flags & frames.END_STREAM))

    def _on_headers(self, flags: int, number: int, block: bytes) -> Work | None:
        if flags & frames.PADDED:
            block = frames.without_padding(block)
        if flags & frames.PRIORITY:
            block = block[5:]
        latest_flags = flags
        while not latest_flags & frames.END_HEADERS:
            kind, latest_flags, _, more = self._next_frame()
            block += more
            if kind != frames.CONTINUATION or len(block) > frames.MAX_HEADER_BYTES:
                raise ProtocolError("headers are cut short or too long")
        headers = self._headers.decode(block)
        stream = self.streams.get(number) or self.accept_stream(number)
        return stream.on_headers(headers, bool(flags & frames.END_STREAM)) if stream else None

    def _on_reset(self, _flags: int, number: int, payload: bytes) -> Work | None:
        (code,) = WORD.unpack(payload)
        stream = self.forget(number)
        return partial(stream.on_reset, code) if stream else None

    def _on_settings(self, flags: int, _number: int, payload: bytes) -> None:
        if flags & frames.ACK:
            return
        with self._lock:
            for name, value in frames.SETTING.iter_unpack(payload):
                if name == frames.INITIAL_WINDOW_SIZE:
                    self._stream_window = value
                elif name == frames.MAX_CONCURRENT_STREAMS:
                    self.stream_limit = value
                elif name == frames.MAX_FRAME_SIZE:
                    self._frame_size = max(frames.DEFAULT_FRAME_SIZE, min(value, FRAME_SIZE))
            self.send_frame(frames.SETTINGS, frames.ACK, 0)
        self._resume_stalled()

    def _on_ping(self, flags: int, _number: int, payload: bytes) -> None:
        if not flags & frames.ACK:
            self.send_frame(frames.PING, frames.ACK, 0, payload[:8])

    def _on_goaway(self, _flags: int, _number: int, payload: bytes) -> Work | None:
        last_stream, code = frames.GOAWAY_HEAD.unpack_from(payload)
        return self.on_goaway(last_stream & frames.MAX_WINDOW, code)

    def _on_window_update(self, _flags: int, number: int, payload: bytes) -> None:
        (increment,) = WORD.unpack(payload)
        with self._lock:
            if not number:
                self._window += increment
            elif stream := self.streams.get(number):
                stream.credit += increment
        self._resume_stalled()

    def _resume_stalled(self) -> None:
        with self._lock:
            stalled, self._stalled = self._stalled, {}
            for stream in stalled.values():
                self._frame_outbox(stream)
        for stream in stalled.values():
            if not stream.outbox:
                stream.on_sent()


def _aborting(stream: Stream, code: Code, message: str) -> Work:
    return lambda: stream.abort(StatusError(code, message))
