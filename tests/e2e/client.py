"""Runs in a pod. For each task index on standard input, it computes there from a variable on task 0."""

import sys

import numpy as np

import eagerfleet as ef

with ef.connect() as ctx:
    kept = ctx.variable(np.eye(2), name="kept", device="/job:worker/task:0")
    for line in sys.stdin:
        epoch, index = map(int, line.split())
        ctx.wait_for_epoch(epoch, timeout=120)
        kept.assign_add(np.eye(2))
        with ctx.device(f"/job:worker/task:{index}"):
            print(int((kept @ kept).numpy()[0, 0]), flush=True)
