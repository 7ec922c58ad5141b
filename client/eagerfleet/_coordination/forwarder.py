"""The process behind a LeaderRelay. It prints its address, and serves until its standard input closes."""

import math
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from eagerfleet._cluster.endpoint import find_endpoint
from eagerfleet._coordination.calls import CoordinatorCalls, Refusal
from eagerfleet_proto import rpc
from eagerfleet_proto.control.coordination_rpc import TENSORFLOW_SERVICE
from eagerfleet_runtime.peer_uid import is_own_user_at
from eagerfleet_runtime.timing import Deadline

HOST = "127.0.0.1"
MAX_CALLS = 64


class Forwarder(grpc.GenericRpcHandler):
    """Passes calls to TensorFlow's CoordinationService on to the coordinator, and adds the task's token."""

    def __init__(self, calls: CoordinatorCalls) -> None:
        self.port = 0
        self._calls = calls

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        """The handler for a method of that service, or None for any other."""
        path = handler_call_details.method

        def forward(request: bytes, context: grpc.ServicerContext) -> bytes:
            if not is_own_user_at(rpc.split_address(context.peer().removeprefix("ipv4:")), (HOST, self.port)):
                context.abort(grpc.StatusCode.PERMISSION_DENIED, "the relay serves only the user who started it")
            deadline = Deadline(context.time_remaining() or math.inf)
            try:
                return self._calls.call(path, lambda: request, deadline, context.is_active)
            except Refusal as refusal:
                context.abort(grpc.StatusCode[refusal.code.name], refusal.message)
            except TimeoutError as error:
                context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, f"the coordinator did not answer: {error}")

        return grpc.unary_unary_rpc_method_handler(forward) if path.startswith(TENSORFLOW_SERVICE) else None


def main(jobs: list[str]) -> None:
    """Serves on a free loopback port. `jobs` are those whose tasks wait for each other."""
    # These go to the task's whole process group, and a task that shuts down in order still needs its leader.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    calls = CoordinatorCalls(find_endpoint(), tuple(jobs))
    forwarder = Forwarder(calls)
    server = grpc.server(
        ThreadPoolExecutor(MAX_CALLS), [forwarder], options=rpc.SERVER_OPTIONS, maximum_concurrent_rpcs=MAX_CALLS
    )
    forwarder.port = server.add_insecure_port(f"{HOST}:0")
    server.start()
    print(f"{HOST}:{forwarder.port}", flush=True)
    sys.stdin.read()
    calls.close()
    server.stop(None).wait()


if __name__ == "__main__":
    main(sys.argv[1:])
