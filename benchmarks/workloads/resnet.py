"""A real-sized model under MultiWorkerMirroredStrategy: ResNet-50 on small synthetic images."""

import os
import time

import keras
import tensorflow as tf

started = time.time()
strategy = tf.distribute.MultiWorkerMirroredStrategy()
keras.utils.set_random_seed(1)
with strategy.scope():
    model = keras.applications.ResNet50(weights=None, input_shape=(64, 64, 3), classes=10, classifier_activation=None)
    optimizer = keras.optimizers.SGD(0.001, momentum=0.9)
    optimizer.build(model.trainable_variables)
folder = f"{os.environ['WORK']}/checkpoints"
manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model, optimizer=optimizer), folder, max_to_keep=1)
manager.restore_or_initialize()
print(f"BUILT after {time.time() - started:.1f} s")


@tf.function
def train_step(number):
    def replica():
        rank = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        x = tf.random.stateless_normal([8, 64, 64, 3], [number, rank])
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(
                tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(8), model(x, training=True))
            )
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    strategy.run(replica)


for step in range(int(optimizer.iterations.numpy()), int(os.environ.get("STEPS", 200))):
    train_step(tf.constant(step, tf.int64))
    if strategy.cluster_resolver.task_id == 0:
        print(f"STEP {step + 1} at {time.time():.3f}")
    if (step + 1) % 50 == 0:
        manager.save()
