"""Fits a line on a Cluster's workers, with weights that outlive any one of them.

eagerfleet run examples/cluster.yaml -- python examples/client.py
"""

import numpy as np

import eagerfleet as ef

STEPS = 60
TRUTH = np.array([[2.0], [-3.0]], np.float32)

with ef.connect() as ctx:
    weights = ctx.variable(np.zeros_like(TRUTH), name="weights", device="/job:worker/task:0", copies=2)

    @ctx.function
    def loss_and_gradient(w, x, y):
        with ctx.gradient_tape() as tape:
            tape.watch(w)
            loss = ((x @ w - y) ** 2).mean()
        return loss, tape.gradient(loss, w)

    for step in range(STEPS):
        x = np.random.default_rng(step).standard_normal((32, 2), np.float32)
        workers = ctx.tasks("worker")
        try:
            with ctx.device(workers[step % len(workers)]):
                loss, gradient = loss_and_gradient(weights.read(), x, x @ TRUTH)
            weights.assign_sub(0.1 * gradient.numpy())
            if step % 10 == 0:
                print(f"step {step}: loss {float(loss):.5f} on {loss.device}")
        except ef.TaskLostError as error:
            print(f"step {step} is skipped: {error}")

    print("weights:", weights.numpy().ravel().round(2))
