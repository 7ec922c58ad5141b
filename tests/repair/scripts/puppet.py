"""A ParameterServerStrategy chief that runs what a test writes to $WORK/order-N, and answers in answer-N.

Each step adds one to everything that it has on its `ps` tasks.
"""

import itertools
import json
import os
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

WORK, ROWS = Path(os.environ["WORK"]), 1 << 16
resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
shards = tf.distribute.experimental.partitioners.FixedShardsPartitioner(len(resolver.cluster_spec().job_tasks("ps")))
strategy = tf.distribute.ParameterServerStrategy(resolver, variable_partitioner=shards)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    counter = tf.Variable(0, dtype=tf.int64, name="step")
    dense = tf.Variable(tf.zeros([4, 4096]))
    embedding = tf.Variable(tf.zeros([ROWS, 4]))
    everywhere = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["one"], [1.0]), 0.0)
with tf.device("/job:ps/task:0"):
    rate = tf.Variable(1.0)
    vocabulary = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["one"], [1.0]), 0.0)
checkpoint = tf.train.Checkpoint(counter=counter, dense=dense, embedding=embedding)
manager = tf.train.CheckpointManager(checkpoint, str(WORK / "saves"), None)
manager.restore_or_initialize()
dataset = coordinator.create_per_worker_dataset(
    lambda: strategy.distribute_datasets_from_function(lambda _: tf.data.Dataset.from_tensors("one").repeat())
)
iterator = iter(dataset)


def parts(variable):
    return getattr(variable, "variables", [variable])


@tf.function
def step(iterator):
    word = next(iterator)
    one = everywhere.lookup(word) * vocabulary.lookup(word)
    for part in parts(dense):
        part.assign_add(tf.fill(part.shape, one))
    for part in parts(embedding):
        part.scatter_add(tf.IndexedSlices(tf.fill([1, 4], one), [7]))
    return counter.assign_add(1, read_value=True) + 0


def steps(count, function=step):
    for _ in range(count):
        coordinator.schedule(function, args=(iterator,))
    coordinator.join()


def values(dense=dense, embedding=embedding):
    """How many steps each part shows."""
    found = [np.unique(part.numpy()) for part in parts(dense)] + [np.unique(part[7]) for part in parts(embedding)]
    return [int(each.item()) for each in found]


def saved(path):
    reader = tf.train.load_checkpoint(path)
    return np.unique(reader.get_tensor("dense/.ATTRIBUTES/VARIABLE_VALUE")).tolist()


for number in itertools.count(len(list(WORK.glob("taken-*")))):
    while not (WORK / f"order-{number}").exists():
        time.sleep(0.01)
    (WORK / f"taken-{number}").touch()
    *statements, expression = (WORK / f"order-{number}").read_text().strip().splitlines()
    try:
        exec("\n".join(statements))
        answer = eval(expression)
    except tf.errors.OpError as error:
        answer = type(error).__name__
    (WORK / "draft").write_text(json.dumps(answer))
    (WORK / "draft").replace(WORK / f"answer-{number}")
