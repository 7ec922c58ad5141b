"""Calls to the coordinator that take effect once, and wait out its replacement."""

import os
import secrets
import threading
from collections.abc import Callable
from typing import Any

import grpc

from eagerfleet._cluster.endpoint import Endpoint
from eagerfleet_proto import rpc
from eagerfleet_proto.control import coordination_rpc
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_runtime.timing import Backoff, Deadline

# A coordinator on a lost node sends no reset, so even a long wait asks again this often.
ATTEMPT_SECONDS = 5.0
FIRST_RETRY_SECONDS = 0.05
LONGEST_RETRY_SECONDS = 0.1
MAX_IDLE_CHANNELS = 4
TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


class Refusal(StatusError):
    """The coordinator's answer was no."""

    def __init__(self, code: Code, message: str, lost_task: str) -> None:
        super().__init__(code, message)
        self.lost_task = lost_task


class CoordinatorCalls:
    """Safe to share between threads. A call has a channel to itself, so a doubtful one can be dropped."""

    def __init__(self, endpoint: Endpoint, jobs: tuple[str, ...] = ()) -> None:
        self.endpoint = endpoint
        self._metadata = [*rpc.bearer(endpoint.token), (coordination_rpc.JOBS, ",".join(jobs))]
        if endpoint.token == os.environ.get("EAGERFLEET_TOKEN"):
            self._metadata.append((coordination_rpc.INCARNATION, os.environ.get("EAGERFLEET_INCARNATION", "0")))
        self._lock = threading.Lock()
        self._channels: set[grpc.Channel] = set()
        self._idle: list[grpc.Channel] = []
        self._closed = threading.Event()

    def call(
        self, path: str, request: Callable[[], bytes], deadline: Deadline, is_wanted: Callable[[], bool] = lambda: True
    ) -> bytes:
        """Tries until `goes_on()`, the seconds left, runs out. Raises a Refusal, or else TimeoutError."""
        metadata = [*self._metadata, (coordination_rpc.TICKET, str(secrets.randbits(64)))]
        last_error = "no answer"
        backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        while (left := deadline.left) and is_wanted():
            channel, is_reusable = self._take(), False
            try:
                method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
                answer = method(request(), min(left, ATTEMPT_SECONDS), tuple(metadata))
                is_reusable = True
                return answer
            except grpc.RpcError as error:
                is_reusable = (refusal := _refusal_in(error)) is not None
                if refusal:
                    raise refusal from None
                if error.code() == grpc.StatusCode.UNAVAILABLE:
                    last_error = error.details() or last_error
                    self._closed.wait(min(backoff.next(), deadline.left))
            except ValueError:
                # What gRPC raises for a channel that another thread has just closed.
                if not self._closed.is_set():
                    raise
            finally:
                self._give_back(channel, is_reusable)
        raise TimeoutError(last_error)

    def close(self) -> None:
        """Ends the calls under way, too."""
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
            channel = grpc.insecure_channel(self.endpoint.route(self.endpoint.address), rpc.CHANNEL_OPTIONS)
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
    lost_task = dict(error.trailing_metadata() or ()).get(coordination_rpc.VERDICT)
    if lost_task is None and error.code() in TRANSIENT:
        return None
    return Refusal(Code[error.code().name], error.details(), lost_task or "")


def deadline_after(timeout: float) -> Deadline:
    """The deadline for a timeout that a user gave. Raises ValueError for one that is negative or NaN."""
    if not timeout >= 0:
        raise ValueError(f"{timeout} is not a timeout")
    return Deadline(timeout)
