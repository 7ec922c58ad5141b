"""Data-parallel training that loses at most a step when a task dies, and follows `eagerfleet scale`.

    eagerfleet run examples/elastic/cluster.yaml

Whatever happens on the way, it ends with the same weights, bit for bit. Two things see to that: a step's data depends
only on its number, and gradients are summed as integers, so it does not matter who computed which.
"""

import hashlib
import os
import time

import numpy as np

import eagerfleet as ef

STEPS = int(os.environ.get("STEPS", "200"))
# Stands in for a larger model's work.
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", "0"))
SHARDS, SHARD_SIZE, FEATURES, HIDDEN = 12, 32, 8, 32
LEARNING_RATE, MOMENTUM = 0.05, 0.9
FIXED_POINT = 2.0**40


def load_shard(step, shard):
    inputs = np.random.default_rng([step, shard]).normal(size=(SHARD_SIZE, FEATURES))
    return inputs, np.sin(inputs[:, 0]) + inputs[:, 1] * inputs[:, 2] / 2


def gradient_and_loss(weights, inputs, targets):
    """Of a network with one hidden layer. Its weights are one vector, and so is the result, with the loss last."""
    first, second = weights[:-HIDDEN].reshape(FEATURES, HIDDEN), weights[-HIDDEN:]
    hidden = np.maximum(inputs @ first, 0)
    errors = hidden @ second - targets
    of_first = inputs.T @ (np.outer(errors, second) * (hidden > 0))
    return np.concatenate([of_first.ravel(), errors @ hidden, [errors @ errors / 2]]) / SHARD_SIZE


def train(group):
    def take_step(step, state):
        time.sleep(STEP_SECONDS)
        total = np.zeros(state["weights"].size + 1, np.int64)
        for shard in range(group.rank, SHARDS, group.size):
            result = gradient_and_loss(state["weights"], *load_shard(step, shard))
            total += np.rint(result * FIXED_POINT).astype(np.int64)
        mean = group.all_reduce(total) / (FIXED_POINT * SHARDS)
        velocity = MOMENTUM * state["velocity"] - LEARNING_RATE * mean[:-1]
        return {"weights": state["weights"] + velocity, "velocity": velocity, "loss": mean[-1]}

    weights = np.random.default_rng(0).normal(scale=0.2, size=(FEATURES + 1) * HIDDEN)
    elastic = ef.Elastic(group, {"weights": weights, "velocity": np.zeros_like(weights), "loss": np.nan})
    for step in elastic.run(take_step, until=STEPS):
        if group.rank == 0:
            print(f"step {step} on {group.size} tasks: loss {elastic.state['loss']:.4f}", flush=True)
    # A task that starts after the others have exited has no state to show.
    if elastic.step == STEPS:
        print(f"digest {hashlib.sha256(elastic.state['weights']).hexdigest()} after {STEPS} steps", flush=True)


if __name__ == "__main__":
    with ef.join() as group:
        train(group)
