"""A Keras model under MultiWorkerMirroredStrategy. Nothing here knows of eagerfleet.

Set CHECKPOINT_DIR to a folder that all workers share, and a restart resumes from there.
"""

import os

import keras
import tensorflow as tf

STEPS, BATCH, FEATURES = int(os.environ.get("STEPS", 200)), 64, 8

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    model = keras.Sequential([keras.Input([FEATURES]), keras.layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.05)
    optimizer.build(model.trainable_variables)

manager = None
if folder := os.environ.get("CHECKPOINT_DIR"):
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model, optimizer=optimizer), folder, max_to_keep=2)
    manager.restore_or_initialize()


def replica_step():
    x = tf.random.normal([BATCH // strategy.num_replicas_in_sync, FEATURES])
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(model(x) - tf.reduce_sum(x, 1, keepdims=True))) / BATCH
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


@tf.function
def train_step():
    return strategy.reduce("SUM", strategy.run(replica_step), axis=None)


for step in range(int(optimizer.iterations.numpy()) + 1, STEPS + 1):
    loss = float(train_step())
    if step % 50 == 0:
        print(f"step {step} loss {loss:.6f}")
        if manager and strategy.extended.should_checkpoint:
            manager.save(step)
print(f"done; largest error of a weight {abs(model.get_weights()[0] - 1).max():.6f}")
