"""The chief of a ParameterServerStrategy job. CHECKPOINT_DIR must be a folder that all tasks share."""

import os

import tensorflow as tf

STEPS, STEPS_PER_CHECKPOINT, FEATURES = 200, 50, 8

strategy = tf.distribute.ParameterServerStrategy(tf.distribute.cluster_resolver.TFConfigClusterResolver())
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    weights = tf.Variable(tf.zeros([FEATURES, 1]))
    step = tf.Variable(0, dtype=tf.int64)
checkpoint = tf.train.Checkpoint(weights=weights, step=step)
manager = tf.train.CheckpointManager(checkpoint, os.environ["CHECKPOINT_DIR"], max_to_keep=None)
manager.restore_or_initialize()


def learn():
    x = tf.random.normal([32, FEATURES])
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(x @ weights - tf.reduce_sum(x, 1, keepdims=True)))
    weights.assign_sub(0.05 * tape.gradient(loss, weights))
    step.assign_add(1)


train_step = tf.function(lambda: strategy.run(learn))
while step.numpy() < STEPS:
    for _ in range(STEPS_PER_CHECKPOINT):
        coordinator.schedule(train_step)
    coordinator.join()
    print(f"saved {manager.save()} at step {step.numpy()}")
