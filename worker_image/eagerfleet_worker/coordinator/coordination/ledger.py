"""Which data the Cluster has and which it has lost, as an entry of the table. No I/O.

The operator's record has a copy. So a coordinator that finds no table knows whether there was anything in it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from eagerfleet_proto.stubs.control_pb2 import Ledger
from eagerfleet_worker.coordinator.coordination.table import KEYS, NOTES, VARIABLES, Table

PLACE = (NOTES, "ledger")
UNRECORDED = "the coordinator and its keepers were lost while the operator was out of touch with them"
HOW_TO_RESET = "to go on without, call `reset_lost()` on `ef.coordinate()`, or run `eagerfleet reset-lost`"


def read(table: Table) -> Ledger:
    """The table's ledger, which is empty in a new Cluster."""
    return Ledger.FromString(table[NOTES].get(PLACE[1], b""))


def is_blank(ledger: Ledger) -> bool:
    """Whether the Cluster has certainly had no data."""
    return not (ledger.has_keys or ledger.has_variables or ledger.may_have_keys or ledger.may_have_variables)


@contextmanager
def changing(table: Table) -> Iterator[Ledger]:
    """Gives the ledger, and writes it back if the block has changed it."""
    ledger = read(table)
    yield ledger
    if ledger != read(table):
        table.put(*PLACE, ledger.SerializeToString())


def note_loss(table: Table, recorded: Ledger) -> None:
    """For a table that may lack acknowledged writes: whatever it or the record knows of counts as lost."""
    with changing(table) as ledger:
        ledger.has_keys = ledger.are_keys_lost = ledger.has_keys or recorded.has_keys
        ledger.has_variables = ledger.are_names_lost = ledger.has_variables or recorded.has_variables
        ledger.may_have_keys |= recorded.may_have_keys
        ledger.may_have_variables |= recorded.may_have_variables
        ledger.resets = max(ledger.resets, recorded.resets)


def reset(table: Table) -> None:
    """Empties the keys if they are lost, and forgets all variables. Engines then name those that they still hold."""
    with changing(table) as ledger:
        if ledger.are_keys_lost:
            for key in reversed(table.keys_below("")):
                table.delete(KEYS, key)
            ledger.has_keys = ledger.are_keys_lost = False
        if ledger.has_variables or ledger.may_have_variables:
            for name in list(table[VARIABLES]):
                table.delete(VARIABLES, name)
            ledger.has_variables = ledger.are_names_lost = False
            ledger.ClearField("lost_variables")
            ledger.resets += 1
        ledger.may_have_keys = ledger.may_have_variables = False
