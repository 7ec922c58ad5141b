"""A keeper's copy of the coordinator's table, from which the next coordinator starts. No I/O."""

from eagerfleet_proto.stubs.coordination_pb2 import ClaimRequest, Kept, TableEntry, TableUpdate


class TableCopy:
    """Holds the table for the coordinator, and refuses a coordinator that has been replaced.

    Each coordinator claims a higher term than the last, as a leader does in Raft.
    """

    def __init__(self) -> None:
        self._promised = 0
        self._held = (0, 0)
        # Serialised, since a part of a message would keep all of that message alive.
        self._entries: dict[tuple[str, str], bytes] = {}

    def claim(self, request: ClaimRequest) -> Kept:
        """Refuses lower terms from now on, and returns all that is kept."""
        self._promised = max(self._promised, request.term)
        kept = self._summary()
        kept.table.entries.extend(map(TableEntry.FromString, self._entries.values()))
        return kept

    def keep(self, update: TableUpdate) -> Kept:
        """The answer shows whether the update was taken. A late one, or one from an earlier term, is not."""
        if update.term >= self._promised and (update.term, update.version) > self._held:
            self._promised = update.term
            if update.is_whole or (update.term, update.base_version) == self._held:
                self._apply(update)
        return self._summary()

    def _apply(self, update: TableUpdate) -> None:
        if update.is_whole:
            self._entries = {}
        for entry in update.entries:
            self._entries.pop((entry.space, entry.key), None)
            if not entry.is_deleted:
                self._entries[entry.space, entry.key] = entry.SerializeToString()
        self._held = (update.term, update.version)

    def _summary(self) -> Kept:
        term, version = self._held
        return Kept(promised=self._promised, table=TableUpdate(term=term, version=version))
