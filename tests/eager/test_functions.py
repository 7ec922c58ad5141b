from contextlib import suppress

import grpc
import numpy as np
import pytest

from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.tensorflow import eager_rpc, tensors
from eagerfleet_proto.tensorflow.attrs import Function
from eagerfleet_worker.numpy_engine.eager.functions.frames import frame_id
from tests.eager.wire import A, B, Session, const, device, function, metric, node, refused
from tests.support.waiting import eventually

F8 = np.dtype("f8")
X = {"x": F8}


def unary(name, *nodes, result="y:output:0"):
    return function(name, X, nodes, {result: F8})


def halving(on=""):
    """Functions for a loop that halves its argument until it is at most 1, and so never ends for infinity."""
    above = [const("one", 1.0), node("y", "Greater", "x", "one:output:0", T=F8)]
    half = [const("two", 2.0, on=on), node("y", "RealDiv", "x", "two:output:0", on=on, T=F8)]
    loop = node("y", "While", "x", T=[F8], cond=Function("above"), body=Function("half"))
    return function("above", X, above, {"y:z:0": bool}), unary("half", *half, result="y:z:0"), unary("halve", loop)


def is_tidy(fleet):
    return all(metric(fleet[task], "steps") == 1 for task in (A, B))


def test_frames_are_named_as_tensorflow_names_them():
    assert frame_id(0, 0, "while") == 6315961604705615773


def test_a_loop_runs_its_body_on_another_task_and_leaves_nothing_behind(fleet, session):
    session.register(A, *halving(on=B))
    calls = metric(fleet[B], "function_calls_total")
    assert session.value(A, "halve", 24.0) == 0.75
    assert metric(fleet[B], "function_calls_total") == calls + 5
    assert metric(fleet[B], "functions") == 1
    session.enqueue(A, pb.QueueItem(remove_function={"function_name": "half"}))
    eventually(lambda: is_tidy(fleet) and metric(fleet[B], "functions") == 0)
    with refused("NOT_FOUND", "'half'"):
        session.value(A, "halve", 24.0)


def test_a_result_stays_on_the_task_that_made_it(fleet, session):
    session.register(A, *halving(on=B))
    call = session.op("half", np.ones(3), is_function=True)
    (reply,) = session.enqueue(A, call)
    assert (reply.device, tensors.decode_shape(reply.shape[0])) == ([device(B)], (3,))
    assert metric(fleet[A], "handles") == 0
    assert session.value(A, "half", session.handle(B, call)) == [0.25] * 3


def test_a_failure_in_one_part_cancels_the_others(fleet, session):
    endless = node("loop", "PartitionedCall", "x", f=Function("halve"), Tin=[F8], Tout=[F8])
    failing = node("bad", "MatMul", "x", "x", on=B, T=F8)
    total = node("y", "AddV2", "loop:output:0", "bad:product:0", T=F8)
    session.register(A, *halving(), unary("f", endless, failing, total, result="y:z:0"))
    with refused("INVALID_ARGUMENT", "{{node bad}}"):
        session.value(A, "f", np.inf)
    eventually(lambda: is_tidy(fleet))


@pytest.mark.parametrize("ending", ["cancel", "close"])
def test_an_endless_function_blocks_nothing_and_can_be_ended(fleet, session, ending):
    session.register(A, *halving())
    ops, answered = metric(fleet[A], "ops_total"), metric(fleet[A], "requests_total", method="Enqueue")
    call = session.start(A, session.op("halve", np.inf))
    eventually(lambda: metric(fleet[A], "ops_total") > ops + 100)
    assert session.value(A, "halve", 2.0) == 1
    if ending == "cancel":
        call.cancel()
    else:
        session.close_context(A)
        with refused("ABORTED", "it was closed"):
            call.result()
    eventually(lambda: metric(fleet[A], "ops_total") == metric(fleet[A], "ops_total"))
    eventually(lambda: metric(fleet[A], "requests_total", method="Enqueue") >= answered + 2)


def test_a_function_fails_when_a_task_dies_under_it(own_fleet):
    with Session(own_fleet) as session:
        session.register(A, *halving(on=B))
        call = session.start(A, session.op("halve", np.inf))
        eventually(lambda: metric(own_fleet[B], "function_calls_total"))
        own_fleet[B].kill()
        with refused("UNAVAILABLE", "remote target /job:worker/replica:0/task:1"):
            call.result()


@pytest.mark.parametrize("name", ["bad", "unregistered"])
def test_a_component_that_fails_fails_those_who_wait_for_its_tensors(fleet, session, name):
    send = node("send", "_Send", "y:product:0", **session.meeting(A, B))
    session.register(A, function("bad", X, [node("y", "MatMul", "x", "x"), send], {}))
    operation = session.op(name, 1.0).operation
    operation.func_step_id = -5
    code = "INVALID_ARGUMENT" if name == "bad" else "NOT_FOUND"
    with refused(code):
        session.call(A, eager_rpc.RUN_COMPONENT_FUNCTION, context_id=session.id, operation=operation)
    key = eager_rpc.rendezvous_key(device(A), fleet[A].incarnation, device(B), "t")
    with refused(code):
        session.call(A, eager_rpc.RECV_TENSOR, step_id=-5, rendezvous_key=key)
    session.enqueue(A, pb.QueueItem(cleanup_function={"step_id": -5}))
    assert is_tidy(fleet)


def test_nodes_run_for_their_effects_and_others_are_left_out(session):
    add = node("add", "AssignAddVariableOp", "v", "x", dtype=F8)
    unused = node("unused", "MatrixSquareRoot", "x", T=F8)
    session.register(A, function("f", {"v": tensors.RESOURCE, "x": F8}, [add, unused], {"x": F8}))
    variable = session.variable(B, "effects", 1.0)
    assert session.value(A, "f", variable, 2.0) == 2
    assert session.read(B, variable) == 3


def test_an_op_takes_the_part_of_a_packed_tensor_on_its_own_task(session):
    parts = [{"local_handle": {"tensor": tensors.encode(np.array(1.0)), "device": device(A)}}]
    parts.append({"remote_handle": session.keep(B, "Identity", 20.0)})
    session.enqueue(A, pb.QueueItem(send_packed_handle={"op_id": 99, "handles": parts}))
    nodes = [node("far", "Neg", "x", on=B, T=F8), node("y", "AddV2", "x", "far:y:0", T=F8)]
    outer = unary("outer", node("y", "PartitionedCall", "x", f=Function("inner"), Tin=[F8], Tout=[F8]))
    session.register(A, unary("inner", *nodes, result="y:z:0"), outer)
    packed = pb.RemoteTensorHandle(op_id=99)
    assert [session.value(A, name, packed) for name in ("Neg", "inner", "outer")] == [-1, -19, -19]


RECURSION = [node(name, "PartitionedCall", "x", f=Function("f"), Tin=[F8], Tout=[F8]) for name in ("y", "z")]


@pytest.mark.parametrize(
    ("nodes", "code", "text"),
    [
        ([], "INVALID_ARGUMENT", "no node or argument 'y'"),
        ([node("y", "Neg", "x")], "INVALID_ARGUMENT", "no output 'output:0'"),
        ([node("y", "Identity", "y:output:0")], "INVALID_ARGUMENT", "cycle"),
        ([node("y", "Identity", "x")] * 2, "INVALID_ARGUMENT", "same name"),
        ([node("y", "Exit", "x")], "INVALID_ARGUMENT", "in no loop"),
        ([node("y", "Identity", "x", on="ps/0")], "INVALID_ARGUMENT", "unknown device"),
        ([node("y", "If", "x", Tout=[F8])], "INVALID_ARGUMENT", "then_branch"),
        ([node("y", "_Arg", T=F8, index=0)], "INVALID_ARGUMENT", "signature"),
        ([node("y", "NoSuchOp", "x")], "UNIMPLEMENTED", "NoSuchOp"),
        ([node("y", "_SwitchN", "x", "x", num_outs=2**40)], "RESOURCE_EXHAUSTED", "outputs of one node"),
        (RECURSION, "RESOURCE_EXHAUSTED", "64 nested calls"),
    ],
)
def test_a_bad_function_is_accepted_unread_and_refused_when_it_runs(session, nodes, code, text):
    session.register(A, unary("f", *nodes))
    with refused(code, text):
        session.value(A, "f", 1.0)
    assert session.value(A, "Neg", 1.0) == -1


def test_equal_nodes_run_once_unless_something_could_tell(fleet, session):
    def read(name, *after):
        return node(name, "ReadVariableOp", "v", *after, dtype=np.float64)

    def draw(name):
        return node(name, "RandomUniform", "shape:output:0", dtype=np.float64)

    nodes = [read("a"), read("twin"), node("add", "AssignAddVariableOp", "v", "a:value:0", "^twin"), read("b", "^add")]
    nodes += [const("shape", np.int32([])), draw("x"), draw("y"), node("same", "Equal", "x:output:0", "y:output:0")]
    results = {"twin:value:0": "float64", "b:value:0": "float64", "same:z:0": "bool"}
    session.register(A, function("f", {"v": tensors.RESOURCE}, nodes, results))
    call = session.op("f", session.variable(A, "doubled", 3.0), inline=True)
    before = metric(fleet[A], "ops_total")
    (reply,) = session.enqueue(A, call)
    assert [tensors.decode(each) for each in reply.tensor] == [3, 6, False]
    assert metric(fleet[A], "ops_total") - before == len(nodes) - 1


def test_each_seeded_function_draws_on_from_a_stream_of_its_own(session):
    seeds, shape = {"dtype": F8, "seed": 1, "seed2": 2}, np.array([2], np.int32)
    nodes = [const("shape", shape), node("y", "RandomUniform", "shape:output:0", T=shape.dtype, **seeds)]
    session.register(A, unary("f", *nodes), unary("g", *nodes))
    first = session.value(A, "f", 0.0)
    assert session.value(A, "RandomUniform", shape, **seeds) == first
    session.enqueue(A, *(session.op("RandomUniform", shape, dtype=F8, seed=1, seed2=3 + n) for n in range(4200)))
    second = session.value(A, "f", 0.0)
    assert second != first
    assert session.value(A, "RandomUniform", shape, **seeds) == second
    assert [session.value(A, "g", 0.0) for _ in range(2)] == [first, second]


def test_the_operation_timeout_ends_a_part_that_is_stuck_on_another_task(own_fleet):
    with Session(own_fleet, timeout_ms=300) as session:
        session.register(A, *halving(on=B))
        eventually(lambda: is_halved(session))
        own_fleet[B].freeze()
        with refused("DEADLINE_EXCEEDED", "0.3 s"):
            session.value(A, "half", 1.0)
        own_fleet[B].thaw()


def is_halved(session):
    with suppress(grpc.RpcError):
        return session.value(A, "half", 1.0) == 0.5


def test_denormals_are_flushed_to_zero(session):
    assert session.value(A, "Mul", np.float32(1e-20), np.float32(1e-20)) == 0
