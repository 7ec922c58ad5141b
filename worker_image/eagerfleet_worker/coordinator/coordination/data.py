"""Calls on users' data: keys, and the names of variables with copies."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from eagerfleet_proto.stubs.coordination_pb2 import VariableNote
from eagerfleet_worker.common.refusal import Refusal
from eagerfleet_worker.coordinator.coordination import keys, ledger, receipts, variable_names
from eagerfleet_worker.coordinator.coordination.gate import Caller
from eagerfleet_worker.coordinator.coordination.signals import Signals, deadline_of
from eagerfleet_worker.coordinator.coordination.store import Store
from eagerfleet_worker.coordinator.coordination.table import KEYS, Table


class Data:
    """Each method answers only once what it has changed or read is safe, and a retried write takes effect once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._signals = Signals()

    async def insert(self, caller: Caller, key: str, value: bytes, *, overwrite: bool) -> None:
        """Stores a value, and wakes those who wait for its key."""
        key = keys.normalize(key)
        async with self._safely() as table:
            keys.refuse_if_lost(table)
            self._once(caller, lambda: keys.insert(table, key, value, overwrite=overwrite))
            self._signals.wake(key)

    async def get(self, key: str, timeout: float = 0) -> bytes | None:
        """A key's value, or None if it has none within `timeout` seconds."""
        key, deadline = keys.normalize(key), deadline_of(timeout)

        def look() -> list[bytes]:
            table = self._store.table
            keys.refuse_if_lost(table)
            return [table[KEYS][key]] if key in table[KEYS] else []

        async with self._safely():
            found = await self._signals.within(deadline, key, look)
        return found[0] if found else None

    async def list_directory(self, directory: str) -> dict[str, bytes]:
        """The keys and values under a directory, at any depth."""
        directory = keys.normalize(directory, may_be_root=True)
        async with self._safely() as table:
            keys.refuse_if_lost(table)
            return {key: table[KEYS][key] for key in table.keys_below(directory)}

    async def delete(self, caller: Caller, key: str) -> None:
        """Deletes a key and all keys under it."""
        key = keys.normalize(key)
        async with self._safely() as table:
            keys.refuse_if_lost(table)
            self._once(caller, lambda: keys.delete(table, key))

    async def note_variable(self, note: VariableNote) -> None:
        """Takes an engine's news of a variable with copies."""
        async with self._safely() as table:
            variable_names.take_note(table, note, time.time())

    async def reset_lost(self, caller: Caller) -> None:
        """Accepts the loss of keys and variables, so that they can be made anew."""
        async with self._safely() as table:
            self._once(caller, lambda: ledger.reset(table))

    def _once(self, caller: Caller, write: Callable[[], None]) -> None:
        receipts.apply_once(self._store.table, caller.ticket, caller.age, time.time(), write)

    @asynccontextmanager
    async def _safely(self) -> AsyncIterator[Table]:
        try:
            yield self._store.table
        except Refusal:
            # That a key exists, or is lost, is news too, and must not be taken back.
            await self._store.sync_data()
            raise
        await self._store.sync_data()
