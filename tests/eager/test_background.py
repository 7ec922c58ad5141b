"""An unexpected error in the engine's background work is logged, and restarts the work or fails its owner."""

import socket
import subprocess
import sys
import threading

import pytest

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.tensorflow import eager_rpc
from eagerfleet_worker.numpy_engine.concurrency import threads
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.transport import connection, server
from eagerfleet_worker.numpy_engine.transport.client import Client
from tests.eager.transports import serving
from tests.eager.wire import TIMEOUT
from tests.support.waiting import eventually


def broken(*_):
    raise MemoryError("planted")


def test_a_loop_starts_again(caplog):
    failures, is_running = [MemoryError("planted")], threading.Event()

    def loop():
        if failures:
            raise failures.pop()
        is_running.set()
        threading.Event().wait()

    threads.keep_running("the loop", loop)
    assert is_running.wait(TIMEOUT)
    assert "the loop failed" in caplog.text


def test_work_that_finds_no_thread_fails_its_owner(monkeypatch, caplog):
    monkeypatch.setattr(threads, "_idle", [])
    monkeypatch.setattr(threads, "spawn", lambda *_, **__: broken())
    failures = []
    threads.submit(lambda: None, failures.append)
    assert [type(each) for each in failures] == [MemoryError]
    assert "cannot start a thread" in caplog.text


def test_a_failing_callback_keeps_no_other_from_its_turn(caplog):
    promise, scope, called = Promise(), Scope(), []
    for callback in (broken, called.append):
        promise.add_done_callback(callback)
        scope.on_cancel(callback)
    promise.succeed(1)
    scope.cancel(StatusError(Code.CANCELLED, "enough"))
    assert called == [promise, scope.error]
    assert [record.exc_info[0] for record in caplog.records] == [MemoryError] * 2


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (socket, "create_connection"),
        (server._Caller, "_greet"),
        (connection.Stream, "assemble"),
        (server._Call, "_take_up"),
        (server._Call, "_send"),
        (connection.Connection, "_write"),
    ],
    ids=["dialling", "greeting", "reading", "borrowed reader", "callback of the reply", "writing"],
)
def test_a_failure_in_the_transport_fails_the_call_and_the_next_one_works(owner, name, monkeypatch, caplog):
    def answer_later(request, _):
        reply = Promise()
        threading.Timer(0.01, reply.succeed, [pb.KeepAliveResponse(context_view_id=1)]).start()
        return reply

    def call():
        # Too large for the socket's buffer, so that a thread has to write the rest.
        request = pb.KeepAliveRequest.FromString(b"\x7a\x80\x80\x80\x08" + bytes(1 << 24))
        return Scope().wait(client.call(address, eager_rpc.KEEP_ALIVE, request), TIMEOUT)

    client, address = Client(), serving(eager_rpc.KEEP_ALIVE, answer_later)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, broken)
        with pytest.raises(StatusError) as caught:
            call()
        assert caught.value.code == Code.UNAVAILABLE
        eventually(lambda: "MemoryError: planted" in caplog.text)
    assert call().context_view_id == 1
    client.disconnect(address, "the test is over")


def test_the_engine_starts_without_asyncio_and_grpcio():
    """Importing them would take a good part of a task's start."""
    program = """
import sys
from eagerfleet_worker.numpy_engine import agent_link, collective_ops, copies, variable_creation
from eagerfleet_worker.numpy_engine.eager import engine
print(*{"asyncio", "grpc"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=TIMEOUT).split() == []
