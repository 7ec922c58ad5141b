"""What users run today: a StatefulSet of our own server, and the plain pods of a TFJob."""

import json
import os
from typing import Any

from eagerfleet_hooks.channel import Update, encode
from eagerfleet_proto.stubs.control_pb2 import MembershipUpdate

Object = dict[str, Any]

# Stands where the agent would, and does nothing but start the server and end with it or on SIGTERM.
LAUNCHER = """
import os, random, signal, socket, subprocess, sys
from eagerfleet_hooks import channel
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
ours, theirs = socket.socketpair()
config = channel.Configure("0.0.0.0", 2222, random.getrandbits(62), "m", [], [])
ours.sendall(channel.encode(config) + channel.encode(channel.Admit(["0.0.0.0/0"])) + sys.argv[1].encode())
os.environ[channel.DESCRIPTOR] = str(theirs.fileno())
sys.exit(subprocess.call([sys.executable, "-m", "eagerfleet_worker.numpy_engine"], pass_fds=[theirs.fileno()]))
"""


def preferring(node: str) -> Object:
    """For a pod spec. The nodes that get cut off are tainted, so that nothing else lands there."""
    preference = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {
        "tolerations": [{"key": "victim", "value": node}],
        "affinity": {
            "nodeAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}]
            }
        },
    }


def headless_service(name: str) -> Object:
    spec = {"clusterIP": "None", "selector": {"app": name}, "ports": [{"port": 2222}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def stateful_set(name: str, placement: Object) -> list[Object]:
    update = MembershipUpdate(uid="u", epoch=1, jobs=[{"name": "victim", "size": 1}], slots=[{"job": "victim"}])
    seat = encode(Update(update.SerializeToString(), "victim/0", b"key")).decode()
    container = {
        "name": "server",
        "image": os.environ["IMAGE"],
        "command": ["python", "-c", LAUNCHER, seat],
    }
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **placement}}
    spec = {"serviceName": name, "selector": {"matchLabels": {"app": name}}, "template": template}
    return [
        headless_service(name),
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec},
    ]


def tf_job(namespace: str, sizes: dict[str, int], job: Object, placement: Object) -> list[Object]:
    """`job` is one of ours, whose template, image, command and variables are used. `placement` is for worker 1."""
    cluster = {kind: [f"{kind}-{index}.{namespace}.svc:2222" for index in range(size)] for kind, size in sizes.items()}
    objects = []
    for kind, index in ((kind, index) for kind, size in sizes.items() for index in range(size)):
        name, config = f"{kind}-{index}", json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})
        env = [
            {"name": key, "value": value}
            for key, value in (job["env"] | {"TF_CONFIG": config, "PYTHONUNBUFFERED": "1"}).items()
        ]
        spec = job["template"]["spec"] | {"restartPolicy": "OnFailure"} | (placement if name == "worker-1" else {})
        spec["containers"] = [spec["containers"][0] | {"image": job["image"], "command": job["command"], "env": env}]
        objects += [
            headless_service(name),
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec},
        ]
    return objects
