"""`numpy` tasks beside TensorFlow's own server, both driven by stock TensorFlow.

Usage: python -m benchmarks.eager [start] [ops] [ps]
"""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing

import psutil

from eagerfleet.lowlevel.cluster import Endpoint, Follower
from eagerfleet_proto.control.membership import Task
from eagerfleet_runtime.reservation import Reservation
from tests.support.engines import Engines
from tests.support.local import LocalCluster, find_task

SECONDS_PER_ROW = 8
STARTS = 3
STOCK_SERVER = """
import json, sys
import tensorflow as tf
server = tf.distribute.Server(json.loads(sys.argv[1]), job_name=sys.argv[2], task_index=0)
print(flush=True)
sys.stdin.read()
"""


def start_stock_server(stack, job):
    """Returns its address and its process, once it serves."""
    port = stack.enter_context(Reservation("127.0.0.1")).port
    address = f"127.0.0.1:{port}"
    command = [sys.executable, "-c", STOCK_SERVER, json.dumps({job: [address]}), job]
    process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    stack.callback(process.kill)
    if not process.stdout.readline():
        raise RuntimeError("TensorFlow's server did not start")
    return address, process


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def side_by_side(stock, ours):
    """The medians of two measurements, which take turns."""
    stock(), ours()
    rounds = []
    deadline = time.monotonic() + SECONDS_PER_ROW
    while time.monotonic() < deadline:
        rounds.append((stock(), ours()))
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def resident(*pids):
    time.sleep(1)
    return sum(psutil.Process(pid).memory_info().rss for pid in pids) / 2**20


def start():
    """Ours runs from the request to scale up until the membership has the engine, so the operator counts too."""
    rounds = []
    with tempfile.TemporaryDirectory() as directory, LocalCluster(directory, {"worker": {}}) as cluster:
        cluster.ready()
        with closing(Follower(Endpoint(cluster.address, cluster.token))) as follower:
            for number in range(1, STARTS + 1):
                with ExitStack() as stack:
                    started = time.perf_counter()
                    _, process = start_stock_server(stack, "worker")
                    stock = time.perf_counter() - started, resident(process.pid)
                task, started = Task("worker", number), time.perf_counter()
                cluster.scale("worker", number + 1)
                if not follower.wait(lambda now, task=task: task in now.slots and now.slots[task].incarnation, 60):
                    raise RuntimeError(f"{task} did not start")
                seconds = time.perf_counter() - started
                processes = find_task(cluster.ready(), str(task))
                rounds.append((*stock, seconds, resident(processes["pid"], processes["enginePid"])))
    stock_time, stock_memory, our_time, our_memory = (statistics.median(each) for each in zip(*rounds, strict=True))
    yield "Start to serving, agent and engine", stock_time * 1e3, our_time * 1e3, "ms", 1 / 6
    yield "Idle memory, agent and engine", stock_memory, our_memory, "MiB", 1 / 5


def in_process(stack, serve, *arguments):
    """Runs `serve(pipe, *arguments)` with a TensorFlow context of its own, and returns what asks it for a figure."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    stack.enter_context(ours)
    process = context.Process(target=serve, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    stack.callback(process.join)
    stack.callback(process.kill)

    def ask(*question):
        ours.send(question)
        return ours.recv()

    return ask


def serve_ops(pipe, cluster):
    import tensorflow as tf

    tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(cluster))

    def chain(x, length):
        y = x
        for _ in range(length):
            y = tf.add(y, x)
        return y.numpy()

    while True:
        job, work = pipe.recv()
        with tf.device(f"/job:{job}/task:0"):
            small = tf.fill([4], 1.0) + 1
            small.numpy()
            if work == "fetch":
                large = tf.fill([4 << 20], 1.0)
                large[0].numpy()
                pipe.send(timed(large.numpy))
            else:
                pipe.send(statistics.median(timed(lambda x=small, n=work: chain(x, n)) for _ in range(1 + 50 // work)))


def ops():
    with ExitStack() as stack:
        cluster = stack.enter_context(Engines(ours=1)).cluster | {"stock": [start_stock_server(stack, "stock")[0]]}
        ask = in_process(stack, serve_ops, cluster)
        for title, work, target in (
            ("One small op and its result", 1, 1.3),
            ("100 streamed ops", 100, 1.5),
            ("Fetching 16 MiB", "fetch", 3),
        ):
            stock, ours = side_by_side(lambda work=work: ask("stock", work), lambda work=work: ask("ours", work))
            yield title, stock * 1e3, ours * 1e3, "ms", target


def serve_steps(pipe, cluster):
    """Trains an embedding and two dense layers with Keras's Adam, whose arithmetic TensorFlow places on the ps."""
    import keras
    import tensorflow as tf

    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(tf.train.ClusterSpec(cluster), rpc_layer="grpc")
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        layers = keras.layers
        model = keras.Sequential(
            [layers.Embedding(1000, 16), layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(1)]
        )
        model.build((None, 8))
        optimizer = keras.optimizers.Adam()
        optimizer.build(model.trainable_variables)

    def replica_step():
        ids = tf.random.uniform([32, 8], 0, 1000, tf.int32)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(ids) - tf.cast(ids[:, :1], tf.float32) / 1000))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    step = tf.function(lambda: strategy.run(replica_step))

    def steps(count):
        for _ in range(count):
            coordinator.schedule(step)
        coordinator.join()

    while True:
        pipe.recv()
        pipe.send(timed(lambda: steps(20)) / 20)


def ps():
    with ExitStack() as stack:
        servers = [start_stock_server(stack, "ps")[0]], stack.enter_context(Engines(ps=1)).cluster["ps"]
        clusters = [{"ps": each, "worker": [start_stock_server(stack, "worker")[0]]} for each in servers]
        stock, ours = side_by_side(*(in_process(stack, serve_steps, cluster) for cluster in clusters))
        yield "A ParameterServerStrategy step", stock * 1e3, ours * 1e3, "ms", 1.0


def main():
    groups = {"start": start, "ops": ops, "ps": ps}
    if not set(sys.argv[1:]) <= groups.keys():
        sys.exit(__doc__)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    print("| Work | TensorFlow | `numpy` | Ratio | Target |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or groups:
        for title, stock, ours, unit, target in groups[name]():
            print(
                f"| {title} | {stock:.4g} {unit} | {ours:.4g} {unit} | {ours / stock:.2f} | {target:.2f} |", flush=True
            )


if __name__ == "__main__":
    main()
