from contextlib import closing

import grpc
import numpy as np

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.tensorflow import eager_rpc
from tests.eager.wire import A, B, Session, device, function, metric, node, refused
from tests.support.engines import Engine
from tests.support.waiting import eventually

UNKNOWN_CONTEXT = ("ABORTED", "Unable to find a context_id")


def test_status_names_the_seat_and_a_context_follows_its_server_def(fleet, session):
    (status,) = session.call(B, eager_rpc.GET_STATUS).device_attributes
    assert (status.name, status.device_type, status.incarnation) == (device(B), "CPU", fleet[B].incarnation)
    other = {"cluster": {"job": [{"name": "ps", "tasks": {7: fleet[B].address}}]}, "job_name": "ps", "task_index": 7}
    assert session.create(B, server_def=other).device_attributes[0].name == device("ps/7")
    with refused("INVALID_ARGUMENT", "not in its cluster"):
        session.create(B, server_def=other | {"task_index": 8})


def test_a_spare_answers_for_its_status_once_it_is_promoted(fleet):
    with closing(Engine().wait_until_serving()) as spare, grpc.insecure_channel(spare.address) as channel:
        get_status = eager_rpc.GET_STATUS.on(channel)
        spare.seat(fleet.membership, None)
        eventually(lambda: spare.settled == fleet.membership.epoch)
        with refused("UNAVAILABLE", "spare"):
            get_status(pb.GetStatusRequest(), timeout=60)
        early = get_status.future(pb.GetStatusRequest(), timeout=60)
        spare.seat(fleet.membership, Task("worker", 5))
        assert early.result().device_attributes[0].name == device("worker/5")


def test_the_engine_exits_with_its_agent():
    with closing(Engine().wait_until_serving()) as engine:
        engine.hang_up()
        assert engine.process.wait(60) == 0


def test_views_rise_one_at_a_time_and_a_stale_request_changes_nothing(session):
    x = session.keep(A, "Neg", 2.0)
    session.update()
    assert session.keep_alive(A) == 1
    with refused("INVALID_ARGUMENT", "view 1"):
        session.call(A, eager_rpc.UPDATE_CONTEXT, context_id=session.id, context_view_id=3)
    with refused("INVALID_ARGUMENT", "view 1"):
        session.create(A, context_view_id=0)
    session.close_context(A, view_id=0)
    assert not session.call(A, eager_rpc.UPDATE_CONTEXT, context_id=session.id, context_view_id=2).device_attributes
    assert session.value(A, "Identity", x) == -2
    session.close_context(A, view_id=2)
    with refused(*UNKNOWN_CONTEXT):
        session.value(A, "Identity", x)


def test_an_idle_context_is_collected_unless_its_keep_alive_is_zero(fleet, session):
    kept = session.keep(A, "Neg", 1.0)
    with Session(fleet, tasks=[A], keep_alive_secs=1) as idle:
        eventually(lambda: metric(fleet[A], "contexts") == 1)
        with refused(*UNKNOWN_CONTEXT):
            idle.keep_alive(A)
    assert session.value(A, "Identity", kept) == -1


def test_clearing_closes_the_other_contexts_and_ends_their_waits(fleet, session):
    waiting = session.start(A, session.op("_Recv", **session.meeting(A, A)))
    with Session(fleet):
        assert session.keep_alive(A) == 0
    with Session(fleet, clear_existing_contexts=True), refused(*UNKNOWN_CONTEXT):
        waiting.result()
    assert metric(fleet[A], "handles") == 0


def test_variables_are_shared_by_name_unless_a_context_is_isolated(fleet, session):
    session.variable(B, "shared", 3.0)
    with Session(fleet, tasks=[B]) as single_host, Session(fleet, isolate=True) as isolated:
        assert single_host.read(B, single_host.variable(B, "shared")) == 3
        with refused("FAILED_PRECONDITION", "shared"):
            isolated.read(B, isolated.variable(B, "shared"))
        isolated.variable(B, "shared", 4.0)
        assert session.read(B, session.variable(B, "shared")) == 3


def test_a_replacement_loses_only_what_that_task_held(own_fleet):
    with Session(own_fleet) as first, Session(own_fleet) as second:
        lost, kept = first.variable(A, "lost", 1.0), first.variable(B, "kept", 2.0)
        first.register(B, function("f", {"x": "f8"}, [node("y", "Neg", "x", on=A, T=np.float64)], {"y:y:0": "f8"}))
        assert first.value(B, "f", 5.0) == -5
        own_fleet.restart(A)
        first.update()
        second.update()
        with refused("INVALID_ARGUMENT", "has been replaced"):
            first.read(A, lost)
        assert first.read(B, kept) == second.read(B, second.variable(B, "kept")) == 2
        assert first.value(B, "f", 6.0) == -6
        first.variable(A, "new", 7.0)
        assert second.read(A, second.variable(A, "new")) == 7
