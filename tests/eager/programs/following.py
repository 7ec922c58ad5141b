"""A TensorFlow program that follows its Cluster. It reads an epoch from each line, and answers with what it sees."""

import json
import sys

import tensorflow as tf

import eagerfleet as ef
import eagerfleet.tensorflow


def main():
    with eagerfleet.tensorflow.connect() as cluster:
        with tf.device("/job:worker/task:0"):
            steps = tf.Variable(0)

        @tf.function
        def step(device):
            with tf.device(device):
                return tf.identity(steps.assign_add(1) * 10)

        for line in sys.stdin:
            try:
                cluster.wait_for_epoch(int(line), timeout=120)
                results = [step(device) for device in cluster.devices()]
                print(json.dumps([[each.backing_device, int(each)] for each in results]), flush=True)
            except (tf.errors.OpError, ef.Error) as error:
                print(json.dumps(type(error).__name__), flush=True)


if __name__ == "__main__":
    main()
