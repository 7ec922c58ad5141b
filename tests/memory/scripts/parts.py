"""A mirrored training script that is put together from parts. PARTS is a JSON object, and WORK its folder."""

import hashlib
import json
import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tensorflow as tf

DEFAULTS = {
    "loop": "outside",  # outside, inside, epochs or fit
    # never; all; model: without the optimizer; chief: only that restores; rounded: `fit` from the last whole epoch
    "restore": "never",
    "steps": 60,
    "pause": 0.02,
    "dropout": False,
    "shuffle_seed": 2,
    "reads_weights_at": None,
    "crashes_at": None,
    "diverges_at": None,
    "per_call": 1,
}
parts = SimpleNamespace(**DEFAULTS | json.loads(os.environ["PARTS"]))
work, keras, EPOCH = os.environ["WORK"], tf.keras, 10
strategy = tf.distribute.MultiWorkerMirroredStrategy()
is_chief = strategy.cluster_resolver.task_id == 0
if parts.shuffle_seed is not None:
    keras.utils.set_random_seed(1)
x = np.random.default_rng(0).normal(size=(EPOCH * 32, 8)).astype("f4")
examples = tf.data.Dataset.from_tensor_slices((x, np.sin(x.sum(1, keepdims=True))))
# A script that restores starts its data again, so only an order that repeats lets its own restart be exact.
data = (
    examples.shuffle(len(x), seed=parts.shuffle_seed, reshuffle_each_iteration=parts.restore == "never")
    .repeat()
    .batch(32)
)
with strategy.scope():
    layers = [keras.layers.Dense(32, "tanh"), *[keras.layers.Dropout(0.2)] * parts.dropout, keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input([8]), *layers])
    optimizer = keras.optimizers.Adam(0.01)


def limit():
    """The test keeps the script from running ahead of its faults."""
    try:
        return int(Path(work, "limit").read_text())
    except FileNotFoundError:
        return float("inf")


def after(step):
    print("step", step)
    if step == parts.reads_weights_at:
        print("norm", float(tf.norm(model.weights[0])))
    if step == parts.diverges_at and not os.path.exists(f"{work}/diverged"):
        model.weights[0].assign(model.weights[0] * np.nan)
    if step == parts.crashes_at and not os.path.exists(f"{work}/cured"):
        raise RuntimeError("a bug in the script")
    while step >= limit():
        time.sleep(0.02)
    time.sleep(parts.pause)


def slow_down(factor):
    optimizer.learning_rate = float(optimizer.learning_rate.numpy()) / float(factor)


def fit():
    with strategy.scope():
        model.compile(optimizer, "mse", steps_per_execution=parts.per_call, metrics=["mae"])
    callbacks = [
        keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: after(int(optimizer.iterations.numpy())))
    ]
    first_epoch = 0
    if parts.restore == "rounded":
        checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
        checkpoint.restore(tf.train.latest_checkpoint(f"{work}/checkpoints"))
        first_epoch = int(optimizer.iterations.numpy()) // EPOCH
        folder = f"{work}/checkpoints" if is_chief else tempfile.mkdtemp(dir=work)
        manager = tf.train.CheckpointManager(checkpoint, folder, 2)
        callbacks += [keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: manager.save())]
    elif parts.restore == "never":
        callbacks += [
            keras.callbacks.LearningRateScheduler(lambda _, rate: float(rate) * 0.9),
            keras.callbacks.ReduceLROnPlateau("val_loss", 0.5, patience=1, min_delta=0.01),
            # So that any error in a validation shows in the weights.
            keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: slow_down(1 + logs["val_loss"] / 100)),
            keras.callbacks.EarlyStopping("val_loss", patience=1000),
            keras.callbacks.ModelCheckpoint(
                f"{work}/best{'' if is_chief else '-not'}.weights.h5", save_best_only=True, save_weights_only=True
            ),
        ]
    else:
        is_legacy = not hasattr(keras, "ops")
        callbacks += [
            keras.callbacks.BackupAndRestore(
                f"{work}/backup", delete_checkpoint=False, **{"save_before_preemption": False} if is_legacy else {}
            )
        ]
    checks = {
        "validation_data": tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(32).take(2),
        "validation_steps": 2,
    }
    extent = {"initial_epoch": first_epoch, "epochs": parts.steps // EPOCH, "steps_per_epoch": EPOCH}
    model.fit(data, callbacks=callbacks, verbose=0, **extent, **checks)


def traced_steps():
    with strategy.scope():
        optimizer.build(model.trainable_variables)
        seen = keras.metrics.Mean()

    def learn(inputs, targets):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(inputs, training=True) - targets)) / strategy.num_replicas_in_sync
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        seen.update_state(loss)
        return loss

    @tf.function
    def on_batch(batch):
        return strategy.run(learn, batch)

    @tf.function
    def on_iterator(iterator):
        loss = strategy.run(learn, next(iterator))
        for _ in tf.range(parts.per_call - 1):
            loss = strategy.run(learn, next(iterator))
        return loss

    return on_batch, on_iterator, seen


def loop():
    on_batch, on_iterator, seen = traced_steps()
    position = tf.Variable(0, trainable=False, name="position")
    saved = {"model": model, "position": position} | ({} if parts.restore == "model" else {"optimizer": optimizer})
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(**saved), f"{work}/checkpoints", 2)
    if parts.restore in ("all", "model") or (parts.restore == "chief" and is_chief):
        manager.restore_or_initialize()
    iterator = iter(strategy.experimental_distribute_dataset(data))
    while int(position) < parts.steps:
        loss = on_batch(next(iterator)) if parts.loop == "outside" else on_iterator(iterator)
        strategy.reduce("SUM", loss, axis=None)
        step = int(position.assign_add(parts.per_call))
        if step % EPOCH == 0:
            print("mean loss", float(seen.result()))
            if is_chief:
                manager.save(step)
        after(step)


def epochs():
    """Each epoch has its own iterator. Workers beside the chief save to a folder that they then remove."""
    _, on_iterator, _ = traced_steps()
    epoch, position = tf.Variable(0, name="epoch"), tf.Variable(0, name="position")
    checkpoint = tf.train.Checkpoint(model=model, epoch=epoch, position=position)
    home = f"{work}/checkpoints" if parts.restore == "model" else tempfile.mkdtemp(dir=work)
    manager = tf.train.CheckpointManager(checkpoint, home if is_chief else f"{home}/other", 1)
    if latest := tf.train.latest_checkpoint(home):
        checkpoint.restore(latest)
    distributed = strategy.experimental_distribute_dataset(data)
    while epoch.numpy() < parts.steps // EPOCH:
        iterator, losses = iter(distributed), []
        while position.numpy() < EPOCH:
            losses.append(strategy.reduce("SUM", on_iterator(iterator), axis=None))
            after(int(epoch * EPOCH + position.assign_add(1)))
        print("mean loss", float(sum(losses) / len(losses)))
        epoch.assign_add(1)
        position.assign(0)
        manager.save()
        if not is_chief:
            tf.io.gfile.rmtree(manager.directory)


{"fit": fit, "epochs": epochs}.get(parts.loop, loop)()
print("weights", hashlib.sha256(b"".join(each.tobytes() for each in model.get_weights())).hexdigest()[:16])
# No worker leaves while another needs it.
strategy.reduce("SUM", strategy.run(lambda: tf.ones([])), axis=None)
