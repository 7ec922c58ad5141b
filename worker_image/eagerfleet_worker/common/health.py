"""The standard gRPC health check."""

from collections.abc import Callable, Mapping
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from eagerfleet_runtime.probe import CHECK


def health_handler(services: Mapping[str, Callable[[], object]]) -> grpc.GenericRpcHandler:
    """The empty name asks whether the process lives. Each of `services` is asked when it is named."""

    async def check(request: HealthCheckRequest, context: Any) -> HealthCheckResponse:
        if request.service and request.service not in services:
            await context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
        is_serving = not request.service or services[request.service]()
        return HealthCheckResponse(status="SERVING" if is_serving else "NOT_SERVING")

    return CHECK.served_by(check)
