"""Each task of a tf.data service, by its type in TF_CONFIG."""

import json
import os

import tensorflow as tf

service = tf.data.experimental.service
config = json.loads(os.environ["TF_CONFIG"])
job, index = config["task"]["type"], config["task"]["index"]
address, dispatcher = config["cluster"][job][index], config["cluster"]["dispatcher"][0]
port = int(address.rpartition(":")[2])

if job == "dispatcher":
    service.DispatchServer(service.DispatcherConfig(port=port)).join()

# The chief runs a worker too, for LOCAL to read from.
worker = service.WorkerServer(
    service.WorkerConfig(dispatcher, worker_address=address, port=port, heartbeat_interval_ms=200)
)
if job == "data_worker":
    worker.join()

for target in ("AUTO", "ANY", "LOCAL"):
    squares = tf.data.Dataset.range(10).map(lambda n: n * n).repeat()
    served = squares.apply(
        service.distribute(service.ShardingPolicy.OFF, f"grpc://{dispatcher}", target_workers=target)
    )
    print(target, "read", sorted({int(n) for n in served.take(100)}))
