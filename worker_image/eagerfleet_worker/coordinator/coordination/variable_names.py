"""The names of variables with copies, by which a lost variable is told from a new one. No I/O."""

from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs.coordination_pb2 import VariableNote
from eagerfleet_worker.common.refusal import Refusal, quote
from eagerfleet_worker.coordinator.coordination import ledger, receipts
from eagerfleet_worker.coordinator.coordination.table import VARIABLES, Table

MAX_NAME_CHARACTERS = 1200
MAX_NAMED_LOSSES = 8


def take_note(table: Table, note: VariableNote, now: float) -> None:
    """Applies an engine's note. Raises DATA_LOSS if a variable is wanted that may have existed."""
    name, uid = note.name, note.uid.to_bytes(8)
    if len(name) > MAX_NAME_CHARACTERS or not name.isprintable():
        raise Refusal(Code.INVALID_ARGUMENT, f"{quote(name)} cannot be the name of a variable")
    listed = table[VARIABLES].get(name)
    if note.kind == VariableNote.WANTED:
        _check_wanted(table, note)
    elif note.kind == VariableNote.EXISTS and listed != uid and not receipts.has(table, note.uid):
        table.put(VARIABLES, name, uid)
        _mark(table, name, is_lost=False)
    elif note.kind == VariableNote.MISSING and listed == uid:
        _mark(table, name, is_lost=True)
    elif note.kind == VariableNote.DELETED:
        # Another holder's note that it exists may still be on its way.
        receipts.add(table, note.uid, now)
        if listed == uid:
            table.delete(VARIABLES, name)
            _mark(table, name, is_lost=False)


def _check_wanted(table: Table, note: VariableNote) -> None:
    name, uid = note.name, note.uid.to_bytes(8)
    listed = table[VARIABLES].get(name)
    if listed not in (None, uid):
        _mark(table, name, is_lost=True)
        raise Refusal(Code.DATA_LOSS, f"it existed, and all its copies were lost; {ledger.HOW_TO_RESET}")
    known = ledger.read(table)
    if not note.uid and (known.are_names_lost or known.may_have_variables):
        why = "the list of the variables' names is lost" if known.are_names_lost else ledger.UNRECORDED
        raise Refusal(Code.DATA_LOSS, f"it may have existed: {why}; {ledger.HOW_TO_RESET}")
    table.check_room(VARIABLES, name, uid)


def _mark(table: Table, name: str, *, is_lost: bool) -> None:
    with ledger.changing(table) as known:
        known.has_variables = True
        if not is_lost and name in known.lost_variables:
            known.lost_variables.remove(name)
        elif is_lost and name not in known.lost_variables and len(known.lost_variables) < MAX_NAMED_LOSSES:
            known.lost_variables.append(name)
