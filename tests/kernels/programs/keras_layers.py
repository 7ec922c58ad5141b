"""Runs Keras' layers, losses and optimizers here and on a task, forward and backward, and prints what differs.

Usage: CLUSTER='{"worker": ["HOST:PORT"]}' python -m tests.kernels.programs.keras_layers eager|function [NAME...]
"""

import json
import os
import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers as kl

HERE, THERE = "/job:localhost/replica:0/task:0", "/job:worker/task:0"
SEQUENCE, IMAGE, VOLUME = (2, 5, 4), (2, 6, 6, 4), (2, 4, 4, 4, 2)
ACTIVATIONS = ["relu", "relu6", "elu", "selu", "gelu", "silu", "mish", "tanh", "softplus", "hard_silu", "softmax"]

MODELS = {
    "dense": (SEQUENCE[1:], lambda: [kl.Dense(4, name) for name in ACTIVATIONS] + [kl.PReLU(), kl.LeakyReLU()]),
    "dropout": (SEQUENCE, lambda: [kl.Dropout(0.3, seed=1), kl.GaussianNoise(0.1, seed=2), kl.Dense(2)]),
    "convolution": (
        IMAGE,
        lambda: [
            *(kl.ZeroPadding2D(), kl.Conv2D(4, 3, activation="relu"), kl.Conv2D(4, 2, padding="same", dilation_rate=2)),
            *(kl.BatchNormalization(), kl.DepthwiseConv2D(2, activation="relu6"), kl.SeparableConv2D(3, 2)),
            *(kl.MaxPool2D(), kl.Conv2DTranspose(2, 3, 2), kl.AveragePooling2D(2, 1, "same"), kl.GlobalMaxPool2D()),
        ],
    ),
    "one and three axes": (
        VOLUME,
        lambda: [kl.Conv3D(4, 2), kl.MaxPool3D(2, 1), kl.Reshape((8, 4)), kl.Conv1D(2, 2, padding="causal")],
    ),
    "resizing": (
        IMAGE,
        lambda: [kl.Dense(2), kl.UpSampling2D(), kl.UpSampling2D(2, interpolation="bilinear"), kl.Cropping2D(2)],
    ),
    "normalization": (
        SEQUENCE,
        lambda: [kl.Dense(4), kl.LayerNormalization(), kl.GroupNormalization(2), kl.UnitNormalization()],
    ),
    "recurrent": (SEQUENCE, lambda: [kl.Masking(), kl.GRU(3, return_sequences=True), kl.Bidirectional(kl.LSTM(2))]),
    "attention": (SEQUENCE, lambda: [SelfAttention(), kl.GlobalAveragePooling1D()]),
    "embedding": ((2, 5), lambda: [kl.Lambda(lambda x: tf.cast(x * 9, tf.int32)), kl.Embedding(9, 4), kl.Flatten()]),
    "half precision": (SEQUENCE, lambda: [kl.Dense(4, dtype="mixed_bfloat16"), kl.Dense(2, dtype="mixed_float16")]),
}
OPTIMIZERS = ["adamw", "nadam", "lion", "adafactor", "ftrl", "adadelta", "adagrad", "adamax", "rmsprop", "lamb"]
LOSSES = ["huber", "log_cosh", "binary_crossentropy", "categorical_crossentropy", "kl_divergence", "cosine_similarity"]


class SelfAttention(kl.Layer):
    def build(self, shape):
        self.attention = kl.MultiHeadAttention(2, 3, use_bias=False)
        self.attention.build(shape, shape)

    def call(self, x):
        return x + self.attention(x, x, use_causal_mask=True)


def train(name, device, mode):
    """The output, the gradients, and the weights after a step."""
    shape, layers = MODELS[name]
    number = list(MODELS).index(name)
    keras.utils.set_random_seed(0)
    with tf.device(device):
        x = tf.random.stateless_uniform(shape, [1, 2])
        model = keras.Sequential([keras.Input(shape[1:]), *layers()])
        optimizer = keras.optimizers.get(OPTIMIZERS[number])
        optimizer.build(model.trainable_variables)

    def step():
        with tf.device(device):
            with tf.GradientTape() as tape:
                y = tf.cast(model(x, training=True), tf.float32)
                target = tf.random.stateless_uniform(tf.shape(y), [3, 4])
                loss = tf.reduce_mean(keras.losses.get(LOSSES[number % len(LOSSES)])(target, tf.sigmoid(y)))
            gradients = tape.gradient(loss, model.trainable_variables)
            inference = model(x)
            optimizer.apply(gradients, model.trainable_variables)
            return [y, inference, *map(tf.convert_to_tensor, gradients)]

    results = step() if mode == "eager" else tf.function(step, autograph=False)()
    return [np.asarray(result, np.float64) for result in [*results, *model.get_weights()]]


def main(mode, *names):
    tf.config.experimental_connect_to_cluster(
        tf.train.ClusterSpec(json.loads(os.environ["CLUSTER"])), make_master_device_default=False
    )
    for name in names or MODELS:
        tolerance = 5e-2 if name == "half precision" else 5e-3
        try:
            for ours, theirs in zip(train(name, THERE, mode), train(name, HERE, mode), strict=True):
                np.testing.assert_allclose(ours, theirs, tolerance, tolerance / 2)
            print(name, "matches")
        except (tf.errors.OpError, AssertionError) as error:
            print(name, "differs:", error)


if __name__ == "__main__":
    main(*sys.argv[1:])
