"""A door to the coordinator for stock TensorFlow, which cannot send a token."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import grpc

from eagerfleet._coordination.line import Line, Verdict
from eagerfleet._endpoint import find_endpoint
from eagerfleet_proto import rpc
from eagerfleet_proto.coordination_rpc import TENSORFLOW_SERVICE

MAX_CALLS = 64


class LeaderRelay:
    """Serves TensorFlow's CoordinationService at `address`, on loopback, by passing calls on with the task's token.

    `jobs` are those whose tasks wait for each other: by default, all that run a command. Calls wait out a change of
    coordinator.
    """

    def __init__(self, jobs: Iterable[str] = ()) -> None:
        self._line = Line(find_endpoint(), (jobs,) if isinstance(jobs, str) else tuple(jobs))
        self._threads = ThreadPoolExecutor(MAX_CALLS, "eagerfleet-relay")
        self._server = grpc.server(
            self._threads, [_Forwarder(self._line)], options=rpc.SERVER_OPTIONS, maximum_concurrent_rpcs=MAX_CALLS
        )
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._line.close()
        self._server.stop(None).wait()
        self._threads.shutdown()


class _Forwarder(grpc.GenericRpcHandler):
    def __init__(self, line: Line) -> None:
        self._line = line

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        path = handler_call_details.method

        def forward(request: bytes, context: grpc.ServicerContext) -> bytes:
            def seconds_left() -> float:
                return (context.time_remaining() or math.inf) if context.is_active() else 0

            try:
                return self._line.call(path, lambda: request, seconds_left)
            except Verdict as verdict:
                context.abort(grpc.StatusCode[verdict.code.name], verdict.message)
            except TimeoutError as trouble:
                context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, f"the coordinator did not answer: {trouble}")

        return grpc.unary_unary_rpc_method_handler(forward) if path.startswith(TENSORFLOW_SERVICE) else None
