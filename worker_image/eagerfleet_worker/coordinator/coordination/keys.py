"""The rules for users' keys. No I/O."""

from eagerfleet_proto.control.coordination_rpc import MAX_KEY_BYTES, MAX_VALUE_BYTES
from eagerfleet_proto.status import Code
from eagerfleet_worker.common.refusal import Refusal, quote
from eagerfleet_worker.coordinator.coordination import ledger
from eagerfleet_worker.coordinator.coordination.table import KEYS, Table


def normalize(key: str, *, may_be_root: bool = False) -> str:
    """A key in its standard form. As in TensorFlow, leading, trailing and repeated slashes are dropped."""
    if (size := len(key.encode())) > MAX_KEY_BYTES:
        raise Refusal(Code.INVALID_ARGUMENT, f"the name has {size} bytes; the limit is {MAX_KEY_BYTES}")
    normal = "/".join(filter(None, key.split("/")))
    if not normal and not may_be_root:
        raise Refusal(Code.INVALID_ARGUMENT, "the name is empty")
    return normal


def refuse_if_lost(table: Table) -> None:
    """Raises DATA_LOSS from the loss of the keys until their reset."""
    known = ledger.read(table)
    if known.are_keys_lost:
        raise Refusal(Code.DATA_LOSS, f"the keys were lost with the coordinator and its keepers; {ledger.HOW_TO_RESET}")
    if known.may_have_keys:
        raise Refusal(Code.DATA_LOSS, f"there may have been keys: {ledger.UNRECORDED}; {ledger.HOW_TO_RESET}")


def insert(table: Table, key: str, value: bytes, *, overwrite: bool) -> None:
    """Writes a key, which must be new unless `overwrite` is set."""
    if len(value) > MAX_VALUE_BYTES:
        message = f"the value has {len(value)} bytes; the limit is {MAX_VALUE_BYTES}"
        raise Refusal(Code.INVALID_ARGUMENT, message)
    if key in table[KEYS] and not overwrite:
        raise Refusal(Code.ALREADY_EXISTS, f"the key {quote(key)} already exists")
    table.put(KEYS, key, value)
    with ledger.changing(table) as known:
        known.has_keys = True


def delete(table: Table, key: str) -> None:
    """Deletes a key and all keys under it."""
    for each in [*reversed(table.keys_below(key)), key]:
        table.delete(KEYS, each)
