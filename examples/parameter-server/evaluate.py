"""A sidecar evaluator: scores each new checkpoint in CHECKPOINT_DIR, up to the last."""

import os

import tensorflow as tf

STEPS, FEATURES = 200, 8

weights, step = tf.Variable(tf.zeros([FEATURES, 1])), tf.Variable(0, dtype=tf.int64)
x = tf.random.normal([1024, FEATURES])
for path in tf.train.checkpoints_iterator(os.environ["CHECKPOINT_DIR"], timeout=600):
    tf.train.Checkpoint(weights=weights, step=step).restore(path).expect_partial()
    loss = tf.reduce_mean(tf.square(x @ weights - tf.reduce_sum(x, 1, keepdims=True)))
    print(f"evaluated step {step.numpy()} loss {float(loss):.6f}")
    if step.numpy() >= STEPS:
        break
