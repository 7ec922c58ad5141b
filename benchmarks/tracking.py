"""What counting steps costs: python -m benchmarks.tracking

The cost is far below the noise of a 20 ms step, so it is taken from steps that do next to nothing.
"""

import contextlib
import statistics
import sys
import tempfile
import time

import psutil

from tests.support.local import LocalCluster, find_task

TURNS, TURN_SECONDS, STEP_SECONDS = 12, 1.5, 0.02
SCRIPT = """
import statistics, sys, time
import tensorflow as tf

model = tf.keras.Sequential([tf.keras.Input([2]), *(tf.keras.layers.Dense(2) for _ in range(10))])
optimizer = tf.keras.optimizers.Adam()

@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(tf.ones([1, 2])))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

beat = __import__("eagerfleet").beat if sys.argv[1] == "beat" else bool
while True:
    times = []
    for number in range(100):
        began = time.perf_counter()
        step()
        beat(number)
        times.append(time.perf_counter() - began)
    print("STEP TAKES", statistics.median(times))
"""
SIDES = ("nothing", "trackSteps", "beat")


def main() -> None:
    clusters, programs, seconds = {}, {}, {side: [] for side in SIDES}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        try:
            for side in SIDES:
                job = {"command": [sys.executable, "-c", SCRIPT, side], "gracePeriod": "0s"}
                clusters[side] = LocalCluster(
                    folder, {"worker": job}, trackSteps=side == "trackSteps", failureTimeout="2m"
                )
                clusters[side].wait_for_line("STEP TAKES", count=3)
                programs[side] = psutil.Process(find_task(clusters[side].status(), "worker/0")["enginePid"])
                programs[side].suspend()
            for side in SIDES * TURNS:
                known = len(clusters[side].matches("STEP TAKES"))
                programs[side].resume()
                time.sleep(TURN_SECONDS)
                programs[side].suspend()
                seconds[side] += [float(each[1]) for each in clusters[side].matches(r"STEP TAKES (\S+)")[known:]]
        finally:
            for cluster in clusters.values():
                cluster.__exit__()
    plain = statistics.median(seconds["nothing"])
    print("| Counted by | A step, µs | More than without | Of a 20 ms step |\n|---|---|---|---|")
    for side in SIDES:
        step = statistics.median(seconds[side])
        print(f"| {side} | {step * 1e6:.0f} | {(step - plain) * 1e6:.0f} | {(step - plain) / STEP_SECONDS:.2%} |")


if __name__ == "__main__":
    main()
