"""Calls to the coordinator that take effect once, and wait out its replacement."""

import os
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

import grpc

from eagerfleet._cluster.endpoint import Endpoint
from eagerfleet._cluster.follower import REDIAL_SECONDS
from eagerfleet_proto import rpc
from eagerfleet_proto.control import coordination_rpc
from eagerfleet_proto.status import Code, StatusError

# A coordinator on a lost node sends no reset, so even a long wait asks again this often.
ATTEMPT_SECONDS = 5.0
MAX_IDLE_CHANNELS = 4
PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


class Verdict(StatusError):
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

    def call(self, path: str, request: Callable[[], bytes], goes_on: Callable[[], float]) -> bytes:
        """Tries until `goes_on()`, the seconds left, runs out. Raises a Verdict, or else TimeoutError."""
        metadata = [*self._metadata, (coordination_rpc.TICKET, str(secrets.randbits(64)))]
        trouble = "no answer"
        while (left := goes_on()) > 0:
            channel, is_sound = self._take(), False
            try:
                method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
                answer = method(request(), min(left, ATTEMPT_SECONDS), tuple(metadata))
                is_sound = True
                return answer
            except grpc.RpcError as error:
                is_sound = (verdict := _verdict_in(error)) is not None
                if verdict:
                    raise verdict from None
                if error.code() == grpc.StatusCode.UNAVAILABLE:
                    trouble = error.details() or trouble
                    self._closed.wait(REDIAL_SECONDS)
            except ValueError:
                # What gRPC raises for a channel that another thread has just closed.
                if not self._closed.is_set():
                    raise
            finally:
                self._give_back(channel, is_sound)
        raise TimeoutError(trouble)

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
                raise Verdict(Code.CANCELLED, "the connection to the Cluster is closed", "")
            if self._idle:
                return self._idle.pop()
            channel = grpc.insecure_channel(self.endpoint.route(self.endpoint.address), rpc.CHANNEL_OPTIONS)
            self._channels.add(channel)
            return channel

    def _give_back(self, channel: grpc.Channel, is_sound: bool) -> None:
        with self._lock:
            if is_sound and len(self._idle) < MAX_IDLE_CHANNELS:
                self._idle.append(channel)
                return
            self._channels.discard(channel)
        channel.close()


def _verdict_in(error: Any) -> Verdict | None:
    lost_task = dict(error.trailing_metadata() or ()).get(coordination_rpc.VERDICT)
    if lost_task is None and error.code() in PASSING:
        return None
    return Verdict(Code[error.code().name], error.details(), lost_task or "")


def countdown(seconds: float) -> Callable[[], float]:
    """A function that tells how many of the seconds are left."""
    if not seconds >= 0:
        raise ValueError(f"{seconds} is not a timeout")
    deadline = time.monotonic() + seconds
    return lambda: max(deadline - time.monotonic(), 0.0)
