"""Variables with copies on real engines, under a membership that the test steers."""

import random
from contextlib import suppress

import grpc
import numpy as np
import pytest

import eagerfleet as ef
from eagerfleet_proto.control import copies_rpc
from eagerfleet_proto.stubs.copies_pb2 import Copy, Envelope, FindRequest, StoreRequest
from eagerfleet_proto.tensorflow import eager_rpc
from eagerfleet_worker.numpy_engine.copies.peers import prove
from tests.client.support import T0, T1, T3, Steered, adding, in_background, refused
from tests.support.waiting import eventually


@pytest.fixture
def engines():
    with Steered(worker=3) as engines:
        yield engines


def test_it_behaves_like_any_variable(numpy_ctx):
    ctx = numpy_ctx
    w = ctx.variable([1.0, 2.0], device=T1, copies=2)
    w.assign_add(ctx.constant([1.0, 1.0], device=T0))
    with ctx.gradient_tape() as tape:
        loss = (w * w).sum()
    w.assign_sub(tape.gradient(loss, w))
    assert w.numpy().tolist() == [-2, -3]
    with ctx.async_scope():
        w.assign([0, 1])
        w.assign_add(w * 2)
        assert w.numpy().tolist() == [0, 3]
    with pytest.raises(ef.Error, match="traced"):
        ctx.function(lambda: w + 1)()
    w.delete()


def test_a_name_finds_it_until_it_is_deleted(numpy_ctx):
    ctx = numpy_ctx
    first = ctx.variable(1, name="named", device=T0, copies=3)
    assert ctx.variable(0, name="named", device=T0, copies=3).numpy() == 1
    assert ctx.variable(5, name="named", device=T1, copies=3).numpy() == 5
    first.delete()
    assert ctx.variable(2, name="named", device=T0, copies=3).numpy() == 2
    with pytest.raises(ef.VariableLostError):
        first.numpy()


def test_bad_input_is_refused(numpy_ctx):
    ctx = numpy_ctx
    text = ctx.variable("a", name="text", device=T0, copies=2)
    for message, attempt in {
        "needs numbers": lambda: text.assign_add("b"),
        "with 2 copies": lambda: ctx.variable("a", name="text", device=T0, copies=3),
        "not int32": lambda: ctx.variable(1, name="text", device=T0, copies=2),
        "the cluster has 3": lambda: ctx.variable(1, device=T0, copies=4),
        "from 1 up": lambda: ctx.variable(1, device=T0, copies=0),
        "not a `numpy` task": lambda: ctx.variable(1, device=T3, copies=2),
        "printable": lambda: ctx.variable(1, name="\n", device=T0, copies=2),
        "Attribute": lambda: ctx.execute(copies_rpc.READ_OP, output_dtypes=["int32"]),
    }.items():
        with refused("INVALID_ARGUMENT", message):
            attempt()
    assert text.numpy() == b"a"


def test_only_tasks_of_the_cluster_may_call_for_copies(shared_engines):
    engine, peer = shared_engines["worker/0"], shared_engines["worker/1"]
    envelope = Envelope(epoch=shared_engines.membership.epoch, sender=peer.incarnation, receiver=engine.incarnation)
    with grpc.insecure_channel(engine.address, eager_rpc.CHANNEL_OPTIONS) as channel:
        for method, request in ((copies_rpc.STORE, StoreRequest), (copies_rpc.FIND, FindRequest)):
            with pytest.raises(grpc.RpcError) as caught:
                method.on(channel)(request(envelope=envelope), 60)
            assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_an_overheard_proof_is_good_for_no_other_call(shared_engines):
    engine, peer = shared_engines["worker/0"], shared_engines["worker/1"]
    ends = {"epoch": shared_engines.membership.epoch, "sender": peer.incarnation, "receiver": engine.incarnation}
    what = {"home": "worker/0", "name": "overheard"}
    ends["proof"] = prove(FindRequest(envelope=ends, **what), shared_engines.peer_key)
    with grpc.insecure_channel(engine.address, eager_rpc.CHANNEL_OPTIONS) as channel:
        find, store = copies_rpc.FIND.on(channel), copies_rpc.STORE.on(channel)
        assert not find(FindRequest(envelope=ends, **what), 60).is_claimed
        for call, request in (
            *((find, FindRequest(envelope=ends | {name: 12345}, **what)) for name in ("epoch", "sender", "receiver")),
            (find, FindRequest(envelope=ends, **what | {"name": "other"})),
            (store, StoreRequest(envelope=ends, copy=Copy(**what))),
        ):
            with pytest.raises(grpc.RpcError) as caught:
                call(request, 60)
            assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_an_update_waits_for_its_second_copy_and_so_does_settling():
    with Steered(worker=2) as engines, engines.connect() as ctx:
        w = ctx.variable(0, device=T0, copies=2)
        engines["worker/1"].kill()
        engines.vacate("worker/1")
        # An update that begins before the loss is known has used up that fault, and may end with one copy.
        ctx.wait_for_epoch(engines.membership.epoch, 60)
        update = in_background(w.assign_add, 1)
        assert ctx.variable(0, device=T0).numpy() == 0
        assert not update.done() and engines["worker/0"].settled < engines.membership.epoch
        engines.replace("worker/1")
        update.result(60)
        engines["worker/0"].kill()
        engines.vacate("worker/0")
        assert w.numpy() == 1


def test_the_successor_serves_it_again_and_a_newcomer_finds_it(engines):
    with engines.connect() as ctx:
        w = ctx.variable(np.arange(2 << 20), name="w", device=T0, copies=2)
        engines.restart("worker/0")
        with engines.connect() as newcomer:
            newcomer.variable(np.zeros(2 << 20, int), name="w", device=T0, copies=2).assign_add(w.numpy())
        engines.settle()
        for name in ("worker/1", "worker/2"):
            engines[name].kill()
            engines.vacate(name)
        assert (w.numpy() == np.arange(2 << 20) * 2).all()


def test_copies_go_to_different_nodes(engines):
    nodes = {"worker/0": "a", "worker/1": "a", "worker/2": "b"}
    engines.tell(engines.announce(engines.next_epoch({name: {"node": node} for name, node in nodes.items()})), *nodes)
    engines.settle()
    with engines.connect() as ctx:
        w = ctx.variable(7, device=T0, copies=2)
        for name in ("worker/0", "worker/1"):
            engines[name].kill()
        for name in ("worker/0", "worker/1"):
            engines.vacate(name)
        assert w.numpy() == 7


@pytest.mark.parametrize(("use", "result"), [(lambda w: w.assign_add(1), 1), (lambda w: w.numpy(), 0)])
def test_a_replaced_leader_that_runs_on_can_neither_write_nor_read(engines, use, result):
    with engines.connect() as ctx:
        w = ctx.variable(0, device=T0, copies=2)
        # The other tasks hear of the loss. The old leader and the client do not.
        membership = engines.next_epoch({"worker/0": {"member": "", "incarnation": 0}})
        engines.tell(membership, "worker/1", "worker/2")
        eventually(lambda: engines["worker/1"].settled == membership.epoch)
        waiter = in_background(use, w)
        for _ in range(20):
            assert ctx.constant(1, device=T0).numpy() == 1
        assert not waiter.done()
        engines.announce(membership)
        waiter.result(60)
        assert w.numpy() == result


def test_when_all_copies_are_gone_the_error_says_so(engines):
    with engines.connect() as ctx:
        w = ctx.variable(1, name="w", device=T0, copies=2)
        for name in ("worker/0", "worker/1"):
            engines[name].kill()
        for name in ("worker/0", "worker/1"):
            engines.replace(name)
        for _ in range(2):
            with pytest.raises(ef.VariableLostError, match="all copies"):
                w.assign_add(1)
            # Another variable of its name is not the same one.
            assert ctx.variable(5, name="w", device=T0, copies=2).numpy() == 5


def test_no_addition_is_lost_or_doubled_by_kills_and_freezes(engines):
    chance = random.Random(1)
    with adding(engines.connect, T0) as wait_for_progress:
        for _ in range(8):
            victim = engines[name := f"worker/{chance.randrange(2)}"]
            is_frozen = chance.random() < 0.5
            victim.freeze() if is_frozen else victim.kill()
            engines.vacate(name)
            wait_for_progress()
            if is_frozen:
                victim.thaw()
            engines.replace(name)
            engines.settle()
            wait_for_progress()


@pytest.mark.parametrize("rounds", [4, pytest.param(100, marks=pytest.mark.soak)])
def test_scaling_from_four_to_one_just_after_a_replacement(rounds):
    chance = random.Random(2)
    with Steered(worker=4) as engines, adding(engines.connect, T3) as wait_for_progress:
        for _ in range(rounds):
            engines.scale(worker=4)
            engines.settle()
            engines[name := f"worker/{chance.choice([0, 3])}"].kill()
            engines.replace(name)
            engines.publish(leaving=["worker/1", "worker/2", "worker/3"])
            engines.settle()
            engines.scale(worker=1)
            wait_for_progress()
        with engines.connect() as ctx:
            assert ctx.variable(0, name="total", device=T3, copies=2).numpy() > 0


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "complex128", "object"])
def test_large_values_of_any_type_arrive_whole(numpy_ctx, dtype):
    counted = np.arange(3 * 500_001).reshape(3, -1) % 7
    value = np.array([b"x" * (1 << 21), b""], object) if dtype == "object" else counted.astype(dtype)
    for copies in (1, 2):
        w = numpy_ctx.variable(value[::-1], device=T0, copies=copies)
        w.assign(value)
        np.testing.assert_array_equal(w.numpy(), value, strict=True)
        w.delete()


@pytest.mark.parametrize(("name", "fault"), [("worker/0", "freeze"), ("worker/1", "freeze"), ("worker/0", "kill")])
def test_calls_end_at_the_timeout_when_nobody_gives_a_holder_up(name, fault):
    with Steered(worker=2) as engines, engines.connect(timeout=0.5) as ctx:
        (w,) = eventually(lambda: opened_in_time(ctx))
        getattr(engines[name], fault)()
        for call in [in_background(w.numpy), *(in_background(w.assign_add, 1) for _ in range(3))]:
            assert isinstance(call.exception(30), ef.DeadlineExceededError)
        engines[name].kill()


def opened_in_time(ctx):
    with suppress(ef.DeadlineExceededError):
        return [ctx.variable(0, name="w", device=T0, copies=2)]
