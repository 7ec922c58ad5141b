"""The client of the recovery benchmark, in a pod or beside a local Cluster.

For each line on standard input it says "armed", and then prints the time of the first op that a successor has served.
"""

import contextlib
import socket
import sys
import time

import grpc

import eagerfleet as ef
from eagerfleet_proto import rpc
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.tensorflow import eager_rpc
from eagerfleet_proto.tensorflow.serverdef import server_def

DEVICE = "/job:victim/task:0"
LIMIT_SECONDS = 400


def compute(context: ef.Context) -> ef.Tensor:
    with context.device(DEVICE):
        result = context.constant(1.0) + 1
    assert result.numpy() == 2
    return result


def follow_cluster() -> None:
    with ef.connect(timeout=LIMIT_SECONDS) as context:
        for _ in sys.stdin:
            held = compute(context)
            print("armed", flush=True)
            with contextlib.suppress(ef.TaskLostError):
                while True:
                    with context.device(DEVICE):
                        (held + 1).numpy()
                    time.sleep(0.01)
            compute(context)
            print(time.time(), flush=True)


def look_up(host: str) -> tuple[str, int] | None:
    """Resolves the name anew each time, which is kinder to the baseline than gRPC's own 30 s."""
    with contextlib.suppress(OSError, grpc.RpcError):
        address = f"{socket.gethostbyname(host)}:2222"
        with grpc.insecure_channel(address, rpc.CHANNEL_OPTIONS) as channel:
            status = eager_rpc.GET_STATUS.on(channel)(eager_rpc.GET_STATUS.request(), timeout=1)
        return address, status.device_attributes[0].incarnation
    return None


def follow_name(host: str) -> None:
    for _ in sys.stdin:
        while not (old := look_up(host)):
            time.sleep(0.1)
        print("armed", flush=True)
        began = time.monotonic()
        while (waited := time.monotonic() - began) < LIMIT_SECONDS:
            if (new := look_up(host)) and new[1] != old[1]:
                with ef.Context() as context:
                    context.set_server_def(server_def({Task("victim", 0): new[0]}, Task("client", 0)))
                    compute(context)
                break
            time.sleep(max(0.02, waited / 100))
        print(time.time(), flush=True)


if __name__ == "__main__":
    follow_name(sys.argv[1]) if sys.argv[1:] else follow_cluster()
