"""Requests to the operator, which the coordinator relays."""

import json
import time
from typing import Any

import grpc

from eagerfleet._cluster.endpoint import Endpoint
from eagerfleet._cluster.follower import REDIAL_SECONDS
from eagerfleet._errors import Error
from eagerfleet_proto import rpc
from eagerfleet_proto.stubs.control_pb2 import Request

ATTEMPT_SECONDS = 5.0
PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


class UnreachableError(Error):
    """The coordinator, or the operator behind it, did not answer."""


def ask(endpoint: Endpoint, request: Request, timeout: float) -> Any:
    """The operator's answer, waiting out a change of coordinator."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            with grpc.insecure_channel(endpoint.route(endpoint.address), rpc.CHANNEL_OPTIONS) as channel:
                answer = rpc.ASK.on(channel)(request, metadata=rpc.bearer(endpoint.token), timeout=ATTEMPT_SECONDS)
        except grpc.RpcError as error:
            if error.code() not in PASSING:
                raise Error(f"the coordinator at {endpoint.address} refused: {error.details()}") from None
            if time.monotonic() > deadline:
                raise UnreachableError(
                    f"no answer from {endpoint.address} in {timeout:g} s: {error.details()}"
                ) from None
            time.sleep(REDIAL_SECONDS)
            continue
        if answer.refusal:
            raise Error(answer.refusal)
        return json.loads(answer.json)
