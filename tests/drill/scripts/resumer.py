"""A mirrored script. RESTORE=all|never|chief|crash says how it treats its checkpoint, and STEPS when it ends."""

import os
import time

import tensorflow as tf

restore, steps = os.environ["RESTORE"], int(os.environ.get("STEPS", 1_000_000))
strategy = tf.distribute.MultiWorkerMirroredStrategy()
is_chief = strategy.extended.should_checkpoint
with strategy.scope():
    weights = tf.Variable(tf.zeros([4]))
    optimizer = tf.keras.optimizers.SGD(0.01)
    optimizer.build([weights])
manager = tf.train.CheckpointManager(tf.train.Checkpoint(weights=weights, optimizer=optimizer), os.environ["WORK"], 2)
if manager.latest_checkpoint and restore == "crash":
    raise KeyError("no such layer in the checkpoint")
if restore == "all" or (restore == "chief" and is_chief):
    manager.restore_or_initialize()

train_step = tf.function(lambda: strategy.run(lambda: optimizer.apply([tf.ones([4])], [weights])))
for step in range(int(optimizer.iterations.numpy()) + 1, steps + 1):
    train_step()
    if step % 25 == 0 and is_chief:
        manager.save(step)
    time.sleep(0.02)
