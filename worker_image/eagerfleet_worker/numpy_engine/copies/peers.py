"""Calls between holders: who may make them, and in which epoch."""

import hmac
from collections.abc import Callable
from typing import Any

from eagerfleet_proto.control import copies_rpc
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.rpc import Method, Received
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs import copies_pb2 as pb
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.tensors import Array
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.copies.placement import View
from eagerfleet_worker.numpy_engine.transport import bulk

CALL_SECONDS = 60.0
ASKED_AT_ONCE = 16
VALUE_PATH = (pb.StoreRequest.VALUE_FIELD_NUMBER,)
GONE = StatusError(Code.UNAVAILABLE, "it has left the membership")


class NotYetError(Exception):
    """A peer, or the membership, has to catch up first."""


def prove(request: pb.StoreRequest | pb.FindRequest, peer_key: bytes) -> bytes:
    """The proof travels in clear, so it is good for this one call. Hashing the value too would slow every update."""
    envelope = request.envelope
    subject = request.copy if isinstance(request, pb.StoreRequest) else pb.Copy(home=request.home, name=request.name)
    claim = f"{request.DESCRIPTOR.name} {envelope.epoch} {envelope.sender} {envelope.receiver} ".encode()
    return hmac.digest(peer_key, claim + subject.SerializeToString(), "sha256")


class Peers:
    """Makes one holder's calls to the others, and checks the calls that it gets. Holders are known by incarnation."""

    def __init__(self, incarnation: int, call: Callable[[str, Method[Any, Any], Any], Promise[Any]]) -> None:
        self.me = incarnation
        self._call = call
        self._key = b""
        self._latest = View(Membership())
        # The calls under way, and to whom.
        self._waits: dict[Scope, int] = {}

    def enter(self, view: View, peer_key: bytes) -> None:
        """Takes a new epoch, and ends the calls to peers that have left: a frozen one would never answer."""
        self._key = peer_key
        self._latest = view
        for wait, peer in self._waits.copy().items():
            if peer not in view.living:
                wait.cancel(GONE)

    def authenticate(self, request: pb.StoreRequest | pb.FindRequest) -> None:
        """Refuses a caller that lacks the key which the Cluster's members share."""
        if not self._key or not hmac.compare_digest(request.envelope.proof, prove(request, self._key)):
            raise StatusError(Code.UNAUTHENTICATED, "only the tasks of this Cluster may call for copies")

    def admit(self, envelope: pb.Envelope, view: View) -> None:
        """Refuses a call from another epoch. This fences a replaced leader: nothing that it sends is taken."""
        if envelope.epoch != view.epoch:
            raise StatusError(Code.ABORTED, f"it is in epoch {view.epoch}, not {envelope.epoch}")
        if envelope.receiver != self.me or envelope.sender not in view.living:
            raise StatusError(Code.ABORTED, "one end of the call has been replaced")

    def store(self, view: View, peer: int, copy: pb.Copy, value: Array, *, is_new_value: bool) -> None:
        """Has a peer hold a version. A value that the peer probably has is sent only if it asks for it."""
        request = pb.StoreRequest(copy=copy)
        if is_new_value or self._ask(view, peer, copies_rpc.STORE, request).needs_value:
            self._finish(view, peer, self._start(view, peer, copies_rpc.STORE, request, value))

    def search(self, view: View, home: str, name: str) -> list[pb.FindResponse]:
        """Asks the nearest tasks first, and stops at one that holds the variable. Otherwise all have answered."""
        others = [peer for peer in view.nearest_first(Task.parse(home)) if peer != self.me]
        answers: list[pb.FindResponse] = []
        for start in range(0, len(others), ASKED_AT_ONCE):
            calls: dict[int, Promise[pb.FindResponse]] = {}
            try:
                for peer in others[start : start + ASKED_AT_ONCE]:
                    calls[peer] = self._start(view, peer, copies_rpc.FIND, pb.FindRequest(home=home, name=name))
                for peer, call in calls.items():
                    answer = self._finish(view, peer, call)
                    if peer in answer.copy.holders:
                        return [answer]
                    answers.append(answer)
            finally:
                for call in calls.values():
                    call.fail(GONE)
        return answers

    def _ask(self, view: View, peer: int, method: Method[Any, Received], request: Any) -> Received:
        return self._finish(view, peer, self._start(view, peer, method, request))

    def _start(
        self, view: View, peer: int, method: Method[Any, Received], request: Any, value: Array | None = None
    ) -> Promise[Received]:
        request.envelope.CopyFrom(pb.Envelope(epoch=view.epoch, sender=self.me, receiver=peer))
        request.envelope.proof = prove(request, self._key)
        if bulk.is_large(value):
            request = bulk.appended(request, VALUE_PATH, value)
        elif value is not None:
            tensors.encode(value, request.value)
        return self._call(view.address(peer), method, request)

    def _finish(self, view: View, peer: int, call: Promise[Received]) -> Received:
        wait = Scope()
        self._waits[wait] = peer
        if peer not in self._latest.living:
            wait.cancel(GONE)
        try:
            return wait.wait(call, CALL_SECONDS)
        except StatusError as error:
            raise NotYetError(f"{view.living[peer]} did not confirm: {error}") from None
        finally:
            del self._waits[wait]
            # Cancels the call, unless it has ended.
            call.fail(GONE)
