"""The copies that one task holds, and how they get to where the membership wants them.

This is primary-backup replication. A copy lists its holders in order, and the first that is alive is the leader. Only
the leader makes a new version. It sends that to the other holders one by one, in their order, and answers no client
until all have it. A task is settled in an epoch once it has nothing left to move; the operator waits for that before
it takes a task away. The invariants:

1. Every holder has every acknowledged update, and no holder has a later version than one before it in the list. So
   the next in line can take over without asking anyone.
2. Holders talk only within one epoch. So a leader that was replaced gets nothing confirmed, not even a read.
3. A holder is dropped only when it has died, or when it leaves as the leader. So no stale copy is left behind.
4. A task that enters an epoch with a copy settles only after the leader, in that same epoch, has listed exactly the
   wanted holders; the leader itself waits until all have confirmed. A task that enters with no copy settles at once:
   a copy that it gets later keeps some other task unsettled until all wanted holders have it.
5. The named successor of a wanted holder is wanted too. So a planned replacement never lowers the number of copies.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs import copies_pb2 as pb
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.tensors import Array
from eagerfleet_worker.numpy_engine.agent_link import Seat
from eagerfleet_worker.numpy_engine.copies.peers import NotYetError, Peers
from eagerfleet_worker.numpy_engine.copies.placement import View
from eagerfleet_worker.numpy_engine.transport import bulk

# How long a caller that is ahead of this task's membership, or behind another caller, is kept waiting.
PATIENCE_SECONDS = 1.0
RETRY_SECONDS = 0.05

# A variable's home and name.
Key = tuple[str, str]


@dataclass
class Version:
    """One version of a variable, as this task has it. After the task has handed it on, the value is None."""

    copy: pb.Copy
    value: Array | None
    # This task made the version, and has yet to get it to all holders.
    is_owed: bool = False
    # The latest epoch in which all holders confirmed it to this task, and in which this task confirmed it to another.
    confirmed_in: int = 0
    heard_in: int = 0


class Holder:
    """This task's copies. It stores what leaders send, and replicates the variables that it leads itself."""

    def __init__(self, peers: Peers, report_settled: Callable[[int], None], report_copies: Callable[[], None]) -> None:
        self.peers = peers
        self.me = peers.me
        self.view = View(Membership())
        self.versions: dict[Key, Version] = {}
        # The variables that this task is about to create.
        self.claims: set[Key] = set()
        self._report_settled = report_settled
        self._report_copies = report_copies
        self._settled_in = 0
        self._unsettled: set[Key] = set()
        # Guards all of the above, and is never held across a call.
        self._changed = threading.Condition()
        self._turns: WeakValueDictionary[Key, threading.Lock] = WeakValueDictionary()
        self._is_due = threading.Event()
        # The thread of `move_copies`, which must not wake itself.
        self._mover = 0

    def take_seat(self, seat: Seat) -> None:
        """Enters a new epoch, in which every copy has to be confirmed again. Does not block."""
        with self._changed:
            self.view = View(seat.membership)
            self.peers.enter(self.view, seat.peer_key)
            self._unsettled = {key for key, version in self.versions.items() if version.value is not None}
            self._settle_or_move()
            self._changed.notify_all()

    def reach(self, epoch: int, seconds: float = PATIENCE_SECONDS) -> View:
        """The current view, after waiting up to `seconds` for that epoch to arrive."""
        with self._changed:
            self._changed.wait_for(lambda: self.view.epoch >= epoch, seconds)
            return self.view

    def held(self) -> list[pb.Copy]:
        """The variables of which this task has a copy now."""
        with self._changed:
            return [each.copy for each in self.versions.values() if each.value is not None and each.copy.copies]

    def store(self, parsed: pb.StoreRequest | bulk.Cut) -> pb.StoreResponse:
        """Serves a leader's request to hold a version. One that is older than the held one is ignored."""
        request, value = parsed if isinstance(parsed, bulk.Cut) else (parsed, None)
        self.peers.authenticate(request)
        self.reach(request.envelope.epoch)
        # A part of a message would keep all of it alive, the value too.
        copy = _revised(request.copy)
        if value is None and request.HasField("value"):
            value = tensors.decode_array(request.value)
        key = (copy.home, copy.name)
        with self._changed:
            self.peers.admit(request.envelope, self.view)
            held = self.versions.get(key)
            if held is None or held.copy.version < copy.version:
                if value is None and held is not None and held.copy.value_version == copy.value_version:
                    value = held.value
                if value is None:
                    return pb.StoreResponse(needs_value=True)
                held = self._hold(Version(copy, value))
            if held.copy.version == copy.version:
                held.heard_in = self.view.epoch
            self._review(key)
        return pb.StoreResponse()

    def find(self, request: pb.FindRequest) -> pb.FindResponse:
        """Tells a peer what this task knows of a variable, so that the peer can find its leader."""
        self.peers.authenticate(request)
        self.reach(request.envelope.epoch)
        key = (request.home, request.name)
        with self._changed:
            self.peers.admit(request.envelope, self.view)
            held = self.versions.get(key)
            return pb.FindResponse(copy=held.copy if held else None, is_claimed=key in self.claims)

    @contextmanager
    def turn(self, key: Key) -> Iterator[None]:
        """Locks one variable. Hold it to `write`, `confirm` or `place` that variable."""
        with self._changed:
            lock = self._turns.setdefault(key, threading.Lock())
        if not lock.acquire(timeout=PATIENCE_SECONDS):
            raise NotYetError("the variable is busy")
        try:
            yield
        finally:
            with self._changed:
                self._review(key)
            lock.release()

    def write(self, old: pb.Copy, value: Array | None, **changes: Any) -> Version:
        """Makes the next version. Only the leader may."""
        version = Version(_revised(old, version=old.version + 1, **changes), value, is_owed=True)
        with self._changed:
            return self._hold(version)

    def confirm(self, version: Version, view: View) -> None:
        """Returns when every holder that lives has said, in the epoch of `view`, that it has this version."""
        copy, value = version.copy, version.value
        assert value is not None
        if self.me not in view.living:
            raise NotYetError("this task is not in the membership")
        is_new_value = version.is_owed and copy.value_version == copy.version
        for peer in copy.holders:
            if peer != self.me and peer in view.living:
                self.peers.store(view, peer, copy, value, is_new_value=is_new_value)
        version.is_owed, version.confirmed_in = False, view.epoch
        if self.me not in copy.holders:
            version.value = None

    def place(self, key: Key) -> tuple[Version | None, View]:
        """Moves a variable towards its wanted holders, as far as this task can.

        If this task leads the returned version in the returned view, all holders have that version.
        """
        while True:
            with self._changed:
                version, view = self.versions.get(key), self.view
            if version is None:
                return None, view
            leads = view.leader(version.copy) == self.me
            if version.is_owed or (leads and version.confirmed_in != view.epoch):
                self.confirm(version, view)
            elif leads and (holders := view.next_holders(version.copy)) != version.copy.holders:
                self.write(version.copy, version.value, holders=holders)
            else:
                return version, view

    def move_copies(self) -> NoReturn:
        """Calls `place` for each variable whose copies are not yet where the membership wants them."""
        self._mover = threading.get_ident()
        while True:
            self._is_due.wait(RETRY_SECONDS if self._unsettled else None)
            self._is_due.clear()
            failure: Exception | None = None
            for key in self._unsettled.copy():
                try:
                    with self.turn(key):
                        self.place(key)
                except NotYetError:
                    continue
                except Exception as error:
                    # Raised after the round: one variable that is too large to send must not hold up the others.
                    failure = error
            if failure:
                try:
                    raise failure
                finally:
                    del failure  # Otherwise it and this frame keep each other alive, and with them a large message.

    def _hold(self, version: Version) -> Version:
        if not self.versions:
            self._report_copies()
        self.versions[version.copy.home, version.copy.name] = version
        return version

    def _review(self, key: Key) -> None:
        version, view = self.versions.get(key), self.view
        if version is None or version.value is None:
            is_settled = True
        else:
            vouched_in = version.confirmed_in if view.leader(version.copy) == self.me else version.heard_in
            is_settled = not version.is_owed and vouched_in == view.epoch and view.is_placed(version.copy)
        (self._unsettled.discard if is_settled else self._unsettled.add)(key)
        self._settle_or_move()

    def _settle_or_move(self) -> None:
        if self._unsettled:
            if threading.get_ident() != self._mover:
                self._is_due.set()
        elif self._settled_in < self.view.epoch:
            self._settled_in = self.view.epoch
            self._report_settled(self.view.epoch)


def _revised(copy: pb.Copy, **changes: Any) -> pb.Copy:
    revised = pb.Copy()
    revised.CopyFrom(copy)
    for field in changes:
        revised.ClearField(field)
    revised.MergeFrom(pb.Copy(**changes))
    return revised
