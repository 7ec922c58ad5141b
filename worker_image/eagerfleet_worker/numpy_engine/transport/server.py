"""The end that answers calls."""

from __future__ import annotations

import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from google.protobuf.message import Message

from eagerfleet_proto.rpc import Method
from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.numpy_engine import limits
from eagerfleet_worker.numpy_engine.concurrency import threads
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise, as_status
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.concurrency.threads import Work
from eagerfleet_worker.numpy_engine.transport import frames
from eagerfleet_worker.numpy_engine.transport.connection import GREETING, Connection, Stream
from eagerfleet_worker.numpy_engine.transport.frames import END_HEADERS, END_STREAM, HEADERS, Buffer, Headers, frame

# A message, or the pieces of one that is serialised already.
Reply = Message | tuple[Buffer, ...]
# Called for each request of a call, in order. A promise frees the thread, and lets later requests go ahead.
Handler = Callable[[Any, Scope], Reply | Promise[Any]]
# Told the name of the method, the outcome and the seconds taken, for each request.
Observer = Callable[[str, Code, float], None]
# Whether to serve a connection, or None to be asked again in a moment.
Judge = Callable[[socket.socket], bool | None]

PREFACE_SECONDS = 20.0
UNDECIDED_SECONDS = 3.0
REJUDGE_SECONDS = 0.005
MAX_UNDECIDED = 64
_OPENING = frames.header_block((":status", "200"), ("content-type", "application/grpc"))
_OK = frames.header_block(("grpc-status", "0"))

log = logging.getLogger(__name__)


class Route(NamedTuple):
    """One method: its short name for metrics, how to parse its requests, and what answers them."""

    name: str
    request: type[Message]
    is_streaming: bool
    handler: Handler


class Server:
    """A gRPC server for unary and bidirectional methods, with one reading thread for each connection."""

    def __init__(self, observe: Observer) -> None:
        self.routes: dict[bytes, Route] = {}
        self.connections: set[Connection] = set()
        self.observe = observe

    def add(self, method: Method[Any, Any], handler: Handler) -> None:
        """Has `handler` answer a method."""
        name = method.path.rpartition("/")[2]
        self.routes[method.path.encode()] = Route(name, method.request, method.shape == "stream_stream", handler)

    def listen(self, host: str, port: int, judge: Judge) -> None:
        """Binds the port, and serves the connections that `judge` admits, until the process ends."""
        is_ipv6 = ":" in host
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET, backlog=4096, dualstack_ipv6=is_ipv6
        )
        threads.watch_loans()
        threads.keep_running("accepting connections", lambda: self._accept(listener, judge))

    def _accept(self, listener: socket.socket, judge: Judge) -> NoReturn:
        undecided: list[tuple[socket.socket, Deadline]] = []
        while True:
            listener.settimeout(REJUDGE_SECONDS if undecided else None)
            try:
                undecided.append((listener.accept()[0], Deadline(UNDECIDED_SECONDS)))
            except TimeoutError:
                pass
            except OSError as error:
                log.warning("cannot take a connection: %s", error)
                time.sleep(0.1)
            waiting, undecided = undecided, []
            for accepted, deadline in waiting:
                if verdict := judge(accepted):
                    _Caller(self).start(accepted)
                elif verdict is None and not deadline.has_passed and len(undecided) < MAX_UNDECIDED:
                    undecided.append((accepted, deadline))
                else:
                    accepted.close()


class _Caller(Connection):
    def __init__(self, server: Server) -> None:
        super().__init__(GREETING)
        self.server = server
        self._latest = 0

    def start(self, accepted: socket.socket) -> None:
        if len(self.server.connections) >= limits.CONNECTIONS:
            accepted.close()
            return
        self.server.connections.add(self)
        # So that a failure before the preface also hangs up.
        self._socket = accepted
        threads.submit(lambda: self._greet(accepted), self.fail)

    def _greet(self, accepted: socket.socket) -> None:
        preface = b""
        try:
            accepted.settimeout(PREFACE_SECONDS)
            while frames.PREFACE.startswith(preface) and (more := accepted.recv(len(frames.PREFACE) - len(preface))):
                if (preface := preface + more) == frames.PREFACE:
                    self.run(accepted)
                    return
        except OSError:
            pass
        accepted.close()
        self.close("The caller does not speak HTTP/2")

    def accept_stream(self, number: int) -> Stream | None:
        if number <= self._latest:
            return None
        self._latest = number
        with self._lock:
            call = self.streams[number] = _Call(self, number)
        return call

    def on_ending_sent(self, stream: Stream) -> None:
        self.forget(stream.number)

    def on_closed(self) -> None:
        self.server.connections.discard(self)


class _Call(Stream):
    def __init__(self, connection: _Caller, number: int) -> None:
        super().__init__(connection, number)
        self._server = connection.server
        self._route: Route | None = None
        self._scope = Scope()
        self._lock = threading.RLock()
        # Unsent replies, each with the time at which work on its request began.
        self._replies: deque[tuple[Reply | Promise[Any] | StatusError, float]] = deque()
        self._is_opened = self._is_working = self._is_ended = self._has_all_requests = self._has_failed = False

    def on_headers(self, headers: Headers, is_last: bool) -> Work | None:
        if not self._route:
            path = headers.get(b":path", b"")
            self._route = self._server.routes.get(path)
            if not self._route:
                name = path.decode(errors="replace")
                self.abort(StatusError(Code.UNIMPLEMENTED, f"The method {name} needs `engine: tensorflow`"))
            elif len(self.connection.streams) > limits.CALLS_PER_CONNECTION:
                self.abort(limits.exceeded(limits.CALLS_PER_CONNECTION, "open calls on a connection"))
        return self.on_data(is_last) if is_last else None

    def on_data(self, is_last: bool) -> Work | None:
        self._has_all_requests |= is_last
        if self._route and not self._route.is_streaming and (not is_last or self._is_working):
            if len(self.inbox) > 1:
                return lambda: self.abort(invalid("The method takes one request"))
            return None
        return self._work if self.inbox or is_last else None

    def on_sent(self) -> None:
        if self.inbox:
            threads.submit(self._work, self.connection.fail)

    def abort(self, error: StatusError) -> None:
        with self._lock:
            self._end((), error)
        self.connection.flush()
        self._scope.cancel(error)

    def _work(self) -> None:
        """Takes up the requests at hand, unless another thread is at it or the caller is behind with its reading."""
        with self._lock:
            if self._is_working or not self._route:
                return
            self._is_working = True
        while True:
            with self._lock:
                if not self.inbox or self.outbox or self._is_ended or self._has_failed:
                    self._is_working = False
                    break
                data = self.inbox.popleft()
            self.connection.acknowledge(self)
            self._take_up(self._route, data)
        if self._has_all_requests and not self._is_ended:
            self._answer()

    def _take_up(self, route: Route, data: bytes) -> None:
        if len(self._replies) >= limits.AWAITED_REPLIES:
            # The error overtakes the waiting replies, which may never be ready.
            self.abort(limits.exceeded(limits.AWAITED_REPLIES, "requests behind a `_Recv` that waits"))
            return
        started = time.perf_counter()
        reply: Reply | Promise[Any] | StatusError
        try:
            reply = route.handler(route.request.FromString(data), self._scope)
        except Exception as error:
            reply = as_status(error)
            self._has_failed = True
        self._replies.append((reply, started))
        if isinstance(reply, Promise):
            reply.add_done_callback(self._on_reply)
        else:
            self._answer()

    def _on_reply(self, _: Promise[Any]) -> None:
        try:
            self._answer()
        except Exception as error:
            self.connection.fail(error)
            raise

    def _answer(self) -> None:
        """Sends the replies that are ready, in the order of their requests."""
        assert self._route
        error = None
        answered = []
        with self._lock:
            while self._replies and not error:
                reply, started = self._replies[0]
                if isinstance(reply, Promise):
                    if not reply.done():
                        break
                    reply = reply.failure() or reply.result()
                self._replies.popleft()
                error = self._send(reply)
                answered.append((error.code if error else Code.OK, started))
            if self._has_all_requests and not (self._replies or self.inbox or self._is_working):
                self._end((), None if self._route.is_streaming else invalid("The call has no request"))
        self.connection.flush()
        for code, started in answered:
            self._server.observe(self._route.name, code, time.perf_counter() - started)
        if error:
            self._scope.cancel(error)

    def _send(self, reply: Reply | StatusError) -> StatusError | None:
        assert self._route
        if not isinstance(reply, StatusError):
            try:
                data = frames.message(*reply) if isinstance(reply, tuple) else frames.message(reply.SerializeToString())
            except Exception as error:
                reply = as_status(error)
            else:
                if not self._route.is_streaming:
                    self._end(data, None)
                elif not self._is_ended:
                    self.connection.send(self, self._opening(), data, b"")
                return None
        self._end((), reply)
        return reply

    def _opening(self) -> bytes:
        was_opened, self._is_opened = self._is_opened, True
        return b"" if was_opened else frame(HEADERS, END_HEADERS, self.number, _OPENING)

    def _end(self, data: Any, error: StatusError | None) -> None:
        if self._is_ended:
            return
        self._is_ended = True
        self.inbox.clear()
        ending = frame(HEADERS, END_HEADERS | END_STREAM, self.number, frames.status_block(error) if error else _OK)
        if not self._has_all_requests:
            ending += frame(frames.RST_STREAM, 0, self.number, frames.WORD.pack(frames.NO_ERROR))
        self.connection.send(self, self._opening(), data, ending)
