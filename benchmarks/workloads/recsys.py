"""A recommender after the "Parameter server training" tutorial. It needs tf_keras.

MODE=loop|fit, OPT=adam|adagrad, USERS=rows of the embedding, SAVE_STEPS, INPUT_SECONDS=the wait for each batch.
With TIMES set, each step prints when it ends. It trains until the file $WORK/stop exists.
"""

import os
import sys

import tensorflow as tf
from tensorflow.python.data.experimental.ops import testing

keras, MODE = tf.keras, os.environ.get("MODE", "loop")
EPOCHS, PER_EPOCH, STOP = 1_000_000, 100, os.environ["WORK"] + "/stop"
USERS, SAVE_STEPS = int(os.environ.get("USERS", 5000)), int(os.environ.get("SAVE_STEPS", 300))
print("START pid", os.getpid())
resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if resolver.task_type in ("worker", "ps"):
    os.environ["GRPC_FAIL_FAST"] = "use_caller"
    tf.distribute.Server(
        resolver.cluster_spec(), job_name=resolver.task_type, task_index=resolver.task_id, protocol="grpc"
    ).join()

os.environ["GRPC_FAIL_FAST"] = "use_caller"
shards = tf.distribute.experimental.partitioners.FixedShardsPartitioner(2)
strategy = tf.distribute.ParameterServerStrategy(resolver, variable_partitioner=shards)
ITEMS = [f"item{i}" for i in range(200)]
with strategy.scope():
    user, item = keras.Input((), dtype="string"), keras.Input((), dtype="string")
    u = keras.layers.Embedding(USERS, 16)(keras.layers.Hashing(USERS)(user))
    i = keras.layers.Embedding(len(ITEMS) + 1, 16)(keras.layers.StringLookup(vocabulary=ITEMS)(item))
    hidden = keras.layers.Dense(32, activation="relu")(keras.layers.Concatenate()([u, i]))
    model = keras.Model([user, item], keras.layers.Dense(1)(hidden))
    family = keras.optimizers.legacy if os.environ.get("LEGACY_OPT") else keras.optimizers
    optimizer = family.Adam(0.01) if os.environ.get("OPT", "adam") == "adam" else family.Adagrad(0.1)
    auc = keras.metrics.AUC(from_logits=True)
    if MODE == "fit":
        model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True), metrics=[auc])
    elif hasattr(optimizer, "build"):
        optimizer.build(model.trainable_variables)


def dataset_fn(context):
    def example(n):
        u, i = n % 1000, (n // 1000) % 200
        return (tf.strings.as_string(u), "item" + tf.strings.as_string(i)), tf.cast(
            [(u % 2 == 0) & (i % 3 != 0)], tf.float32
        )

    batches = tf.data.Dataset.random().map(example).batch(64)
    if seconds := float(os.environ.get("INPUT_SECONDS", 0)):
        batches = batches.apply(testing.sleep(int(seconds * 1e6)))
    return batches.prefetch(2)


if MODE == "fit":

    def on_epoch_end(epoch, logs):
        print(f"STEP {optimizer.iterations.numpy()} auc {logs['auc']:.3f} workers {strategy.extended._num_workers}")
        model.stop_training = os.path.exists(STOP)

    report = keras.callbacks.LambdaCallback(on_epoch_end=on_epoch_end)
    # save_before_preemption=True would probe the cloud's metadata address.
    backup = keras.callbacks.BackupAndRestore(os.environ["WORK"] + "/backup", save_before_preemption=False)
    model.fit(
        keras.utils.experimental.DatasetCreator(dataset_fn),
        epochs=EPOCHS,
        steps_per_epoch=PER_EPOCH,
        callbacks=[report, backup],
        verbose=0,
    )
else:
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)

    @tf.function
    def step_fn(iterator):
        def replica_fn(features, labels):
            with tf.GradientTape() as tape:
                logits = model(list(features), training=True)
                loss = tf.nn.compute_average_loss(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))
            optimizer.minimize(loss, model.trainable_variables, tape=tape)
            auc.update_state(labels, logits)
            return loss

        loss = strategy.reduce("SUM", strategy.run(replica_fn, args=next(iterator)), axis=None)
        if "TIMES" in os.environ:
            with tf.control_dependencies([loss]):
                tf.print("AT", tf.strings.as_string(tf.timestamp(), precision=4), output_stream=sys.stdout)
        return loss

    iterator = iter(
        coordinator.create_per_worker_dataset(
            tf.function(lambda: strategy.distribute_datasets_from_function(dataset_fn))
        )
    )
    manager = tf.train.CheckpointManager(
        tf.train.Checkpoint(model=model, optimizer=optimizer), os.environ["WORK"] + "/ckpt", 2
    )
    manager.restore_or_initialize()
    print("RESUMED", int(optimizer.iterations.numpy()))
    while not os.path.exists(STOP):
        step = int(optimizer.iterations.numpy())
        auc.reset_state()
        for _ in range(20):
            coordinator.schedule(step_fn, args=(iterator,))
        coordinator.join()
        now = int(optimizer.iterations.numpy())
        print(f"STEP {now} auc {float(auc.result()):.3f} workers {strategy.extended._num_workers}")
        if now // SAVE_STEPS > step // SAVE_STEPS or not manager.latest_checkpoint:
            print("SAVED", manager.save())
model.save(os.environ["WORK"] + "/export")
print("ALL DONE")
