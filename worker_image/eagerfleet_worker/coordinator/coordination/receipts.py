"""Receipts for the latest writes, so that a retry never undoes what others have written since. No I/O."""

import struct
from collections.abc import Callable

from eagerfleet_proto.status import Code
from eagerfleet_worker.common.refusal import Refusal
from eagerfleet_worker.coordinator.coordination.table import RECEIPTS, Table

_TIME = struct.Struct("<d")
# For the difference between two coordinators' clocks.
SKEW_SECONDS = 1.0


def has(table: Table, number: int) -> bool:
    """Whether there is a receipt with this random number."""
    return f"{number:016x}" in table[RECEIPTS]


def add(table: Table, number: int, now: float) -> None:
    """Writes a receipt. The oldest make room for it."""
    table.put(RECEIPTS, f"{number:016x}", _TIME.pack(now), evicts=True)


def apply_once(table: Table, ticket: int, age: float, now: float, write: Callable[[], None]) -> None:
    """Calls `write`, unless the call with this ticket has done so. `age` is the seconds since its first attempt."""
    if has(table, ticket):
        return
    if age and not table.has_room(RECEIPTS, f"{ticket:016x}", _TIME.pack(now)):
        (oldest,) = _TIME.unpack(next(iter(table[RECEIPTS].values())))
        if oldest > now - age - SKEW_SECONDS:
            why = f"{len(table[RECEIPTS])} other writes have been made since its first attempt"
            raise Refusal(Code.UNKNOWN, f"whether the write was applied is not known: {why}")
    write()
    add(table, ticket, now)
