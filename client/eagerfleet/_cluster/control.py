"""Requests to the operator, which the coordinator relays."""

import json
import time
from typing import Any

import grpc

from eagerfleet._cluster.endpoint import OTHER_CLUSTER, Endpoint, redial_backoff
from eagerfleet._errors import Error
from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.stubs.control_pb2 import Request
from eagerfleet_runtime import tls
from eagerfleet_runtime.timing import Deadline

# A coordinator on a lost node sends no reset, so even a long wait dials again this often.
ATTEMPT_SECONDS = 5.0
TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


class UnreachableError(Error):
    """The coordinator, or the operator behind it, did not answer."""


def ask(endpoint: Endpoint, request: Request, timeout: float, *, attempt_seconds: float = ATTEMPT_SECONDS) -> Any:
    """Sends a request to the operator, and returns its answer. Retries while the coordinator is being replaced."""
    deadline, backoff = Deadline(timeout), redial_backoff()
    while True:
        try:
            with endpoint.dial() as channel:
                seconds = min(deadline.left, attempt_seconds)
                answer = rpc.ASK.on(channel)(request, metadata=tokens.bearer(endpoint.token), timeout=seconds)
        except grpc.RpcError as error:
            if tls.is_stranger(error):
                raise Error(f"the coordinator at {endpoint.address} was not trusted: {OTHER_CLUSTER}") from None
            if error.code() not in TRANSIENT:
                raise Error(f"the coordinator at {endpoint.address} refused: {error.details()}") from None
            time.sleep(min(backoff.next(), deadline.left))
            endpoint.check()
            if deadline.has_passed:
                raise UnreachableError(
                    f"no answer from {endpoint.address} in {timeout:g} s: {error.details()}"
                ) from None
            continue
        if answer.refusal:
            raise Error(answer.refusal)
        return json.loads(answer.json)
