"""Multi-worker training with tf_keras's `fit`, on synthetic digits. It saves after the epochs that WORK names."""

import os
import time

import numpy as np
import tensorflow as tf

keras, work, EPOCH = tf.keras, os.environ["WORK"], 60
strategy = tf.distribute.MultiWorkerMirroredStrategy()
chance = np.random.default_rng(0)
x, y = chance.random((2048, 28, 28, 1), np.float32), chance.integers(0, 10, 2048)
data = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(2048).repeat().batch(64 * strategy.num_replicas_in_sync)
with strategy.scope():
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            keras.layers.Conv2D(32, 3, activation="relu"),
            keras.layers.Conv2D(64, 3, activation="relu"),
            keras.layers.MaxPooling2D(),
            keras.layers.Flatten(),
            keras.layers.Dense(32, activation="relu"),
            keras.layers.Dense(10),
        ]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])


class Backup(keras.callbacks.BackupAndRestore):
    """Lets the benchmark order saves by the clock, which the workers could not agree on by themselves."""

    def on_epoch_end(self, epoch, logs=None):
        if os.path.exists(f"{work}/save-{epoch}"):
            super().on_epoch_end(epoch, logs)


def report(*_, **__):
    if strategy.cluster_resolver.task_id == 0:
        print(f"STEP {int(model.optimizer.iterations.numpy())} at {time.time():.3f}")


# By default it would ask a cloud's metadata server about preemptions.
callbacks = [
    Backup(f"{work}/backup", save_before_preemption=False),
    keras.callbacks.LambdaCallback(on_batch_end=report),
]
model.fit(data, epochs=int(os.environ.get("EPOCHS", 10_000)), steps_per_epoch=EPOCH, callbacks=callbacks, verbose=0)
