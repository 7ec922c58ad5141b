"""More cases for the conformance client: ordinary TensorFlow and Keras code, run on remote tasks.

Usage: as for tests/conformance/eager_client.py.
"""

import sys

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops

from tests.conformance import eager_client
from tests.conformance.eager_client import LOCAL, both_callers, case, data, rejected

eager_client.CASES.clear()


def on(device, fn, *arguments):
    with tf.device(device):
        return fn(*arguments)


@case
def types_and_empty_tensors(a, b):
    numbers = [tf.cast(data(3) * 9, dtype) for dtype in (tf.float16, tf.bfloat16, tf.int8, tf.int64, tf.complex64)]
    others = [tf.constant([b"", b"\xff\x00", "é"]), tf.constant([True, False]), tf.zeros([0, 3]), tf.constant(7)]
    return [on(b, tf.identity, tf.identity(x)) for x in numbers + others]


@case
def large_tensors_between_tasks(a, b):
    x = tf.transpose(data(3000, 3000) + 1)
    return [on(b, tf.negative, x)[::500, ::500], on(b, tf.cast, x > 1, tf.bfloat16)[:40], x[:1000]]


@case
def denormals(a, b):
    tiny = tf.identity(tf.constant(1e-20)) * tf.constant(1e-20)
    return tiny > 0


@both_callers
def seeded_functions(a, b):
    def draw(device):
        with tf.device(device):
            return tf.raw_ops.RandomUniform(shape=[3], dtype=tf.float32, seed=1, seed2=2)

    first = tf.function(lambda: draw(a))
    second = tf.function(lambda: [draw(b), draw(b)])
    nested = tf.function(lambda: [first(), first()])
    return [first(), second(), first(), nested(), nested(), second()]


@case
def numerical_code(a, b):
    x = data(6, 6)
    spd = x @ tf.transpose(x) + 6 * tf.eye(6)
    values, indices = tf.math.top_k(x, 2)
    return [
        tf.linalg.solve(spd, x),
        tf.linalg.cholesky(spd),
        tf.einsum("ij,jk->ki", x, spd),
        tf.boolean_mask(x, x > 0),
        tf.where(x > 0, x, tf.cumsum(x, 1)),
        tf.one_hot(indices, 6),
        tf.clip_by_global_norm([x, values], 1.0)[0],
        tf.sort(x),
        tf.nn.moments(x, [0]),
        tf.tensor_scatter_nd_add(x, [[0, 1]], [5.0]),
    ]


@case
def sparse_and_ragged_features(a, b):
    table = tf.Variable(data(6, 3))
    ids = tf.gather(tf.RaggedTensor.from_row_lengths(tf.range(6), [1, 2, 3]), [2, 0, 2])[:, :2]
    with tf.GradientTape() as tape:
        pooled = tf.nn.embedding_lookup_sparse(table, ids.to_sparse(), None)
    return [ids.to_tensor(-1), pooled, tf.convert_to_tensor(tape.gradient(pooled, table))]


@case
def second_derivative(a, b):
    x = tf.Variable(data(4))
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            y = tf.reduce_sum(tf.sin(x) * x**3)
        first = inner.gradient(y, x)
    return [first, outer.gradient(first, x)]


@both_callers
def switch_case(a, b):
    @tf.function
    def f(index, x):
        with tf.device(a):
            return tf.switch_case(index, [lambda: x + 1, lambda: on(b, tf.exp, x), lambda: -x]) * 2

    return [f(tf.constant(index), data(3)) for index in (0, 1, 2, 9, -1)]


@both_callers
def nested_loops_on_two_tasks(a, b):
    @tf.function
    def f(n):
        with tf.device(a):
            total = tf.constant(0.0)
            for i in tf.range(n):
                for j in tf.range(i):
                    total += on(b, tf.sqrt, tf.cast(i * j, tf.float32))
            return total

    return [f(tf.constant(n)) for n in (0, 1, 6)]


@both_callers
def loop_in_a_branch_not_taken(a, b):
    @tf.function
    def f(x, n):
        with tf.device(a):
            if n > 2:
                for _ in tf.range(n):
                    x = on(b, tf.tanh, x) + 1
            return x * 2

    return [f(data(2), tf.constant(n)) for n in (1, 30)]


@both_callers
def gradient_of_a_loop_with_a_branch(a, b):
    @tf.function
    def f(x):
        with tf.device(a), tf.GradientTape() as tape:
            tape.watch(x)
            y = x
            for i in tf.range(4):
                y = tf.sin(y) if i % 2 == 0 else y * x
        return tape.gradient(y, x)

    return f(data(3))


@both_callers
def map_and_scan(a, b):
    @tf.function
    def f(x):
        with tf.device(a):
            return tf.map_fn(lambda row: on(b, tf.reduce_sum, row), x), tf.scan(lambda total, row: total * 0.5 + row, x)

    return f(data(5, 3))


@both_callers
def effects_keep_their_order(a, b):
    near, far = on(a, tf.Variable, 1.0), on(b, tf.Variable, 2.0)

    @tf.function
    def swap():
        before = near.read_value()
        with tf.control_dependencies([near.assign(far * 3)]):
            far.assign_add(before)

    outer = tf.function(lambda: [swap(), swap(), near + far][-1])
    return [outer(), outer(), near.read_value(), far.read_value()]


@case
def variable_of_the_client(a, b):
    v = on(LOCAL, tf.Variable, [1.0, 2.0])
    f = tf.function(lambda x: tf.cond(x[0] > 0, lambda: v.assign_add(x) * x, lambda: x) + v)
    return [f(tf.constant([1.0, 1.0])), f(tf.constant([-1.0, 1.0])), v + 0]


@case
def arguments_and_results_on_other_tasks(a, b):
    x, y = on(b, tf.square, data(3)), on(b, tf.exp, data(3))
    far, near, other = tf.function(lambda x, y: (on(b, tf.add, x, y), x * y, on(LOCAL, tf.subtract, x, y) + 1))(x, y)
    return [far, near, far + near + other, tf.function(lambda x: x)(y), far.backing_device == b]


@case
def packed_variables(a, b):
    near, far = on(a, tf.Variable, 1.0), on(b, tf.Variable, 20.0)
    if a == LOCAL:
        return near + 2 * far
    packed = ops.pack_eager_tensors([near.handle, far.handle])

    def read():
        return tf.raw_ops.ReadVariableOp(resource=packed, dtype=tf.float32)

    return tf.function(lambda: on(a, read) + 2 * on(b, read))()


@both_callers
def failed_assertion(a, b):
    @tf.function
    def f(x):
        with tf.device(b):
            tf.debugging.assert_positive(x, message="x")
        return on(a, tf.sqrt, x)

    return [rejected(lambda: f(tf.constant([-1.0]))), f(tf.constant([4.0]))]


@both_callers
def failure_ends_an_endless_loop(a, b):
    @tf.function
    def f(x, index):
        with tf.device(a):
            (y,) = tf.while_loop(lambda y: y > 0, lambda y: (y + 1,), (x,))
        return y + on(b, tf.gather, [1.0, 2.0], index)

    start = 0.0 if a == LOCAL else 1.0  # On one device, nothing says that the failure gets its turn.
    return [rejected(lambda: f(tf.constant(start), tf.constant(9))), f(tf.constant(0.0), tf.constant(1))]


@case
def failure_on_the_client_ends_the_function(a, b):
    f = tf.function(lambda x, index: on(LOCAL, tf.gather, x * 2, index) + 1)
    return [rejected(lambda: f(data(2), tf.constant(9))), f(data(2), tf.constant(1))]


@case
def async_mode(a, b):
    with tf.experimental.async_scope():
        x = data(3)
        for _ in range(20):
            x = on(b, tf.tanh, x) + 1
    return x


def seeded(model, shape):
    model.build(shape)
    for seed, weight in enumerate(model.trainable_weights):
        weight.assign(data(*weight.shape, seed=seed) * 0.3)
    return model


def train(model, optimizer, x, y, wrap=lambda step: step):
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer.build(model.trainable_variables)

    @wrap
    def step():
        with tf.GradientTape() as tape:
            loss = loss_of(y, model(x, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return [[step() for _ in range(3)], model(x)]


@case
def keras_dense_eagerly(a, b):
    layers = [keras.layers.Dense(8, "gelu"), keras.layers.LayerNormalization(), keras.layers.Dense(3)]
    model = seeded(keras.Sequential(layers), (None, 4))
    return train(model, keras.optimizers.Adam(0.01), data(6, 4), tf.range(6) % 3)


@case
def keras_convolution_in_a_function(a, b):
    layers = [keras.layers.Conv2D(2, 3, use_bias=False), keras.layers.BatchNormalization(), keras.layers.MaxPool2D()]
    model = seeded(keras.Sequential([*layers, keras.layers.Flatten(), keras.layers.Dense(3)]), (None, 6, 6, 1))
    return train(model, keras.optimizers.SGD(0.01, momentum=0.9), data(4, 6, 6, 1), tf.range(4) % 3, tf.function)


@case
def keras_recurrent_model_on_another_task(a, b):
    with tf.device(b):
        layers = [keras.layers.Embedding(9, 4), keras.layers.LSTM(3), keras.layers.Dense(3)]
        model = seeded(keras.Sequential(layers), (None, 5))
    x = tf.reshape(tf.range(20) % 9, [4, 5])
    return train(model, keras.optimizers.RMSprop(0.01), x, tf.range(4) % 3, tf.function)


@case
def keras_fit(a, b):
    model = seeded(keras.Sequential([keras.layers.Dense(4, "relu"), keras.layers.Dense(1)]), (None, 3))
    model.compile("adam", "mse", metrics=["mae"])
    x = np.random.default_rng(0).normal(size=(16, 3)).astype("float32")
    with tf.device(LOCAL):
        history = model.fit(x, x[:, :1], batch_size=8, epochs=2, shuffle=False, verbose=0).history
    return [tf.identity(history["loss"]), model(x)]


if __name__ == "__main__":
    sys.exit(eager_client.main())
