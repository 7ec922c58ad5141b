"""The data plane, with a thread for each member and real sockets between them."""

import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import reduce

import ml_dtypes
import numpy as np
import pytest

import eagerfleet as ef
from eagerfleet._group.collectives import MAX_EARLY_MESSAGES, Collectives
from eagerfleet._group.linking import Credentials, Linker
from eagerfleet._group.mesh import Mesh
from eagerfleet._group.recycler import MIN_BYTES, Recycler
from eagerfleet_proto.rpc import split_address

CREDENTIALS = Credentials(b"peer key", b"group id")
LARGE = 16 << 20
BLOCK_BYTES = 1 << 20


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("eagerfleet._group.collectives.BLOCK_BYTES", BLOCK_BYTES)


def on_all(members, work):
    """What `work` returns or raises for each."""
    with ThreadPoolExecutor(len(members)) as pool:
        futures = [pool.submit(work, member) for member in members]
    return [future.exception() or future.result() for future in futures]


def link(linkers, rank, credentials=CREDENTIALS, check=lambda: None):
    lower = {peer: linkers[peer].address for peer in range(rank)}
    return linkers[rank].link(credentials, rank, len(linkers), lower, check)


@contextmanager
def group_of(size, before_linking=lambda linkers: None):
    with ExitStack() as stack:
        linkers = [stack.enter_context(Linker("127.0.0.1")) for _ in range(size)]
        before_linking(linkers)
        names = [f"worker/{rank}" for rank in range(size)]
        meshes = on_all(range(size), lambda rank: Mesh(rank, names, link(linkers, rank), patience=60))
        for mesh in meshes:
            stack.callback(mesh.close, "the test is over")
        yield [Collectives(mesh) for mesh in meshes]


def arrays(size, shape, dtype):
    random = np.random.default_rng(0)
    inputs = [np.asarray(random.normal(scale=9, size=shape)).astype(dtype) for _ in range(size)]
    for array in inputs:
        array.flags.writeable = False
    return inputs


def assert_same_bits(results, expected):
    for result in results:
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        assert result.tobytes() == expected.tobytes()


SHAPES = [(), (0, 3), (1,), (7, 5), (40_001,), (BLOCK_BYTES // 2,), (BLOCK_BYTES // 2 + 1,)]


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_collectives_give_all_members_the_same_bits(size):
    with group_of(size) as members:
        for shape in SHAPES:
            inputs = arrays(size, shape, np.float32)
            total = np.asarray(reduce(np.add, inputs))

            def run(member, inputs=inputs):
                mine = inputs[member.mesh.rank]
                return member.all_reduce(mine, "sum"), member.all_gather(mine), member.broadcast(mine, size // 2)

            sums, gathered, broadcast = zip(*on_all(members, run), strict=True)
            assert_same_bits(sums, total)
            assert_same_bits(gathered, np.stack(inputs))
            assert_same_bits(broadcast, inputs[size // 2])


@pytest.mark.parametrize("size", [1, 2, 4])
def test_an_all_reduce_in_place_overwrites_the_input_with_the_same_bits(size):
    with group_of(size) as members:
        for shape in SHAPES:
            inputs = arrays(size, shape, np.float32)
            own = [each.copy() for each in inputs]

            def run(member, given=own):
                return member.all_reduce(given[member.mesh.rank], "mean", in_place=True) is given[member.mesh.rank]

            assert on_all(members, run) == [True] * size
            assert_same_bits(own, np.asarray(reduce(np.add, inputs) / np.float32(size)))


@pytest.mark.parametrize("unfit", [[1.0], np.ones(8)[::2], np.broadcast_to(1.0, 1), np.ones(2, ">f4")])
def test_an_input_that_cannot_be_overwritten_is_refused(unfit):
    with group_of(1) as (member,), pytest.raises(ef.CollectiveError, match="`in_place` needs"):
        member.all_reduce(unfit, "sum", in_place=True)


@pytest.mark.parametrize("length", [5, 100_003])
@pytest.mark.parametrize(
    ("op", "dtype", "expect"),
    [
        ("sum", np.int8, lambda a, b, c: a + b + c),
        ("sum", np.complex64, lambda a, b, c: a + b + c),
        ("sum", ml_dtypes.bfloat16, lambda a, b, c: a + b + c),
        ("mean", np.float16, lambda a, b, c: (a + b + c) / np.float16(3)),
        ("mean", np.float64, lambda a, b, c: (a + b + c) / 3),
        ("prod", np.int64, lambda a, b, c: a * b * c),
        ("min", np.int32, lambda a, b, c: np.min([a, b, c], axis=0)),
        ("max", np.bool_, lambda a, b, c: a | b | c),
    ],
)
def test_reductions(op, dtype, expect, length):
    inputs = arrays(3, length, dtype)
    with group_of(3) as members:
        assert_same_bits(on_all(members, lambda m: m.all_reduce(inputs[m.mesh.rank], op)), expect(*inputs))


def test_the_layout_of_an_input_does_not_matter():
    plain = np.arange(12.0).reshape(3, 4)
    inputs = [np.asfortranarray(plain), plain.astype(">f8"), np.repeat(plain, 2, axis=1)[:, ::2], plain.tolist()]
    with group_of(4) as members:
        assert_same_bits(on_all(members, lambda m: m.all_reduce(inputs[m.mesh.rank], "sum")), 4 * plain)


@pytest.mark.parametrize(
    "odd_call",
    [
        lambda member: member.all_reduce(np.ones((3, 2), np.float32), "sum"),
        lambda member: member.all_reduce(np.ones((2, 3), np.int32), "sum"),
        lambda member: member.all_reduce(np.ones(1 << 20, np.float32), "sum"),
        lambda member: member.all_reduce(np.ones((2, 3), np.float32), "max"),
        lambda member: member.broadcast(np.ones((2, 3), np.float32), 0),
        lambda member: member.barrier(),
    ],
)
def test_a_mismatch_is_an_error_on_all_and_the_group_goes_on(odd_call):
    def usual_call(member):
        return member.all_reduce(np.ones((2, 3), np.float32), "sum")

    with group_of(3) as members:
        for error in on_all(members, lambda member: (odd_call if member is members[2] else usual_call)(member)):
            assert isinstance(error, ef.CollectiveError)
            assert "worker/2" in str(error)
            assert "float32[2, 3]" in str(error)
        assert_same_bits(on_all(members, usual_call), np.full((2, 3), 3, np.float32))


@pytest.mark.parametrize(
    "call",
    [
        lambda member: member.all_reduce(["text"], "sum"),
        lambda member: member.all_gather([None]),
        lambda member: member.all_reduce([1], "mean"),
        lambda member: member.all_reduce([True], "sum"),
        lambda member: member.all_reduce([1j], "min"),
        lambda member: member.all_reduce([1], "median"),
        lambda member: member.broadcast([1], 2),
        lambda member: member.broadcast([[1], [1, 2]], 0),
    ],
)
def test_a_call_that_one_member_cannot_make_fails_for_all_and_keeps_them_in_step(call):
    with group_of(2) as members:
        own, others = on_all(members, lambda m: call(m) if m is members[0] else m.all_reduce(1.0, "mean"))
        assert isinstance(own, ValueError)
        assert isinstance(others, ef.CollectiveError)
        assert "worker/0 called" in str(others) and "which failed there" in str(others)
        assert [str(error) for error in on_all(members, call)] == [str(own)] * 2
        assert on_all(members, lambda member: member.all_reduce(3, "sum")) == [6, 6]


@pytest.mark.parametrize(
    "call",
    [
        lambda member: member.send([1], 0, ""),
        lambda member: member.send([1], 1, "k" * 2000),
        lambda member: member.receive(-1, ""),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_sent(call):
    with group_of(2) as members:
        with pytest.raises(ef.CollectiveError):
            call(members[0])
        assert on_all(members, Collectives.barrier) == [None, None]


def test_messages_meet_by_key_in_any_order_and_across_collectives():
    large = np.arange(LARGE // 8)

    def run(member):
        if member.mesh.rank == 0:
            for key, value in [("a", 1), ("b", large), ("a", [2.5])]:
                member.send(value, 1, key)
            member.barrier()
            return member.receive(1, "back")
        member.barrier()
        received = [member.receive(0, key) for key in "baa"]
        member.send(np.zeros((0, 2), ml_dtypes.bfloat16), 0, "back")
        return received

    with group_of(2) as members:
        back, received = on_all(members, run)
    for result, expected in zip(received, [large, np.array(1), np.array([2.5])], strict=True):
        assert_same_bits([result], expected)
    assert_same_bits([back], np.zeros((0, 2), ml_dtypes.bfloat16))


def test_unwanted_messages_are_bounded():
    def run(member):
        for _ in range(MAX_EARLY_MESSAGES + 2 if member.mesh.rank else 0):
            member.send(1, 0, "unwanted")
        return member.receive(1 - member.mesh.rank, "wanted")

    with group_of(2) as members:
        errors = on_all(members, run)
    assert all(isinstance(error, ef.MembershipChanged) for error in errors)
    assert "too many messages" in str(errors[0])


def test_receiving_from_a_member_that_is_in_a_collective_fails_rather_than_deadlocks():
    with group_of(2) as members:
        errors = on_all(members, lambda member: member.barrier() if member.mesh.rank else member.receive(1, ""))
    assert all(isinstance(error, ef.MembershipChanged) for error in errors)
    assert "barrier" in str(errors[0])


@pytest.mark.parametrize("transfers", [0, 1, 2, 5, 9])
def test_a_member_lost_in_mid_transfer_leaves_the_whole_result_or_none(transfers):
    inputs = arrays(3, 2 * BLOCK_BYTES, np.float32)
    with group_of(3) as members:
        victim, transfer, count = members[1].mesh, members[1].mesh.transfer, iter(range(transfers))

        def transfer_until_death(*arguments):
            if next(count, None) is None:
                raise KeyboardInterrupt
            transfer(*arguments)

        victim.transfer = transfer_until_death
        first, lost, last = on_all(members, lambda member: member.all_reduce(inputs[member.mesh.rank], "sum"))
    assert isinstance(lost, KeyboardInterrupt)
    for outcome in (first, last):
        if not isinstance(outcome, ef.MembershipChanged):
            assert_same_bits([outcome], reduce(np.add, inputs))


def test_a_member_that_hangs_is_named_and_finds_the_group_ended():
    def reduce_large(member):
        return member.all_reduce(np.ones(LARGE // 8), "sum")

    with group_of(3) as members:
        members[0].mesh.patience = 0.05
        with pytest.raises(ef.MembershipChanged, match="worker/1, worker/2 did not take part"):
            reduce_large(members[0])
        errors = on_all(members[1:], reduce_large)
    assert all(isinstance(error, ef.MembershipChanged) for error in errors)


def test_severing_wakes_a_call_in_another_thread():
    with group_of(2) as members, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(members[0].receive, 1, "")
        members[0].mesh.sever("enough")
        assert str(waiting.exception(60)) == "enough"


def test_an_idle_member_tells_its_peers_why_it_left():
    with group_of(2) as members:
        members[0].mesh.sever("the loss is NaN")
        with pytest.raises(ef.MembershipChanged, match="the loss is NaN"):
            members[1].receive(0, "")


@pytest.mark.parametrize(
    "hello",
    [
        b"",
        b"GET / HTTP/1.1\r\n" * 9,
        Credentials(b"another key", b"group id").hello(1, 0),
        Credentials(b"peer key", b"an older group").hello(1, 0),
        CREDENTIALS.hello(0, 1),
    ],
)
def test_a_stranger_neither_joins_nor_holds_up_the_group(hello):
    with socket.socket() as stranger:

        def intrude(linkers):
            stranger.connect(split_address(linkers[0].address))
            stranger.sendall(hello)

        with group_of(2, intrude) as members:
            assert_same_bits(on_all(members, lambda member: member.all_reduce(1, "sum")), np.array(2))


def test_a_member_does_not_link_to_a_listener_without_the_key():
    with socket.create_server(("127.0.0.1", 0)) as impostor, Linker("127.0.0.1") as linker:

        def answer():
            with impostor.accept()[0] as caller:
                caller.sendall(caller.recv(100))

        threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(ef.MembershipChanged, match="no member"):
            linker.link(CREDENTIALS, 1, 2, {0: f"127.0.0.1:{impostor.getsockname()[1]}"}, lambda: None)


def test_a_reduction_needs_little_memory_beyond_its_result():
    source = np.ones(LARGE, np.uint8)
    with group_of(2) as members:
        tracemalloc.start()
        try:
            results = on_all(members, lambda member: member.all_reduce(source, "sum"))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert_same_bits(results, 2 * source)
    assert peak < 2 * LARGE * 1.25


@pytest.mark.parametrize("keep", [lambda array: array[1:].T.view(np.int8), memoryview, np.from_dlpack])
def test_a_results_memory_is_used_again_only_when_nothing_refers_to_it(keep):
    recycler = Recycler()

    def allocate():
        return recycler.empty((MIN_BYTES,), np.dtype(np.uint8))

    first = allocate()
    first[-1], kept = 7, keep(first)
    del first
    second = allocate()
    second[-1] = 8
    del second
    assert kept[-1] == 7
    del kept
    assert allocate()[-1] == 7
