"""Each limit of a `numpy` task at its real size, tried on one that has little memory and CPU time to spare."""

import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_runtime.processes import raise_file_limit
from eagerfleet_worker.numpy_engine import limits
from eagerfleet_worker.numpy_engine.transport import frames
from eagerfleet_worker.numpy_engine.transport.frames import DATA, END_HEADERS, HEADERS, frame
from tests.eager.wire import STREAM, A, Session, metric, outcome, raw_connection, refused
from tests.support.engines import Engines
from tests.support.waiting import eventually

SPARE_BYTES, CPU_SECONDS = 512 << 20, 60


@pytest.fixture
def fleet():
    with Engines(worker=1, env={"MALLOC_ARENA_MAX": "1", "OPENBLAS_NUM_THREADS": "1"}) as engines:
        process = psutil.Process(engines[A].process.pid)
        process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + SPARE_BYTES,) * 2)
        process.rlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
        yield engines


@pytest.fixture
def session(fleet):
    with Session(fleet) as context:
        yield context
        assert context.value(A, "Neg", 1.0) == -1, "the context lives on"


def test_contexts(fleet):
    with Session(fleet) as session, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: session.create(A, context_id=number), range(1, limits.CONTEXTS)))
        with refused("RESOURCE_EXHAUSTED", "4,096 contexts"):
            session.create(A, context_id=limits.CONTEXTS)
        assert session.value(A, "Neg", 1.0) == -1
        session.close_context(A)
        session.create(A, context_id=limits.CONTEXTS)


def test_open_calls_on_a_connection(fleet, session):
    numbers = range(1, 2 * limits.CALLS_PER_CONNECTION + 2, 2)
    with raw_connection(fleet[A]) as peer:
        peer.sendall(b"".join(frame(HEADERS, END_HEADERS, number, STREAM) for number in numbers))
        assert outcome(peer) == (b"", Code.RESOURCE_EXHAUSTED)


def test_requests_behind_a_receive_are_refused_while_it_still_waits(session):
    receive = session.op("_Recv", **session.meeting(A, A))
    behind = [pb.QueueItem(sync_remote_executor_for_stream={})] * limits.AWAITED_REPLIES
    with refused("RESOURCE_EXHAUSTED", "4,096 requests behind"):
        list(session.stream(A, receive, *behind))


def test_bytes_in_a_message_cost_nothing_until_they_arrive(fleet, session):
    sizes = {1: limits.MESSAGE_BYTES, 3: limits.MESSAGE_BYTES + 1}
    with raw_connection(fleet[A]) as peer:
        for number, size in sizes.items():
            peer.sendall(frame(HEADERS, END_HEADERS, number, STREAM))
            peer.sendall(frame(DATA, 0, number, frames.MESSAGE_HEAD.pack(0, size)))
        assert outcome(peer) == (b"", Code.RESOURCE_EXHAUSTED)


def test_bytes_in_a_tensor(session):
    shape = np.array([8 * SPARE_BYTES])
    with refused("RESOURCE_EXHAUSTED", "Fill"):
        session.keep(A, "Fill", shape, 1.0)
    declared = session.op("Neg", 1.0)
    tensor = declared.operation.op_inputs[0].tensor
    tensor.Clear()
    tensor.dtype = tensors.encode_dtype(np.dtype(float))
    tensor.double_val.append(1)
    tensors.encode_shape(shape.tolist(), tensor.tensor_shape)
    with refused("RESOURCE_EXHAUSTED", "Neg"):
        session.enqueue(A, declared)


@pytest.mark.slow
def test_connections():
    """Each has a thread, whose stack would count against a cap though it is hardly touched."""
    raise_file_limit()
    with Engines(worker=1) as fleet, Session(fleet) as session, ExitStack() as stack:
        engine = psutil.Process(fleet[A].process.pid)
        before = engine.memory_info().rss
        for _ in range(limits.CONNECTIONS - int(metric(fleet[A], "connections"))):
            assert stack.enter_context(raw_connection(fleet[A])).recv(1)
        with socket.create_connection(("127.0.0.1", fleet[A].port), timeout=60) as one_more:
            assert one_more.recv(1) == b""
        assert session.value(A, "Neg", 1.0) == -1
        assert engine.memory_info().rss - before < 2 * SPARE_BYTES
        stack.close()
        eventually(lambda: metric(fleet[A], "connections") == 1)
