"""Calls to the coordinator that are retried while it is replaced, and take effect only once."""

import os
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

import grpc

from eagerfleet._cluster.control import ATTEMPT_SECONDS, TRANSIENT
from eagerfleet._cluster.endpoint import OTHER_CLUSTER, Endpoint, redial_backoff
from eagerfleet_proto.control import coordination_rpc, tokens
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_runtime import tls
from eagerfleet_runtime.timing import Deadline

MAX_IDLE_CHANNELS = 4


class Refusal(StatusError):
    """The coordinator answered with an error, so a retry would not help."""

    def __init__(self, code: Code, message: str, lost_task: str) -> None:
        super().__init__(code, message)
        self.lost_task = lost_task


class CoordinatorCalls:
    """A pool of channels to the coordinator. Threads may share it.

    Each call has a channel to itself, so that one which may be broken can be closed without harm to other calls.
    """

    def __init__(self, endpoint: Endpoint, jobs: tuple[str, ...] = ()) -> None:
        self.endpoint = endpoint
        self._metadata = [*tokens.bearer(endpoint.token), (coordination_rpc.JOBS, ",".join(jobs))]
        if endpoint.token == os.environ.get("EAGERFLEET_TOKEN"):
            self._metadata.append((coordination_rpc.INCARNATION, os.environ.get("EAGERFLEET_INCARNATION", "0")))
        self._lock = threading.Lock()
        self._channels: set[grpc.Channel] = set()
        self._idle: list[grpc.Channel] = []
        self._closed = threading.Event()

    def call(
        self, path: str, request: Callable[[], bytes], deadline: Deadline, is_wanted: Callable[[], bool] = lambda: True
    ) -> bytes:
        """Sends `request()` until it is answered. Raises Refusal, or TimeoutError at the deadline.

        Every attempt carries the same random ticket, by which the coordinator recognises a repeat.
        """
        metadata = [*self._metadata, (coordination_rpc.TICKET, str(secrets.randbits(64)))]
        last_error = "no answer"
        backoff, began, age = redial_backoff(), time.monotonic(), 0
        while (left := deadline.left) and is_wanted():
            channel, is_reusable = self._take(), False
            try:
                method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
                answer = method(request(), min(left, ATTEMPT_SECONDS), (*metadata, (coordination_rpc.AGE, str(age))))
                is_reusable = True
                return answer
            except grpc.RpcError as error:
                is_reusable = (refusal := _refusal_in(error)) is not None
                if refusal:
                    raise refusal from None
                if error.code() == grpc.StatusCode.UNAVAILABLE:
                    last_error = error.details() or last_error
                    self._closed.wait(min(backoff.next(), deadline.left))
                    self.endpoint.check()
            except ValueError:
                # What gRPC raises for a channel that another thread has just closed.
                if not self._closed.is_set():
                    raise
            finally:
                self._give_back(channel, is_reusable)
            age = int((time.monotonic() - began) * 1000) + 1
        raise TimeoutError(last_error)

    def close(self) -> None:
        """Closes all channels, which cancels the calls under way."""
        with self._lock:
            self._closed.set()
            channels, self._channels, self._idle = self._channels, set(), []
        for channel in channels:
            channel.close()

    def _take(self) -> grpc.Channel:
        with self._lock:
            if self._closed.is_set():
                raise Refusal(Code.CANCELLED, "the connection to the Cluster is closed", "")
            if self._idle:
                return self._idle.pop()
            channel = self.endpoint.dial()
            self._channels.add(channel)
            return channel

    def _give_back(self, channel: grpc.Channel, is_reusable: bool) -> None:
        with self._lock:
            if is_reusable and len(self._idle) < MAX_IDLE_CHANNELS:
                self._idle.append(channel)
                return
            self._channels.discard(channel)
        channel.close()


def _refusal_in(error: Any) -> Refusal | None:
    if tls.is_stranger(error):
        return Refusal(Code.UNAUTHENTICATED, OTHER_CLUSTER, "")
    lost_task = dict(error.trailing_metadata() or ()).get(coordination_rpc.VERDICT)
    if lost_task is None and error.code() in TRANSIENT:
        return None
    return Refusal(Code[error.code().name], error.details(), lost_task or "")


def deadline_after(timeout: float) -> Deadline:
    """The deadline for a timeout that a user gave. Raises ValueError for one that is negative or NaN."""
    if not timeout >= 0:
        raise ValueError(f"{timeout} is not a timeout")
    return Deadline(timeout)
