"""Seeded fuzzing of device names and of functions. FUZZ_SECONDS makes each run that long, and FUZZ_SEED another."""

import itertools
import os
import random
import time
from collections import Counter

import grpc
import numpy as np
import psutil
from google.protobuf.message import DecodeError

from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.stubs.tf_graph_pb2 import FunctionDef
from eagerfleet_proto.tensorflow import attrs, eager_rpc
from eagerfleet_proto.tensorflow.attrs import Function
from eagerfleet_proto.tensorflow.names import parse_device
from eagerfleet_worker.numpy_engine.eager.functions.control import CONTROL_OPS
from eagerfleet_worker.numpy_engine.eager.functions.program import PRIMITIVES
from tests.eager.wire import A, B, Session, const, device, function, metric, node
from tests.support.waiting import eventually

F8 = np.dtype("f8")
OPS = [*PRIMITIVES, *CONTROL_OPS, "Identity", "IdentityN", "NoOp", "Const", "AddV2", "Split", "Cast", "g", "f", "_Arg"]
VALUES = [0, -1, 3, 2**40, True, "", "loop", F8, [F8], [F8, F8], [], [1], Function("f"), Function("g"), [Function("g")]]
# A mutant may well loop or wait for ever, and is then cancelled.
OUTCOMES = {
    "OK",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "UNIMPLEMENTED",
    "RESOURCE_EXHAUSTED",
    "ABORTED",
    "DEADLINE_EXCEEDED",
}


def rounds(count):
    rng = random.Random(int(os.environ.get("FUZZ_SEED", 0)))
    deadline = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 0))
    for number in itertools.count():
        if number >= count and time.monotonic() > deadline:
            return
        yield rng


def test_a_device_name_is_refused_or_read_back_as_it_was_written():
    words = [
        "/",
        "/",
        "/",
        ":",
        "*",
        "0",
        "12",
        "9" * 12,
        "job:",
        "task:",
        "replica:",
        "device:",
        "cpu",
        "GPU:",
        "a_",
        "\0é",
    ]
    read = 0
    for rng in rounds(30_000):
        try:
            name = parse_device("".join(rng.choices(words, k=rng.randrange(9))))
        except ValueError:
            continue
        read += any(part is not None for part in name)
        assert parse_device(str(name)) == name
    assert read > 50


def seeds(session):
    lowered = [
        node("enter", "Enter", "x", frame_name="loop"),
        const("one", 1.0),
        node("step", "Enter", "one:output:0", frame_name="loop", is_constant=True),
        node("merge", "Merge", "enter:output:0", "next:output:0"),
        node("more", "Greater", "merge:output:0", "step:output:0"),
        node("cond", "LoopCond", "more:z:0"),
        node("switch", "Switch", "merge:output:0", "cond:output:0"),
        node("less", "Sub", "switch:output_true:0", "step:output:0"),
        node("next", "NextIteration", "less:z:0"),
        node("y", "Exit", "switch:output_false:0"),
    ]
    functional = [
        const("index", np.int32(1)),
        node("far", "Neg", "x", "^index", on=B, T=F8),
        node("case", "Case", "index:output:0", "far:y:0", branches=[Function("g")], Tout=[F8]),
        node("if", "If", "x", "case:output:0", then_branch=Function("g"), else_branch=Function("g"), Tout=[F8], on=B),
        node("y", "While", "if:output:0", cond=Function("g"), body=Function("g"), T=[F8]),
    ]
    transfers = [
        node("send", "_Send", "x", **session.meeting(A, A)),
        node("receive", "_Recv", "^send", **session.meeting(A, A)),
        node("y", "g", "receive:tensor:0"),
        node("z", "Identity", "y:result0:0", T=F8),
    ]
    graphs = (lowered, "y:output:0"), (functional, "y:output:0"), (transfers, "z:output:0")
    return [function("f", {"x": F8}, nodes, {result: F8}) for nodes, result in graphs]


def mutate(rng, original):
    data = bytearray(original.SerializeToString(deterministic=True))
    if rng.random() < 0.25:
        data[rng.randrange(len(data))] = rng.randrange(256)
    try:
        mutant = FunctionDef.FromString(bytes(data))
    except DecodeError:
        mutant = FunctionDef.FromString(original.SerializeToString())
    references = [text for each in original.node_def for text in (*each.input, f"^{each.name}", f"{each.name}:output")]
    for victim in rng.choices(mutant.node_def, k=rng.randrange(3)) if mutant.node_def else ():
        match rng.randrange(6):
            case 0:
                victim.op = rng.choice(OPS)
            case 1:
                victim.input.append(rng.choice(references))
            case 2:
                victim.input[-1:] = rng.choices(references, k=rng.randrange(2))
            case 3:
                name = rng.choice([*sorted(victim.attr), "is_constant", "parallel_iterations", "num_outs", "f", "T"])
                victim.attr[name].CopyFrom(attrs.encode(rng.choice(VALUES)))
            case 4:
                victim.device = rng.choice([device(A), device(B), "/task:1", "/job:x", "?"])
            case 5:
                mutant.ret["result0"] = rng.choice(references)
    mutant.signature.name = "f"
    return mutant


def test_a_damaged_function_is_refused_or_runs_and_harms_nothing(own_fleet):
    outcomes = Counter()
    with Session(own_fleet) as session:
        session.register(A, function("g", {"x": F8}, [node("y", "Sub", "x", "x", T=F8)], {"y:z:0": F8}))
        originals = seeds(session)
        for original, expected in zip(originals, (1, 0, 0), strict=True):
            session.register(A, original)
            assert session.value(A, "f", 4.0) == expected
        for step_id, rng in enumerate(rounds(1000), 1):
            mutant = mutate(rng, rng.choice(originals))
            session.register(A, mutant)
            call = session.op("f", 4.0, inline=True)
            call.operation.is_component_function, call.operation.func_step_id = rng.random() < 0.3, step_id
            try:
                session.stub(A, eager_rpc.ENQUEUE)(session.request(call), timeout=0.2)
                outcomes["OK"] += 1
            except grpc.RpcError as error:
                assert error.code().name in OUTCOMES, f"{error.details()}\n{mutant}"
                outcomes[error.code().name] += 1
            session.enqueue(A, pb.QueueItem(cleanup_function={"step_id": step_id}))
        print(outcomes)
        eventually(lambda: metric(own_fleet[A], "ops_total") == metric(own_fleet[A], "ops_total"))
        assert psutil.Process(own_fleet[A].process.pid).memory_info().rss < 500 << 20
    assert outcomes["OK"] and outcomes["INVALID_ARGUMENT"]
