"""Unmodified TensorFlow against our ServerDefs and both kinds of server."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support.local import find_task

CLIENT = """
import sys
import tensorflow as tf

data = sys.stdin.buffer.read()
definition = tf.train.ServerDef.FromString(data)
assert definition.SerializeToString(deterministic=True) == data
definition.DiscardUnknownFields()
assert definition.SerializeToString(deterministic=True) == data
tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(definition.cluster))
with tf.device("/job:worker/task:0"):
    a = tf.constant([[1.0, 2.0], [3.0, 4.0]]) * 1
with tf.device("/job:worker/task:1"):
    b = a @ a
with tf.device("/job:stock/task:0"):
    c = b @ a
print(b.device, b.numpy().tolist(), c.device, c.numpy().tolist())
"""


@pytest.mark.slow
def test_tensorflow_parses_our_serverdef_and_multiplies_on_numpy_and_tensorflow_tasks(run):
    cluster = run({"worker": {"replicas": 2}, "stock": {"engine": "tensorflow", "spares": 1}})
    (spare,) = cluster.ready()["spares"]
    status = cluster.recovered(cluster.kill("stock/0"))
    assert find_task(status, "stock/0")["enginePid"] == spare["enginePid"]
    definition = cluster.cli("serverdef", "--task", "worker/0", "--multi-client", "-o", "binary", text=False).stdout
    result = subprocess.run([sys.executable, "-c", CLIENT], input=definition, capture_output=True, timeout=300)
    assert result.stdout.decode().strip() == (
        "/job:worker/replica:0/task:1/device:CPU:0 [[7.0, 10.0], [15.0, 22.0]] "
        "/job:stock/replica:0/task:0/device:CPU:0 [[37.0, 54.0], [81.0, 118.0]]"
    ), result.stderr
    with cluster.connect() as context, context.device("/job:stock/task:0"):
        np.testing.assert_array_equal((context.constant([1, 2]) * 3).numpy(), [3, 6])
