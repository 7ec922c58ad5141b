"""ParameterServerStrategy with Keras, partitioned variables and checkpoints.

Usage: CLUSTER='{"ps": [...]}' python -m tests.eager.programs.sharded_training DIRECTORY
"""

import json
import multiprocessing
import os
import sys

import keras
import numpy as np
import tensorflow as tf

from eagerfleet_runtime.reservation import Reservation
from tests.conformance.ps_training import worker

ROWS = 101


def main(directory):
    ports = [Reservation("127.0.0.1") for _ in range(2)]
    workers = {"worker": [f"127.0.0.1:{each.port}" for each in ports]}
    # In one process, TensorFlow's servers would share a pool of threads, and could use it up waiting for each other.
    for index in range(2):
        arguments = workers["worker"], index, os.getpid()
        multiprocessing.get_context("fork").Process(target=worker, args=arguments, daemon=True).start()
    cluster = tf.train.ClusterSpec(workers | {"ps": json.loads(os.environ["CLUSTER"])["ps"]})
    strategy = tf.distribute.ParameterServerStrategy(
        tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc"),
        variable_partitioner=tf.distribute.experimental.partitioners.MinSizePartitioner(512, max_shards=2),
    )
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    initial = np.random.default_rng(0).normal(0, 0.1, (ROWS, 8)).astype("float32")
    with strategy.scope():
        table, count = tf.Variable(initial), tf.Variable(0)
        head = keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dense(1)])
        head.build((None, 8))
        optimizer = keras.optimizers.Adam(0.02)
        optimizer.build(head.trainable_variables)
    assert len({shard.device for shard in table.variables}) == 2, table

    def replica_step(ids):
        with tf.GradientTape() as tape:
            rows = tf.nn.embedding_lookup(table, ids)
            loss = tf.reduce_mean(tf.square(head(rows)[:, 0] - tf.cast(ids % 2, tf.float32)))
        sparse, dense = tape.gradient(loss, [table.variables, head.trainable_variables])
        for shard, gradient in zip(table.variables, sparse, strict=True):
            shard.scatter_sub(tf.IndexedSlices(5 * gradient.values, gradient.indices))
        optimizer.apply(dense, head.trainable_variables)
        count.assign_add(1)
        return loss

    step = tf.function(lambda batches: strategy.run(replica_step, (next(batches),)))
    batches = iter(coordinator.create_per_worker_dataset(lambda: tf.data.Dataset.range(ROWS).batch(ROWS).repeat()))

    def train(steps):
        losses = [coordinator.schedule(step, (batches,)) for _ in range(steps)]
        coordinator.join()
        return coordinator.fetch(losses)

    losses = train(1) + train(40)
    assert min(losses) < losses[0] / 5, losses
    assert count.numpy() == len(losses)

    def state():
        return [tf.convert_to_tensor(table).numpy(), *head.get_weights()]

    saved = state()
    checkpoint = tf.train.Checkpoint(table=table, head=head, optimizer=optimizer)
    path = tf.train.CheckpointManager(checkpoint, directory, max_to_keep=1).save()
    np.testing.assert_array_equal(tf.train.load_variable(path, "table/.ATTRIBUTES/VARIABLE_VALUE"), saved[0])
    for variable in (*table.variables, *head.weights):
        variable.assign(tf.zeros(variable.shape))
    assert not any(each.any() for each in state())
    checkpoint.restore(path)
    np.testing.assert_equal(state(), saved)

    whole = tf.train.Checkpoint(table=tf.Variable(initial)).write(f"{directory}/whole")
    tf.train.Checkpoint(table=table).read(whole)
    np.testing.assert_array_equal(state()[0], initial)
    print("trained and restored", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # The coordinator's threads can hold up a normal exit.
