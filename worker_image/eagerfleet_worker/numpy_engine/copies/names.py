"""Tells the coordinator which variables exist, so that a lost one is never made anew as if nothing had happened."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

from eagerfleet_proto.control import coordination_rpc, tokens, variables
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs.coordination_pb2 import VariableNote
from eagerfleet_proto.stubs.copies_pb2 import Copy
from eagerfleet_worker.numpy_engine.agent_link import Seat
from eagerfleet_worker.numpy_engine.copies.holder import Key
from eagerfleet_worker.numpy_engine.copies.peers import NotYetError

CALL_SECONDS = 3.0
# For a note that only informs status, and must not hold up the client's error.
BRIEF_SECONDS = 0.5
RETRY_SECONDS = 0.5
FINAL_CODES = (Code.DATA_LOSS, Code.INVALID_ARGUMENT, Code.RESOURCE_EXHAUSTED)


class Names:
    """One engine's calls to the coordinator's list of variables. An engine that runs in no Cluster has no list."""

    def __init__(self, member: str) -> None:
        token = os.environ.get(variables.TOKEN, "")
        self._token = token if tokens.subject_of(token) == member else ""
        self._resets = 0
        self._is_listing_due = threading.Event()

    def check_wanted(self, key: Key, lost_uid: int) -> None:
        """Raises DATA_LOSS if the variable may have existed, unless as the one that the client knows to be lost."""
        self._note(VariableNote.WANTED, key, lost_uid)

    def add(self, key: Key, uid: int) -> None:
        """Lists a variable. Call it before any client is told of the variable."""
        self._note(VariableNote.EXISTS, key, uid)

    def remove(self, key: Key, uid: int) -> None:
        """Takes a variable off the list. Call it before any copy is freed."""
        self._note(VariableNote.DELETED, key, uid)

    def report_missing(self, key: Key, uid: int) -> None:
        """Has status tell of the variable's loss, if the coordinator answers soon."""
        with suppress(NotYetError):
            self._note(VariableNote.MISSING, key, uid, BRIEF_SECONDS)

    def take_seat(self, seat: Seat) -> None:
        """Notices that the list has been reset."""
        if seat.membership.settings.resets != self._resets:
            self._resets = seat.membership.settings.resets
            self._is_listing_due.set()

    def keep_listed(self, held: Callable[[], Iterable[Copy]]) -> NoReturn:
        """After each reset, lists the variables that this task holds again."""
        is_behind = False
        while True:
            self._is_listing_due.wait(RETRY_SECONDS if is_behind else None)
            self._is_listing_due.clear()
            try:
                for copy in held():
                    self.add((copy.home, copy.name), copy.uid)
                is_behind = False
            except NotYetError:
                is_behind = True

    def _note(self, kind: VariableNote.Kind, key: Key, uid: int, seconds: float = CALL_SECONDS) -> None:
        if not self._token:
            return
        # Imported here, since an engine without such variables starts sooner and smaller without it.
        import grpc

        from eagerfleet_runtime import tls

        note = VariableNote(kind=kind, name=f"{key[1]} on {key[0]}", uid=uid % 2**64)
        with tls.channel(os.environ[variables.ADDRESS], self._token) as channel:
            try:
                coordination_rpc.NOTE_VARIABLE.on(channel)(note, seconds, tokens.bearer(self._token))
            except grpc.RpcError as error:
                if (code := Code[error.code().name]) in FINAL_CODES:
                    raise StatusError(code, error.details() or "") from None
                raise NotYetError(f"the coordinator has not noted the variable's name: {error.details()}") from None
