"""Our HTTP/2 against an independent, strict one, which also behaves as proxies do and gRPC's own peers do not."""

import random
import socket
import struct
from contextlib import ExitStack

import pytest
from h2 import events
from h2.errors import ErrorCodes

from eagerfleet_proto.rpc import Method
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs.tf_tensor_pb2 import TensorProto
from eagerfleet_worker.numpy_engine import limits
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.transport import frames
from eagerfleet_worker.numpy_engine.transport.client import RESENDS, Client
from tests.eager.h2_peers import Peer, framed
from tests.eager.transports import serving
from tests.eager.wire import TIMEOUT
from tests.support.waiting import eventually

ECHO = Method("/test/Echo", TensorProto, TensorProto)
ECHOES = Method("/test/Echoes", TensorProto, TensorProto, "stream_stream")
SMALL, LARGE = (TensorProto(tensor_content=random.Random(0).randbytes(size)) for size in (10, 300_000))
SETTINGS = pytest.mark.parametrize(
    "settings",
    [
        {},
        {"HEADER_TABLE_SIZE": 0},
        {"HEADER_TABLE_SIZE": 100},
        {"INITIAL_WINDOW_SIZE": 1000},
        {"MAX_FRAME_SIZE": 70_000},
    ],
    ids=str,
)


@SETTINGS
def test_our_server_keeps_to_the_clients_settings(settings):
    with Peer.dial(serving(ECHO, lambda request, _: request), **settings) as peer:
        requests = {peer.ask(ECHO.path, request): request for request in (LARGE, SMALL, LARGE, TensorProto())}
        peer.h2.ping(b"12345678")
        peer.until(lambda: len(peer.ended) == len(requests) and peer.seen(events.PingAckReceived))
        for stream, request in requests.items():
            assert peer.headers[stream] == {":status": "200", "content-type": "application/grpc", "grpc-status": "0"}
            assert peer.data[stream] == framed(request)


def test_our_server_streams_replies_and_ends_with_the_handlers_error():
    def answer(request, _):
        if not request.tensor_content:
            raise StatusError(Code.NOT_FOUND, "100% naïve\n")
        return request

    with Peer.dial(serving(ECHOES, answer)) as peer:
        stream = peer.ask(ECHOES.path, SMALL, LARGE, TensorProto(), end=False)
        peer.until(lambda: peer.seen(events.StreamReset))
        assert peer.data[stream] == framed(SMALL) + framed(LARGE)
        assert (peer.headers[stream]["grpc-status"], peer.headers[stream]["grpc-message"]) == (
            "5",
            "100%25 na%C3%AFve%0A",
        )


def test_a_reset_cancels_our_servers_work():
    scopes = []
    with Peer.dial(serving(ECHO, lambda _, scope: scopes.append(scope) or Promise())) as peer:
        stream = peer.ask(ECHO.path, SMALL)
        peer.h2.reset_stream(stream, ErrorCodes.CANCEL)
        peer.flush()
        assert eventually(lambda: scopes and scopes[0].error).code == Code.CANCELLED


class Far:
    """A port that our client calls, and where the test accepts each connection as `h2`."""

    def __init__(self, stack):
        self._stack = stack
        self._listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._listener.settimeout(TIMEOUT)
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.client = Client()

    def call(self, request=SMALL):
        return self.client.call(self.address, ECHO, request)

    def accept(self, **settings):
        return self._stack.enter_context(Peer(self._listener.accept()[0], is_client=False, **settings))

    def called(self, **settings):
        """A call, and the peer that has read it as stream 1."""
        call, peer = self.call(), self.accept(**settings)
        peer.until(lambda: peer.ended)
        return call, peer


@pytest.fixture
def far():
    with ExitStack() as stack:
        yield Far(stack)


def result(call):
    return Scope().wait(call, TIMEOUT)


def code_of(call):
    return eventually(call.failure).code


def go_away(peer, last_stream, code=0):
    """Behind the back of `h2`, which would not finish its open streams afterwards."""
    peer.socket.sendall(frames.frame(frames.GOAWAY, 0, 0, struct.pack(">II", last_stream, code)))


@SETTINGS
def test_our_client_keeps_to_the_servers_settings(far, settings):
    first, peer = far.called(**settings)
    calls = [first, far.call(LARGE), far.call(LARGE)]
    for stream in (5, 1, 3):
        peer.echo(stream)
    assert [result(call) for call in calls] == [SMALL, LARGE, LARGE]
    assert peer.headers[3][":path"] == ECHO.path


def test_calls_beyond_the_stream_limit_do_not_wait_for_the_others(far, monkeypatch):
    monkeypatch.setattr(limits, "CONNECTIONS_TO_PEER", 2)
    first, peer = far.called(MAX_CONCURRENT_STREAMS=1)
    second, other = far.called(MAX_CONCURRENT_STREAMS=1)
    assert code_of(far.call()) == Code.RESOURCE_EXHAUSTED
    other.echo(1)
    assert result(second) == SMALL
    first.fail(StatusError(Code.CANCELLED, "no longer needed"))
    third = far.call()
    peer.echo(3)
    assert result(third) == SMALL


def test_an_early_answer_frees_its_stream(far):
    call, peer = far.call(LARGE), far.accept()
    peer.h2.acknowledge_received_data = lambda *_: None
    peer.until(lambda: peer.headers)
    peer.h2.send_headers(1, [(":status", "200"), ("grpc-status", "7")], end_stream=True)
    peer.until(lambda: not peer.h2.open_inbound_streams)
    assert code_of(call) == Code.PERMISSION_DENIED


@pytest.mark.parametrize("refusals", [RESENDS, RESENDS + 1])
def test_a_refused_call_is_sent_again_a_few_times(far, refusals):
    call, peer = far.called()
    for count in range(refusals):
        peer.until(lambda count=count: len(peer.ended) > count)
        peer.h2.reset_stream(peer.ended[-1], ErrorCodes.REFUSED_STREAM)
    peer.flush()
    if refusals > RESENDS:
        assert code_of(call) == Code.UNAVAILABLE
    else:
        peer.echo(2 * refusals + 1)
        assert result(call) == SMALL


@pytest.mark.parametrize(
    ("reset", "code"),
    [("CANCEL", "CANCELLED"), ("ENHANCE_YOUR_CALM", "RESOURCE_EXHAUSTED"), ("PROTOCOL_ERROR", "INTERNAL")],
)
def test_any_other_reset_fails_the_call(far, reset, code):
    call, peer = far.called()
    peer.h2.reset_stream(1, ErrorCodes[reset])
    peer.flush()
    assert code_of(call) == Code[code]


@pytest.mark.parametrize("body", [b"", b"no healthy upstream"])
@pytest.mark.parametrize(("status", "code"), [("503", "UNAVAILABLE"), ("403", "PERMISSION_DENIED"), ("500", "UNKNOWN")])
def test_a_proxys_http_status_becomes_a_code(far, status, code, body):
    call, peer = far.called()
    peer.h2.send_headers(1, [(":status", status)], end_stream=not body)
    if body:
        peer.h2.send_data(1, body, end_stream=True)
    peer.flush()
    assert code_of(call) == Code[code]
    assert f"HTTP status {status}" in call.failure().message


def test_after_goaway_ignored_calls_move_and_the_others_finish(far):
    taken, peer = far.called()
    ignored = far.call()
    peer.until(lambda: 3 in peer.ended)
    go_away(peer, 1)
    far.accept().echo(1)
    assert result(ignored) == SMALL
    peer.echo(1)
    assert result(taken) == SMALL
    peer.until(lambda: peer.is_closed)


def test_goaway_with_an_error_fails_the_calls_at_once(far):
    call, peer = far.called()
    go_away(peer, 1, ErrorCodes.INTERNAL_ERROR)
    assert code_of(call) == Code.UNAVAILABLE


def test_a_task_that_leaves_fails_the_calls_on_a_connection_that_is_going_away(far):
    old, peer = far.called()
    go_away(peer, 1)
    peer.h2.ping(b"12345678")
    peer.until(lambda: peer.seen(events.PingAckReceived))
    new, _ = far.called()
    far.client.disconnect(far.address, "it has left")
    assert [code_of(old), code_of(new)] == [Code.UNAVAILABLE] * 2
