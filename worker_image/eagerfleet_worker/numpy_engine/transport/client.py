"""The end that makes unary calls, with one connection to each address."""

from __future__ import annotations

import socket
import threading
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from google.protobuf.message import DecodeError

from eagerfleet_proto.rpc import Method, Received, Sent, split_address
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_worker.numpy_engine.concurrency import threads
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise
from eagerfleet_worker.numpy_engine.concurrency.threads import Work
from eagerfleet_worker.numpy_engine.transport import frames
from eagerfleet_worker.numpy_engine.transport.connection import GREETING, Connection, Stream
from eagerfleet_worker.numpy_engine.transport.frames import Headers, frame

CONNECT_SECONDS = 20.0
LAST_STREAM = 2**31 - 1
_CODES = {str(code.value).encode(): code for code in Code}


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


class Client:
    """Makes gRPC calls for any number of threads, and dials an address when it is first needed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connections: dict[str, _Callee] = {}
        threads.watch_loans()

    def call(self, address: str, method: Method[Sent, Received], request: Sent, origin: str = "") -> Promise[Received]:
        """Starts a call. Failing the promise cancels it. `origin` is appended to the message of any failure."""
        data = frames.message(request.SerializeToString())
        while True:
            with self._lock:
                connection = self._connections.get(address)
                if not connection or connection.is_closed or connection.is_going_away:
                    connection = self._connections[address] = _Callee(self, address)
                    is_new = True
                else:
                    is_new = False
            promise = connection.call(method, data, origin)
            if is_new:
                threads.submit(connection.dial, connection.fail)
            if promise:
                return promise

    def disconnect(self, address: str, reason: str) -> None:
        """Fails the calls to `address`. A peer that is frozen or cut off would never do so."""
        if connection := self._connections.get(address):
            # In another thread, since the failed calls run their callbacks.
            threads.submit(lambda: connection.close(reason), connection.fail)

    def discard(self, connection: _Callee) -> None:
        """Forgets a closed connection, so that the next call dials again."""
        with self._lock:
            if self._connections.get(connection.address) is connection:
                del self._connections[connection.address]


class _Callee(Connection):
    def __init__(self, client: Client, address: str) -> None:
        super().__init__(frames.PREFACE + GREETING)
        self.address = address
        self._client = client
        self._latest = -1

    def dial(self) -> None:
        try:
            self.run(socket.create_connection(split_address(self.address), CONNECT_SECONDS))
        except (OSError, ValueError, OverflowError) as error:
            self.close(f"Cannot connect to {self.address}: {error}")

    def on_closed(self) -> None:
        self._client.discard(self)

    def call(self, method: Method[Any, Received], data: Any, origin: str) -> Promise[Received] | None:
        """None if the connection takes no more calls."""
        with self._lock:
            if self.is_closed or self.is_going_away:
                return None
            number = self._latest = self._latest + 2
            self.is_going_away = number == LAST_STREAM
            call = self.streams[number] = _Request(self, number, method, origin)
            opening = frame(frames.HEADERS, frames.END_HEADERS, number, _request_block(method.path))
            self.send(call, opening, data, frame(frames.DATA, frames.END_STREAM, number))
        self.flush()
        call.promise.add_done_callback(lambda _: self._finish(number))
        return call.promise

    def _finish(self, number: int) -> None:
        if self.forget(number):
            self.send_frame(frames.RST_STREAM, 0, number, frames.WORD.pack(frames.CANCEL))
            self.flush()
        if self.is_going_away and not self.streams:
            self.close("The connection is used up")


class _Request(Stream):
    def __init__(self, connection: Connection, number: int, method: Method[Any, Any], origin: str) -> None:
        super().__init__(connection, number)
        self.promise: Promise[Any] = Promise()
        self._method = method
        self._origin = origin
        self._reply: bytes | None = None

    def on_headers(self, headers: Headers, is_last: bool) -> Work | None:
        if not is_last:
            return None
        self.connection.forget(self.number)
        return lambda: self._conclude(headers)

    def on_data(self, is_last: bool) -> Work | None:
        while self.inbox:
            self._reply = self.inbox.popleft()
        return self.on_headers({}, is_last)

    def _conclude(self, trailers: Headers) -> None:
        code = _CODES.get(trailers.get(b"grpc-status", b""), Code.UNKNOWN)
        if code != Code.OK:
            self.abort(StatusError(code, unquote(trailers.get(b"grpc-message", b"No reason was given"))))
        elif self._reply is None:
            self.abort(StatusError(Code.INTERNAL, "The call ended without a reply"))
        else:
            try:
                reply = self._method.response.FromString(self._reply)
            except DecodeError as error:
                self.abort(StatusError(Code.INTERNAL, f"The reply cannot be read: {error}"))
            else:
                self.promise.succeed(reply)

    def abort(self, error: StatusError) -> None:
        self.promise.fail(StatusError(error.code, error.message + self._origin))
