"""MultiWorkerMirroredStrategy with a bug on worker 1 at step 30. BUG=exception|hang|slow."""

import json
import os
import time

import tensorflow as tf

index, bug = json.loads(os.environ["TF_CONFIG"])["task"]["index"], os.environ["BUG"]
print("START pid", os.getpid())
strategy = tf.distribute.MultiWorkerMirroredStrategy()
train_step = tf.function(lambda: strategy.reduce("SUM", strategy.run(lambda: tf.random.normal([4])), axis=None))


def load_batch(step):
    if index == 1 and step >= 30:
        if bug == "exception":
            print({"label": 1}["lable"])
        time.sleep(1e6 if bug == "hang" else 1)


for step in range(1, 10_000):
    load_batch(step)
    train_step().numpy()
    print("STEP", step)
    time.sleep(0.02)
