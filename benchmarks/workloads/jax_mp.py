"""Multi-process JAX on CPU. It trains until the file $WORK/stop exists."""

import os
import time

import jax
import numpy as np
from jax.experimental import multihost_utils

# No auto-detection: it may probe a cloud's metadata address.
jax.distributed.initialize(
    f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}",
    int(os.environ["WORLD_SIZE"]),
    int(os.environ["RANK"]),
    cluster_detection_method="deactivate",
)
work = os.environ["WORK"]
first = int(np.loadtxt(f"{work}/step")) if os.path.exists(f"{work}/step") else 0
for step in range(first + 1, 1_000_000):
    stops = multihost_utils.process_allgather(np.float32(os.path.exists(f"{work}/stop")))
    print(
        f"STEP {step} rank {jax.process_index()} of {stops.size} pid {os.getpid()} x {np.random.random():.6f}\n", end=""
    )
    time.sleep(0.05)
    if jax.process_index() == 0 and step % 20 == 0:
        np.savetxt(f"{work}/step.tmp", [step])
        os.replace(f"{work}/step.tmp", f"{work}/step")
    if stops.any():
        break
print("ALL DONE")
