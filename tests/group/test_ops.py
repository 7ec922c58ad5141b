"""TensorFlow's collective ops between real `numpy` engines."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

import eagerfleet as ef
from eagerfleet_proto import rpc
from eagerfleet_proto.control.coordination_rpc import ENROL
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs.coordination_pb2 import Enrolment
from eagerfleet_proto.tensorflow import serverdef
from eagerfleet_worker.numpy_engine.collective_ops import MAX_GROUPS
from tests.coordination.memberships import changed
from tests.support.engines import Engines
from tests.support.waiting import eventually


def settle(fleet):
    eventually(lambda: all(engine.settled >= fleet.membership.epoch for engine in fleet.holders.values()))


@pytest.fixture(scope="module")
def fleet():
    with Engines(worker=3) as fleet:
        settle(fleet)
        yield fleet


@contextmanager
def client_of(fleet, index):
    """Each member has a client of its own."""
    task = Task("worker", index)
    with ef.Context() as ctx:
        ctx.set_server_def(serverdef.server_def({task: fleet.addresses[task]}, Task("client", 0)))
        with ctx.device(task.tf_name):
            yield ctx


def run_on(fleet, index, op, *inputs, **attrs):
    """The result, or the error."""
    with client_of(fleet, index) as ctx:
        try:
            return ctx.execute(op, *inputs, **attrs).numpy()
        except ef.Error as error:
            return error


def keys(size, key=1, instance=1):
    return np.int32(size), np.int32(key), np.int32(instance)


def reduce_on(fleet, index, value, size=3, key=1, instance=1, **attrs):
    attrs = {"merge_op": "Add", "final_op": "Id"} | attrs
    return run_on(fleet, index, "CollectiveReduceV2", value, *keys(size, key, instance), [], **attrs)


def together(work, indices=range(3)):
    with ThreadPoolExecutor(len(indices)) as pool:
        return list(pool.map(work, indices))


def assert_all_equal(results, expected):
    for result in results:
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("merge_op", "final_op", "dtype", "expected"),
    [
        ("Add", "Id", np.float32, [6, -7]),
        ("Add", "Div", np.float64, [2, -7 / 3]),
        ("Add", "Div", np.int32, [2, -2]),
        ("Mul", "Id", np.int64, [6, -8]),
        ("Min", "Id", np.float32, [1, -4]),
        ("Max", "Id", np.float32, [3, -1]),
    ],
)
def test_reduce(fleet, merge_op, final_op, dtype, expected):
    values = np.array([[1, -1], [2, -2], [3, -4]], dtype)
    results = together(lambda index: reduce_on(fleet, index, values[index], merge_op=merge_op, final_op=final_op))
    assert_all_equal(results, np.array(expected, dtype))


def test_gather_and_broadcast(fleet):
    rows = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    gathered = together(lambda index: run_on(fleet, index, "CollectiveGatherV2", rows[index], *keys(3), []))
    assert_all_equal(gathered, rows.reshape(6, 2))

    def broadcast(index):
        if index == 1:
            return run_on(fleet, index, "CollectiveBcastSendV2", rows, *keys(3))
        return run_on(fleet, index, "CollectiveBcastRecvV2", *keys(3), np.int32(rows.shape), T=rows.dtype)

    assert_all_equal(together(broadcast), rows)


def test_any_tasks_of_a_job_can_be_a_group_and_old_groups_make_room(fleet):
    def reduce_in_pair():
        return together(lambda index: reduce_on(fleet, index, np.int32(index), size=2), [1, 2])

    assert_all_equal(reduce_in_pair(), np.int32(3))
    with client_of(fleet, 1) as ctx:
        for key in range(MAX_GROUPS + 1):
            assert ctx.execute("CollectiveGatherV2", np.int32([key]), *keys(1, key), []).numpy() == key
    assert_all_equal(reduce_in_pair(), np.int32(3))


def test_instances_run_side_by_side_in_any_order(fleet):
    calls = [(0, 5), (1, 6), (2, 5), (0, 6), (1, 5), (2, 6)]
    results = together(lambda call: reduce_on(fleet, call[0], np.int32(call[1]), instance=call[1]), calls)
    assert results == [3 * instance for _, instance in calls]


def test_mismatches_are_errors_on_all(fleet):
    shapes = together(lambda index: reduce_on(fleet, index, np.ones(1 + index // 2)))
    types = together(lambda index: reduce_on(fleet, index, np.ones(1, "ffd"[index])))
    assert [error.code for error in shapes + types] == [ef.Code.INVALID_ARGUMENT] * 6
    assert reduce_on(fleet, 0, np.ones(1), size=4).code == ef.Code.INVALID_ARGUMENT


def test_an_op_that_one_member_refuses_fails_on_all_and_leaves_them_in_step(fleet):
    def twice(index):
        values = [np.int32([1] if index else 1), np.int32([10])]
        return [run_on(fleet, index, "CollectiveGatherV2", each, *keys(3), [], timeout_seconds=20) for each in values]

    firsts, seconds = zip(*together(twice), strict=True)
    assert [error.code for error in firsts] == [ef.Code.INVALID_ARGUMENT] * 3
    assert_all_equal(seconds, np.int32([10] * 3))


def test_a_member_that_never_comes_is_a_timeout(fleet):
    assert "came within" in str(reduce_on(fleet, 1, np.ones(1), key=3, timeout_seconds=0.1))


STOCK_CLIENT = """
import json, sys
import tensorflow as tf
from tensorflow.python.ops import collective_ops

cluster = tf.train.ClusterSpec(json.loads(sys.argv[1]))
tf.config.experimental_connect_to_cluster(cluster, make_master_device_default=False)

# Without a token each, TensorFlow would have one task's collective wait for the other's.
tokens = []
for index in range(3):
    with tf.device(f"/job:worker/task:{index}"):
        tokens.append(tf.Variable(0.0))

@tf.function(autograph=False)
def means(value):
    results = []
    for index in range(3):
        with tf.device(f"/job:worker/task:{index}"):
            token = tokens[index].handle
            mean = collective_ops.all_reduce_v2(value * index, 3, 9, 1, final_op="Div", ordering_token=token)
            results.append(collective_ops.all_gather_v2(mean + index, 3, 9, 2, ordering_token=token))
    return results

print([[result.numpy().tolist() for result in means(tf.constant([value]))] for value in (1.0, 5.0)])
"""


@pytest.mark.slow
def test_a_stock_client_runs_collectives_in_a_function(fleet):
    command = [sys.executable, "-c", STOCK_CLIENT, json.dumps(fleet.cluster)]
    done = subprocess.run(command, stdout=subprocess.PIPE, timeout=300)
    assert json.loads(done.stdout) == [[[1, 2, 3]] * 3, [[5, 6, 7]] * 3]


def test_only_members_can_enrol(fleet):
    channel = grpc.insecure_channel(fleet["worker/0"].address, rpc.CHANNEL_OPTIONS)
    with channel, pytest.raises(grpc.RpcError) as refusal:
        ENROL.on(channel)(Enrolment(group_key=1, group_size=1), timeout=60)
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("is_silent", [False, True])
def test_a_lost_member_fails_the_others_and_its_successor_takes_part(fleet, is_silent):
    assert_all_equal(together(lambda index: reduce_on(fleet, index, np.int32(1))), np.int32(3))
    victim = fleet["worker/2"]
    victim.freeze() if is_silent else victim.kill()
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(reduce_on, fleet, index, np.int32(1)) for index in range(2)]
        # The operator's verdict. A frozen process keeps its links open.
        verdict = changed(fleet.membership, 2, incarnation=0, loss="it fell silent")
        fleet.membership = verdict
        for index in range(2):
            fleet[f"worker/{index}"].seat(verdict, Task("worker", index), fleet.peer_key)
        assert [future.result().code for future in waiting] == [ef.Code.UNAVAILABLE] * 2
    fleet.restart("worker/2")
    settle(fleet)
    assert_all_equal(together(lambda index: reduce_on(fleet, index, np.int32(1))), np.int32(3))
