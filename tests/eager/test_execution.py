from contextlib import closing

import numpy as np
import pytest

from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.tensorflow import eager_rpc, tensors
from tests.eager.wire import A, B, Session, device, metric, refused
from tests.support.engines import Engines
from tests.support.waiting import eventually


def start_receive(session, task, *, incarnation=None, step_id=None):
    key = eager_rpc.rendezvous_key(device(task), incarnation or session.fleet[task].incarnation, device(B), "t")
    request = pb.RecvTensorRequest(step_id=step_id or eager_rpc.signed(session.id), rendezvous_key=key)
    return session.stub(task, eager_rpc.RECV_TENSOR).future(request, timeout=60)


def test_a_stream_is_answered_in_order_with_the_shape_of_each_output(session):
    sent = pb.QueueItem(send_tensor={"op_id": 99, "tensors": [tensors.encode(np.ones((4, 3)))]})
    split = session.op("Split", np.int32(0), pb.RemoteTensorHandle(op_id=99), num_split=2)
    replies = session.stream(A, sent, split, session.op("Neg", 1.0), pb.QueueItem(sync_remote_executor_for_stream={}))
    shapes = [[tensors.decode_shape(shape) for shape in reply.queue_response[0].shape] for reply in replies]
    assert shapes == [[], [(2, 3), (2, 3)], [()], []]


def test_a_failure_ends_the_stream_but_not_the_context(session):
    before, after = session.op("Neg", 1.0), session.op("Neg", 2.0)
    replies = session.stream(A, before, session.op("AddV2", np.ones(2), np.ones(3)), after)
    next(replies)
    with refused("INVALID_ARGUMENT", "AddV2"):
        next(replies)
    assert session.value(A, "Identity", session.handle(A, before)) == -1
    with refused("INVALID_ARGUMENT", "Unable to find the relevant tensor remote_handle"):
        session.value(A, "Identity", session.handle(A, after))


@pytest.mark.parametrize(
    ("change", "code", "text"),
    [
        ({"name": "MapDataset"}, "UNIMPLEMENTED", "engine: tensorflow"),
        ({"name": "f", "is_function": True}, "NOT_FOUND", "nor a name of a function registered"),
        ({"name": "é%" * 9000}, "UNIMPLEMENTED", "é%é%"),
        ({"device": "/job:worker/task:1"}, "INVALID_ARGUMENT", "not on this task"),
        ({"device": "/job:ps"}, "INVALID_ARGUMENT", "unknown device"),
        ({"device": "/gpu:0"}, "INVALID_ARGUMENT", "unknown device"),
        ({"device": "worker 0"}, "INVALID_ARGUMENT", "not a device name"),
        ({"attrs": {"T": {"type": 3}}}, "INVALID_ARGUMENT", "Neg"),
        ({"attrs": {"T": {}}}, "INVALID_ARGUMENT", "Neg"),
        ({"op_inputs": [{"tensor": {"dtype": 1, "tensor_content": b"123"}}]}, "INVALID_ARGUMENT", "Neg"),
        ({"name": "_Send"}, "INVALID_ARGUMENT", "_Send"),
    ],
)
def test_a_bad_op_is_refused_with_its_cause(session, change, code, text):
    item = session.op("Neg", 1.0)
    item.operation.MergeFrom(pb.Operation(**change))
    with refused(code, text):
        session.enqueue(A, item)
    assert session.value(A, "Neg", 1.0) == -1


@pytest.mark.parametrize("name", ["", "/cpu:0", "/job:worker", "/job:worker/task:0", device(A)])
def test_partial_device_names_mean_this_task(session, name):
    item = session.op("Neg", 1.0)
    item.operation.device = name
    session.enqueue(A, item)
    assert session.value(A, "Identity", session.handle(A, item)) == -1


def test_dropping_a_handle_frees_its_tensor(fleet, session):
    drop = pb.QueueItem(handle_to_decref=session.keep(A, "Neg", 1.0))
    assert metric(fleet[A], "handles") == 1
    session.enqueue(A, drop)
    assert metric(fleet[A], "handles") == 0
    with refused("INVALID_ARGUMENT", "remote_handle"):
        session.enqueue(A, drop)


@pytest.mark.parametrize("target", [A, B])
@pytest.mark.parametrize("is_sent_first", [True, False])
@pytest.mark.parametrize("size", [3, 6 << 20])
def test_send_and_receive_meet_in_either_order(fleet, session, target, is_sent_first, size):
    meeting = session.meeting(A, target)
    send = session.op("_Send", session.keep(A, "Range", 0.0, float(size), 1.0), **meeting)
    receive = session.op("_Recv", **meeting)
    if is_sent_first:
        session.enqueue(A, send)
    received = session.start(target, receive)
    if not is_sent_first:
        eventually(lambda: metric(fleet[target], "handles") == 1 + (target == A))
        session.enqueue(A, send)
    assert tensors.decode_shape(received.result().queue_response[0].shape[0]) == (size,)
    assert session.value(target, "Sum", session.handle(target, receive), np.int32(0)) == size * (size - 1) / 2


def test_a_receive_does_not_hold_up_its_stream(session):
    receive = session.op("_Recv", **session.meeting(A, A))
    send = session.op("_Send", 4.0, **session.meeting(A, A))
    *_, last = session.stream(A, receive, send, session.op("Sqrt", session.handle(A, receive), inline=True))
    assert tensors.decode(last.queue_response[0].tensor[0]) == 2
    session.call(A, eager_rpc.WAIT_QUEUE_DONE, context_id=session.id)


def test_an_input_on_another_task_is_fetched_from_there(session):
    assert session.value(A, "AddV2", session.keep(B, "Neg", 1.0), 5.0) == 4


def test_a_receive_from_another_incarnation_fails(fleet, session):
    with refused("ABORTED", "different device incarnation"):
        start_receive(session, A, incarnation=fleet[A].incarnation ^ 1).result()
    with refused("ABORTED", "GRPC error information from remote target /job:worker/replica:0/task:0"):
        session.enqueue(B, session.op("_Recv", **session.meeting(A, B) | {"send_device_incarnation": 1}))


def test_receivers_that_wait_block_nothing_and_leave_nothing(fleet, session):
    waiting = [start_receive(session, A, step_id=step_id) for step_id in range(1, 501)]
    eventually(lambda: metric(fleet[A], "steps") == 501)
    assert session.value(A, "Neg", 1.0) == -1
    for call in waiting:
        call.cancel()
    eventually(lambda: metric(fleet[A], "steps") == 1)


def test_a_wait_for_a_frozen_task_ends_when_the_cluster_replaces_it(own_fleet):
    with Session(own_fleet) as session:
        own_fleet[A].freeze()
        waiting = session.start(B, session.op("_Recv", **session.meeting(A, B)))
        eventually(lambda: metric(own_fleet[B], "handles"))
        own_fleet.replace(A)
        with refused("UNAVAILABLE", "remote target /job:worker/replica:0/task:0"):
            waiting.result()


def test_a_wait_for_a_frozen_task_ends_when_the_context_replaces_it(own_fleet):
    with Session(own_fleet) as session, Engines(worker=1) as elsewhere, closing(own_fleet[A]):
        own_fleet[A].freeze()
        waiting = session.start(B, session.op("_Recv", **session.meeting(A, B)))
        eventually(lambda: metric(own_fleet[B], "handles"))
        own_fleet.holders |= elsewhere.holders
        session.update()
        with refused("UNAVAILABLE", "replaced or removed"):
            waiting.result()


def test_a_dead_peer_is_unavailable(own_fleet):
    with Session(own_fleet) as session:
        handle = session.keep(A, "Neg", 1.0)
        own_fleet[A].kill()
        with refused("UNAVAILABLE", "remote target /job:worker/replica:0/task:0"):
            session.value(B, "Neg", handle)


def test_metrics_count_ops_outcomes_and_times(own_fleet):
    with Session(own_fleet) as session:
        session.enqueue(A, session.op("Neg", 1.0), session.op("Neg", 2.0))
        with refused("UNIMPLEMENTED"):
            session.value(A, "NoSuchOp")
        engine = own_fleet[A]
        eventually(lambda: metric(engine, "request_seconds_bucket", method="Enqueue", le="+Inf") == 2)
        assert [metric(engine, "requests_total", method="Enqueue", code=c) for c in ("OK", "UNIMPLEMENTED")] == [1, 1]
        assert [metric(engine, name) for name in ("ops_total", "handles", "contexts")] == [3, 2, 1]


def test_infinities_are_results_and_leave_nothing_in_the_log(capfd):
    with Engines(worker=1) as fleet, Session(fleet) as session:
        assert session.value(A, "RealDiv", 1.0, 0.0) == np.inf
    assert not capfd.readouterr().err
