"""What keeps a script from recovery from memory is named in status, and never fails the script."""

import sys
from contextlib import closing

import grpc
import psutil
import pytest

from eagerfleet.lowlevel.cluster import Follower
from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs.control_pb2 import HeldState
from eagerfleet_runtime import tls
from tests.support.memory import MEMORY

PROLOGUE = """
import os, sys, time
import tensorflow as tf
def await_file(name):
    while not os.path.exists(f"{sys.argv[1]}/{name}"):
        time.sleep(0.02)
strategy = tf.distribute.MultiWorkerMirroredStrategy()
weight = tf.Variable(0.0)
"""
LARGE_RESULTS = """
step = tf.function(lambda: tf.fill([250_000], weight.assign_add(1)))
for _ in range(40):
    step()
await_file("save")
tf.train.Checkpoint(weight=weight).save(f"{sys.argv[1]}/checkpoint")
step()
await_file("end")
"""
# The variables share one buffer, so they are large only by their shapes.
LARGE_STATE = """
shared = tf.zeros([1 << 24])
tables = [tf.Variable(shared, trainable=False) for _ in range(int(sys.argv[2]) >> 26)]
tf.function(lambda: weight.assign_add(tf.add_n([each[0] for each in tables])))()
await_file("end")
"""
BROKEN_HOOKS = """
sys.modules["eagerfleet_hooks.training.calls"].pack = None
step = tf.function(lambda: weight.assign_add(1))
assert [float(step()) for _ in range(3)] == [1, 2, 3]
await_file("end")
"""


def script(folder, text, *arguments):
    return {"worker": {"command": [sys.executable, "-c", text, str(folder), *map(str, arguments)]}}


def obstacle(cluster):
    return cluster.wait(lambda status: status["memory"]["reason"] == "Unable")["memory"]["message"]


def test_an_unknown_tensorflow_is_left_alone(run, tmp_path):
    (tmp_path / "tensorflow.py").write_text("__version__ = '3.0.0'")
    text = "import sys; sys.path.insert(0, sys.argv[1])" + PROLOGUE.partition("strategy =")[0] + "await_file('end')"
    cluster = run(script(tmp_path, text), **MEMORY)
    assert "do not fit TensorFlow 3.0.0" in obstacle(cluster)
    (tmp_path / "end").touch()
    assert cluster.end() == 0


@pytest.mark.slow
def test_a_full_journal_is_named_until_the_script_saves(run, tmp_path):
    cluster = run(script(tmp_path, PROLOGUE + LARGE_RESULTS), **MEMORY)
    assert "the journal is full" in obstacle(cluster)
    (tmp_path / "save").touch()
    cluster.wait(lambda status: status["memory"]["reason"] == "Holding")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "why"),
    [(LARGE_STATE, "more memory than there is"), (BROKEN_HOOKS, "the hooks failed")],
    ids=["large", "bug"],
)
def test_too_little_memory_or_an_error_in_the_hooks_does_not_fail_the_script(run, tmp_path, text, why):
    cluster = run(script(tmp_path, PROLOGUE + text, psutil.virtual_memory().total), **MEMORY | {"backoffLimit": 0})
    assert why in obstacle(cluster)
    (tmp_path / "end").touch()
    assert cluster.end() == 0


def test_not_even_a_client_may_fetch_a_state(run):
    cluster = run({"worker": {"command": ["sleep", "600"]}}, **MEMORY)
    cluster.ready()
    with closing(Follower(cluster.endpoint)) as follower:
        slot = follower.first(60).slots[Task("worker", 0)]
    with tls.channel(slot.agent_address, cluster.token, slot.member) as channel, pytest.raises(grpc.RpcError) as caught:
        list(rpc.FETCH_STATE.on(channel)(HeldState(), metadata=tokens.bearer(cluster.token), timeout=60))
    assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
