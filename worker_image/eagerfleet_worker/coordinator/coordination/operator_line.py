"""What the key store and the operator say to each other, on the operator's stream."""

import itertools
from collections.abc import Callable, Iterable

from eagerfleet_proto.stubs.control_pb2 import KeeperCall, Ledger, ToOperator
from eagerfleet_proto.stubs.coordination_pb2 import ClaimRequest, Keepers, Kept, TableUpdate
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.coordinator.coordination.signals import Signals


class OperatorLine:
    """Has the operator record the ledger, and carries the calls to its copy of the table."""

    def __init__(self) -> None:
        # As the latest roster has it.
        self.recorded = Ledger()
        # Called when there is something for `take_news`, and when a stream begins.
        self.on_news: Callable[[], None] = lambda: None
        self.on_connect: Callable[[], None] = lambda: None
        # The members that the operator waits to remove, and what is called when they change.
        self.departing: frozenset[str] = frozenset()
        self.on_departing: Callable[[], None] = lambda: None
        self._keepers: Keepers | None = None
        self._are_keepers_due = False
        self._ledger: Ledger | None = None
        self._is_ledger_due = False
        self._patience = Deadline(0)
        self._ids = itertools.count(1)
        self._unsent: dict[int, KeeperCall] = {}
        self._answers: dict[int, Kept | None] = {}
        self._streams = 0
        self._signals = Signals()

    @property
    def has_news(self) -> bool:
        """Whether `take_news` has anything to give."""
        return self._is_ledger_due or self._are_keepers_due or bool(self._unsent)

    def take_news(self) -> ToOperator:
        """The next message to send. It holds one call at most, since that may hold a whole table."""
        news = ToOperator(
            ledger=self._ledger if self._is_ledger_due else None,
            keepers=self._keepers if self._are_keepers_due else None,
        )
        self._is_ledger_due = self._are_keepers_due = False
        if self._unsent:
            news.keeper_call.CopyFrom(self._unsent.pop(next(iter(self._unsent))))
        return news

    def connect(self) -> None:
        """Starts over with a new stream, whose operator may be another one."""
        self._streams += 1
        self._is_ledger_due = self._ledger is not None
        self._are_keepers_due = self._keepers is not None
        self._signals.wake("answer")
        self.on_connect()

    def hear_record(self, recorded: Ledger) -> None:
        """Takes the ledger of a committed record."""
        self.recorded = recorded
        self._signals.wake("record")

    def hear_departing(self, members: Iterable[str]) -> None:
        """Takes the members that a planned change waits to remove."""
        if (departing := frozenset(members)) != self.departing:
            self.departing = departing
            self.on_departing()

    def rely_on(self, members: Iterable[str]) -> None:
        """Tells the operator whom no planned change may remove yet."""
        if (keepers := Keepers(members=sorted(members))) != self._keepers:
            self._keepers, self._are_keepers_due = keepers, True
            self.on_news()

    def hear_answer(self, call: KeeperCall) -> None:
        """Takes the answer to a `call`."""
        if call.id in self._answers:
            self._answers[call.id] = call.answer
            self._signals.wake("answer")

    def report(self, ledger: Ledger, patience: float) -> None:
        """Sends the ledger to be recorded. Writes wait that many seconds at most, since the operator may be down."""
        self._ledger, self._is_ledger_due, self._patience = ledger, True, Deadline(patience)
        self.on_news()

    async def await_record(self) -> None:
        """Waits, though not for long, until the record has the latest ledger."""
        if not self._patience.has_passed:
            await self._signals.within(self._patience, "record", lambda: self.recorded == self._ledger)

    async def call(self, request: ClaimRequest | TableUpdate, seconds: float) -> Kept | None:
        """The answer of the operator as a keeper, or None if there is none in time."""
        number, stream = next(self._ids), self._streams
        is_claim = isinstance(request, ClaimRequest)
        self._unsent[number] = KeeperCall(id=number, **{"claim" if is_claim else "keep": request})  # type: ignore[arg-type]
        self._answers[number] = None
        self.on_news()
        try:
            await self._signals.within(
                Deadline(seconds), "answer", lambda: self._answers[number] is not None or self._streams != stream
            )
            return self._answers[number]
        finally:
            del self._answers[number]
            self._unsent.pop(number, None)
