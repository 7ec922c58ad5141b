"""The end that makes unary calls, usually over one connection to each address."""

from __future__ import annotations

import socket
import threading
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import unquote

from google.protobuf.message import DecodeError

from eagerfleet_proto.rpc import Method, Received, Sent, split_address
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_worker.numpy_engine import limits
from eagerfleet_worker.numpy_engine.concurrency import threads
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise
from eagerfleet_worker.numpy_engine.concurrency.threads import Work
from eagerfleet_worker.numpy_engine.transport import frames
from eagerfleet_worker.numpy_engine.transport.connection import GREETING, Connection, Stream
from eagerfleet_worker.numpy_engine.transport.frames import Buffer, Headers, frame

CONNECT_SECONDS = 20.0
LAST_STREAM = 2**31 - 1
# How often a call is sent again after the peer has refused it unread.
RESENDS = 3
_CODES = {str(code.value).encode(): code for code in Code}
# gRPC's own mappings, for calls that end without a gRPC status.
_HTTP_CODES = {
    b"400": Code.INTERNAL,
    b"401": Code.UNAUTHENTICATED,
    b"403": Code.PERMISSION_DENIED,
    b"404": Code.UNIMPLEMENTED,
    **dict.fromkeys((b"429", b"502", b"503", b"504"), Code.UNAVAILABLE),
}
_RESET_CODES = {
    frames.REFUSED_STREAM: Code.UNAVAILABLE,
    frames.CANCEL: Code.CANCELLED,
    frames.ENHANCE_YOUR_CALM: Code.RESOURCE_EXHAUSTED,
    frames.INADEQUATE_SECURITY: Code.PERMISSION_DENIED,
}


@lru_cache(maxsize=64)
def _request_block(path: str) -> bytes:
    return frames.header_block(
        (":method", "POST"),
        (":scheme", "http"),
        (":path", path),
        (":authority", "eagerfleet"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    )


class _Call(NamedTuple):
    """What stays the same when a call is sent again."""

    address: str
    method: Method[Any, Any]
    data: Sequence[Buffer]
    origin: str
    promise: Promise[Any]


class Client:
    """Makes gRPC calls for any number of threads, and dials an address when it is first needed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connections: dict[str, list[_Callee]] = {}
        threads.watch_loans()

    def call(
        self, address: str, method: Method[Sent, Received], request: Sent | tuple[Buffer, ...], origin: str = ""
    ) -> Promise[Received]:
        """Starts a call. Failing the promise cancels it. `origin` is appended to the message of any failure.

        The request is a message, or the pieces of one that is serialised already.
        """
        promise: Promise[Received] = Promise()
        pieces = request if isinstance(request, tuple) else (request.SerializeToString(),)
        self.send(_Call(address, method, frames.message(*pieces), origin, promise), RESENDS)
        return promise

    def send(self, call: _Call, resends: int) -> None:
        """Puts a call on a connection that has room for it.

        At a peer's limit of streams, this opens another connection. A queue could deadlock, since the open calls may
        be receives that wait for the queued one.
        """
        for connection in tuple(self._connections.get(call.address, ())):
            if connection.start(call, resends):
                return
        with self._lock:
            others = self._connections.setdefault(call.address, [])
            # Another thread may have dialled meanwhile.
            fresh = next((each for each in others if each.has_room), None)
            is_new = fresh is None and len(others) < limits.CONNECTIONS_TO_PEER
            if is_new:
                fresh = _Callee(self, call.address)
                if others:
                    fresh.stream_limit = max(others[-1].stream_limit, 1)
                others.append(fresh)
        if fresh is None:
            error = limits.exceeded(limits.CONNECTIONS_TO_PEER, f"connections to {call.address}, and all are full")
            call.promise.fail(StatusError(error.code, error.message + call.origin))
            return
        is_started = fresh.start(call, resends)
        if is_new:
            threads.submit(fresh.dial, fresh.fail)
        if not is_started:
            self.send(call, resends)

    def disconnect(self, address: str, reason: str) -> None:
        """Fails the calls to `address`. A peer that is frozen or cut off would never do so."""
        for connection in tuple(self._connections.get(address, ())):
            # In another thread, since the failed calls run their callbacks.
            threads.submit(partial(connection.close, reason), connection.fail)

    def discard(self, connection: _Callee) -> None:
        """Forgets a connection that has closed."""
        with self._lock:
            others = self._connections[connection.address]
            others.remove(connection)
            if not others:
                del self._connections[connection.address]


class _Callee(Connection):
    def __init__(self, client: Client, address: str) -> None:
        super().__init__(frames.PREFACE + GREETING)
        self.address = address
        self.client = client
        self._latest = -1
        self._is_going_away = False

    @property
    def has_room(self) -> bool:
        return not (self.is_closed or self._is_going_away) and len(self.streams) < self.stream_limit

    def dial(self) -> None:
        try:
            self.run(socket.create_connection(split_address(self.address), CONNECT_SECONDS))
        except (OSError, ValueError, OverflowError) as error:
            self.close(f"Cannot connect to {self.address}: {error}")

    def on_closed(self) -> None:
        self.client.discard(self)

    def on_goaway(self, last_stream: int, code: int) -> Work:
        with self._lock:
            self._is_going_away = True
            ignored = [stream for number, stream in self.streams.items() if number > last_stream]
            for stream in ignored:
                self.forget(stream.number)

        def wind_down() -> None:
            if code != frames.NO_ERROR or not self.streams:
                self.close(f"The peer ended the connection, with HTTP/2 code {code}")
            for stream in ignored:
                stream.on_reset(frames.REFUSED_STREAM)

        return wind_down

    def start(self, call: _Call, resends: int) -> bool:
        """False if the connection has no room for the call."""
        with self._lock:
            if not self.has_room:
                return False
            number = self._latest = self._latest + 2
            self._is_going_away = number == LAST_STREAM
            request = self.streams[number] = _Request(self, number, call, resends)
            opening = frame(frames.HEADERS, frames.END_HEADERS, number, _request_block(call.method.path))
            self.send(request, opening, call.data, frame(frames.DATA, frames.END_STREAM, number))
        self.flush()
        call.promise.add_done_callback(lambda _: self.finish(number))
        return True

    def finish(self, number: int) -> None:
        """Resets the stream if it is still open, and closes a connection that was only kept for its sake."""
        if number in self.streams:
            # Under one lock, so that the reset goes out before the stream that takes its place.
            with self._lock:
                if self.forget(number):
                    self.send_frame(frames.RST_STREAM, 0, number, frames.WORD.pack(frames.CANCEL))
            self.flush()
        if self._is_going_away and not self.streams:
            self.close("The connection takes no more calls")


class _Request(Stream):
    # Parsing a reply takes twice its size anyway.
    max_joined_bytes = limits.MESSAGE_BYTES

    def __init__(self, connection: _Callee, number: int, call: _Call, resends: int) -> None:
        super().__init__(connection, number)
        self._callee = connection
        self._call = call
        self._resends = resends
        self._reply: bytes | None = None

    def on_headers(self, headers: Headers, is_last: bool) -> Work | None:
        status = headers.get(b":status", b"200")
        if status != b"200" and not status.startswith(b"1") and b"grpc-status" not in headers:
            # A proxy has answered in the task's place, and its body is no gRPC message.
            why = f"{self._call.address} answered with HTTP status {status.decode(errors='replace')}"
            return partial(self.abort, StatusError(_HTTP_CODES.get(status, Code.UNKNOWN), why))
        if not is_last:
            return None
        # If the answer came before the whole request was sent, the stream stays open until `finish` resets it.
        if not self.outbox:
            self.connection.forget(self.number)
        return lambda: self._conclude(headers)

    def on_data(self, is_last: bool) -> Work | None:
        while self.inbox:
            self._reply = self.inbox.popleft()
        return self.on_headers({}, is_last)

    def on_reset(self, code: int) -> None:
        if code != frames.REFUSED_STREAM or not self._resends:
            self.abort(
                StatusError(_RESET_CODES.get(code, Code.INTERNAL), f"The call was reset, with HTTP/2 code {code}")
            )
        elif not self._call.promise.done():
            # The peer has promised that it did nothing with the call, so sending it again is safe.
            self._callee.finish(self.number)
            self._callee.client.send(self._call, self._resends - 1)

    def _conclude(self, trailers: Headers) -> None:
        code = _CODES.get(trailers.get(b"grpc-status", b""), Code.UNKNOWN)
        if code != Code.OK:
            self.abort(StatusError(code, unquote(trailers.get(b"grpc-message", b"No reason was given"))))
        elif self._reply is None:
            self.abort(StatusError(Code.INTERNAL, "The call ended without a reply"))
        else:
            try:
                reply = self._call.method.response.FromString(self._reply)
            except DecodeError as error:
                self.abort(StatusError(Code.INTERNAL, f"The reply cannot be read: {error}"))
            else:
                self._call.promise.succeed(reply)

    def abort(self, error: StatusError) -> None:
        self._call.promise.fail(StatusError(error.code, error.message + self._call.origin))
