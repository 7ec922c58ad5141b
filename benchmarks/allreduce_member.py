"""One process of benchmarks.allreduce. It needs nothing but NumPy and the library that it measures."""

import json
import socket
import sys
import time
import tracemalloc

import numpy as np


def with_eagerfleet(_):
    import eagerfleet as ef

    group = ef.join()
    return lambda array: lambda: group.all_reduce(array, in_place=True)


def with_gloo(place):
    import torch
    import torch.distributed as distributed

    distributed.init_process_group("gloo", f"file://{place['file']}", rank=place["rank"], world_size=place["size"])

    def prepare(array):
        tensor = torch.from_numpy(array)

        def reduce_in_place():
            distributed.all_reduce(tensor)
            return tensor

        return reduce_in_place

    return prepare


def with_tensorflow(place):
    import tensorflow as tf
    from tensorflow.python.eager import context
    from tensorflow.python.ops import collective_ops

    cluster = tf.train.ClusterSpec({"worker": place["addresses"]}).as_cluster_def()
    server = tf.train.ServerDef(cluster=cluster, job_name="worker", task_index=place["rank"], protocol="grpc")
    server.default_session_config.experimental.collective_group_leader = "/job:worker/replica:0/task:0"
    context.context().enable_collective_ops(server)

    def prepare(array):
        tensor = tf.constant(array)

        @tf.function(autograph=False)
        def reduce(value):
            return collective_ops.all_reduce_v2(value, place["size"], 1, array.size, communication_hint="ring")

        traced = reduce.get_concrete_function(tensor)
        return lambda: traced(tensor)

    return prepare


def main(library, port, place="{}"):
    prepare = globals()[f"with_{library}"](json.loads(place))
    with socket.create_connection(("127.0.0.1", int(port))) as link, link.makefile("rw", 1) as driver:
        print(library, file=driver, flush=True)
        for line in driver:
            verb, number = line.split()
            if verb == "prepare":
                reduce = None
                reduce = prepare(np.ones(int(number) // 4, np.float32))
                # This sees all that Python and NumPy allocate, which says nothing of the other libraries.
                if library == "eagerfleet":
                    tracemalloc.start()
                result = np.asarray(reduce())
                _, extra = tracemalloc.get_traced_memory()
                tracemalloc.stop()
                answer = {"extra": extra, "sums": [float(result.min()), float(result.max())]}
                del result
            else:
                start = time.perf_counter()
                for _ in range(int(number)):
                    reduce()
                answer = (time.perf_counter() - start) / int(number)
            print(json.dumps(answer), file=driver, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
