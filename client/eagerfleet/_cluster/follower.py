"""Keeps a copy of a Cluster's membership up to date, in a thread, even while the coordinator is replaced."""

import copy
import logging
import threading
import time
from collections.abc import Callable

import grpc

from eagerfleet._cluster.endpoint import OTHER_CLUSTER, Endpoint, redial_backoff
from eagerfleet._errors import Error
from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.membership import Membership, MissedUpdateError
from eagerfleet_proto.stubs.control_pb2 import FollowRequest
from eagerfleet_runtime import tls
from eagerfleet_runtime.threads import spawn
from eagerfleet_runtime.timing import Deadline

log = logging.getLogger(__name__)

MIN_SILENCE_SECONDS = 2.0
CLOSE_SECONDS = 5.0
REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.RESOURCE_EXHAUSTED)


class Follower:
    """A subscription to the membership, which redials when its stream breaks.

    `on_change` runs in the follower's thread, before waiters see the new epoch, and must not block. `on_failure` runs
    once if the follower stops without being closed, so that its owner does not go on with a stale membership.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        on_change: Callable[[Membership], None] = lambda _: None,
        on_failure: Callable[[Error], None] = lambda _: None,
    ) -> None:
        self.membership = Membership()
        # The secret with which members prove themselves to each other. Empty unless the token is a member's.
        self.peer_key = b""
        self._endpoint = endpoint
        self._on_change = on_change
        self._on_failure = on_failure
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._why_stopped: Error | None = None
        self._backoff = redial_backoff()
        self._heard_at = time.monotonic()
        self._hang_up: Callable[[], object] = lambda: None
        self._threads = [
            spawn("eagerfleet-follower", self._follow, on_failure=self._crash),
            spawn("eagerfleet-follower-watchdog", self._watch, on_failure=self._crash),
        ]

    def wait(self, condition: Callable[[Membership], object], timeout: float) -> Membership | None:
        """The first membership that meets `condition`, or None after `timeout` seconds. Raises if it has stopped."""

        def is_met() -> bool:
            return self.membership.epoch > 0 and bool(condition(self.membership))

        with self._changed:
            self._changed.wait_for(lambda: self._why_stopped or is_met(), timeout)
            if self._why_stopped:
                raise copy.copy(self._why_stopped)
            return self.membership if is_met() else None

    def first(self, timeout: float) -> Membership:
        """Waits until a membership has arrived, and raises Error if none does in time."""
        membership = self.wait(lambda _: True, timeout)
        if membership is None:
            raise Error(f"no coordinator answered at {self._endpoint.address} within {timeout:g} s")
        return membership

    def close(self) -> None:
        """Ends the stream and the threads. Waiters get an Error."""
        self._stop(Error("the connection to the Cluster is closed"))
        deadline = Deadline(CLOSE_SECONDS)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(deadline.left)

    def _stop(self, why: Error) -> bool:
        """False if it had stopped already."""
        with self._changed:
            is_first = self._why_stopped is None
            self._why_stopped = self._why_stopped or why
            self._stopped.set()
            self._changed.notify_all()
        self._hang_up()
        return is_first

    def _fail(self, why: Error) -> None:
        if self._stop(why):
            self._on_failure(why)

    def _crash(self, error: Exception) -> None:
        self._fail(Error(f"following the Cluster failed with an internal error: {error!r}"))

    def _follow(self) -> None:
        while self._is_running():
            try:
                self._listen()
            except grpc.RpcError as error:
                # A full coordinator refuses a new client. One that was connected before retries until there is room.
                is_waiting = error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and self.membership.epoch
                if tls.is_stranger(error):
                    self._fail(Error(f"the coordinator at {self._endpoint.address} was not trusted: {OTHER_CLUSTER}"))
                elif error.code() in REFUSALS and not is_waiting:
                    self._fail(Error(f"the coordinator at {self._endpoint.address} refused: {error.details()}"))
            except MissedUpdateError as error:
                log.debug("asking for the whole membership again: %s", error)
            self._stopped.wait(self._backoff.next())

    def _listen(self) -> None:
        with self._endpoint.dial() as channel:
            self._heard_at = time.monotonic()
            notices = rpc.FOLLOW.on(channel)(FollowRequest(), metadata=tokens.bearer(self._endpoint.token))
            self._hang_up = notices.cancel
            if self._stopped.is_set():
                return
            for notice in notices:
                self._heard_at = time.monotonic()
                self.peer_key = notice.peer_key or self.peer_key
                if notice.HasField("update") and (newer := self.membership.apply(notice.update)) is not self.membership:
                    self._on_change(newer)
                    with self._changed:
                        self.membership = newer
                        self._changed.notify_all()
                self._backoff.reset()

    def _watch(self) -> None:
        """Drops a stream that has gone silent, because a coordinator on a lost node sends no reset."""
        while not self._stopped.wait(self.membership.heartbeat) and self._is_running():
            patience = max(self.membership.settings.failure_timeout / 2, MIN_SILENCE_SECONDS)
            if time.monotonic() - self._heard_at > patience:
                self._hang_up()

    def _is_running(self) -> bool:
        """Stops the follower if its endpoint has failed for good."""
        try:
            self._endpoint.check()
        except Error as error:
            self._fail(error)
        return not self._stopped.is_set()
