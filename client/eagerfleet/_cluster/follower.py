"""Follows a Cluster's membership in a thread, across losses of the coordinator."""

import threading
import time
from collections.abc import Callable

import grpc

from eagerfleet._cluster.endpoint import Endpoint
from eagerfleet._errors import Error
from eagerfleet_proto import rpc
from eagerfleet_proto.control.membership import Membership, MissedUpdateError
from eagerfleet_proto.stubs.control_pb2 import FollowRequest

REDIAL_SECONDS = 0.1
MIN_SILENCE_SECONDS = 2.0
REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.RESOURCE_EXHAUSTED)


class Follower:
    """`on_change` runs in the follower's thread, before waiters see the new epoch. It must not block."""

    def __init__(self, endpoint: Endpoint, on_change: Callable[[Membership], None] = lambda _: None) -> None:
        self.membership = Membership()
        # Empty unless the token is a member's.
        self.peer_key = b""
        self._endpoint = endpoint
        self._on_change = on_change
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._refusal = ""
        self._heard_at = time.monotonic()
        self._hang_up: Callable[[], object] = lambda: None
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._follow, self._watch_silence)]
        for thread in self._threads:
            thread.start()

    def wait(self, condition: Callable[[Membership], object], timeout: float) -> Membership | None:
        """The first membership that meets `condition`, or None after `timeout` seconds."""

        def is_met() -> bool:
            return self.membership.epoch > 0 and bool(condition(self.membership))

        with self._changed:
            self._changed.wait_for(lambda: self._refusal or is_met(), timeout)
            if self._refusal:
                raise Error(self._refusal)
            return self.membership if is_met() else None

    def first(self, timeout: float) -> Membership:
        membership = self.wait(lambda _: True, timeout)
        if membership is None:
            raise Error(f"no coordinator answered at {self._endpoint.address} within {timeout:g} s")
        return membership

    def close(self) -> None:
        self._end("the connection to the Cluster is closed")
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(5)

    def _end(self, why: str) -> None:
        self._closed.set()
        self._hang_up()
        with self._changed:
            self._refusal = self._refusal or why
            self._changed.notify_all()

    def _follow(self) -> None:
        while not self._closed.is_set():
            try:
                self._listen()
            except grpc.RpcError as error:
                # A full coordinator turns a newcomer away, but one who has been in waits for room.
                is_waiting = error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and self.membership.epoch
                if error.code() in REFUSALS and not is_waiting:
                    self._end(f"the coordinator at {self._endpoint.address} refused: {error.details()}")
            except MissedUpdateError:
                pass
            self._closed.wait(REDIAL_SECONDS)

    def _listen(self) -> None:
        with grpc.insecure_channel(self._endpoint.route(self._endpoint.address), rpc.CHANNEL_OPTIONS) as channel:
            self._heard_at = time.monotonic()
            notices = rpc.FOLLOW.on(channel)(FollowRequest(), metadata=rpc.bearer(self._endpoint.token))
            self._hang_up = notices.cancel
            if self._closed.is_set():
                return
            for notice in notices:
                self._heard_at = time.monotonic()
                self.peer_key = notice.peer_key or self.peer_key
                if notice.HasField("update") and (newer := self.membership.apply(notice.update)) is not self.membership:
                    self._on_change(newer)
                    with self._changed:
                        self.membership = newer
                        self._changed.notify_all()

    def _watch_silence(self) -> None:
        """A coordinator on a lost node sends no reset."""
        while not self._closed.wait(self.membership.heartbeat):
            patience = max(self.membership.settings.failure_timeout / 2, MIN_SILENCE_SECONDS)
            if time.monotonic() - self._heard_at > patience:
                self._hang_up()
