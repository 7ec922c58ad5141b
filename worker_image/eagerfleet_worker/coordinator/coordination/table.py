"""The state that must outlive the coordinator, as one versioned table. No I/O."""

from bisect import bisect_left, insort
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping

from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs.coordination_pb2 import TableEntry
from eagerfleet_worker.common.refusal import Refusal, quote

KEYS = "keys"
VARIABLES = "variable names"
RECEIPTS = "receipts"
BARRIERS = "barriers"
ERRORS = "errors"
REGISTRATIONS = "registrations"
# What the coordinator notes about the table itself.
NOTES = "notes"
# In bytes. Together they fit into one control message, so a whole table does.
BUDGETS = {
    KEYS: 8 << 20,
    VARIABLES: 4 << 20,
    RECEIPTS: 1 << 20,
    BARRIERS: 1 << 20,
    ERRORS: 3 << 20,
    REGISTRATIONS: 3 << 20,
    NOTES: 64 << 10,
}
ENTRY_OVERHEAD_BYTES = 64

Place = tuple[str, str]


class Table:
    """Values by space and key. Each space has a budget of bytes, and keeps its entries in the order of writing."""

    def __init__(
        self, entries: Iterable[TableEntry] = (), version: int = 0, on_change: Callable[[Place], None] = lambda _: None
    ) -> None:
        self.version = version
        self._spaces: defaultdict[str, OrderedDict[str, bytes]] = defaultdict(OrderedDict)
        self._used: Counter[str] = Counter()
        self._on_change = on_change
        for entry in entries:
            self._spaces[entry.space][entry.key] = entry.value
            self._used[entry.space] += _cost(entry.key, entry.value)
        # A directory's keys stand together here, so finding them costs nothing for the others.
        self._sorted_keys = sorted(self._spaces[KEYS])

    def __getitem__(self, space: str) -> Mapping[str, bytes]:
        return self._spaces[space]

    def has_room(self, space: str, key: str, value: bytes) -> bool:
        """Whether the entry fits into its space, in place of any that has its key."""
        old = self._spaces[space].get(key)
        return self._used[space] + _cost(key, value) - (0 if old is None else _cost(key, old)) <= BUDGETS[space]

    def check_room(self, space: str, key: str, value: bytes) -> None:
        """Refuses an entry that does not fit."""
        if not self.has_room(space, key, value):
            message = f"no room for {quote(key)}: a Cluster's {space} may take {BUDGETS[space] >> 20} MiB in all"
            raise Refusal(Code.RESOURCE_EXHAUSTED, message)

    def put(self, space: str, key: str, value: bytes, *, evicts: bool = False) -> None:
        """Writes an entry. A full space refuses it, unless `evicts` allows its oldest entries to be dropped."""
        held = self._spaces[space]
        while evicts and held and not self.has_room(space, key, value):
            self.delete(space, next(iter(held)))
        self.check_room(space, key, value)
        if key in held:
            self._used[space] -= _cost(key, held.pop(key))
        elif space == KEYS:
            insort(self._sorted_keys, key)
        held[key] = value
        self._used[space] += _cost(key, value)
        self._changed(space, key)

    def delete(self, space: str, key: str) -> None:
        """Removes an entry, if there is one."""
        if key in self._spaces[space]:
            self._used[space] -= _cost(key, self._spaces[space].pop(key))
            if space == KEYS:
                del self._sorted_keys[bisect_left(self._sorted_keys, key)]
            self._changed(space, key)

    def keys_below(self, directory: str) -> list[str]:
        """The users' keys under a directory, at any depth and in order."""
        keys = self._sorted_keys
        # "0" is the character after "/".
        return keys[bisect_left(keys, f"{directory}/") : bisect_left(keys, f"{directory}0")] if directory else keys[:]

    def entries(self) -> list[TableEntry]:
        """The whole table, for a keeper that has none of it."""
        return self.entries_at((space, key) for space, held in self._spaces.items() for key in held)

    def entries_at(self, places: Iterable[Place]) -> list[TableEntry]:
        """The entries at those places, with a tombstone for each that has been deleted."""
        values = ((space, key, self._spaces[space].get(key)) for space, key in places)
        return [TableEntry(space=space, key=key, value=value, is_deleted=value is None) for space, key, value in values]

    def _changed(self, space: str, key: str) -> None:
        self.version += 1
        self._on_change((space, key))


def _cost(key: str, value: bytes) -> int:
    return len(key.encode()) + len(value) + ENTRY_OVERHEAD_BYTES
