"""The state that must outlive the coordinator, as one versioned table. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from eagerfleet_proto.control.coordination_rpc import MAX_KEY_BYTES, MAX_VALUE_BYTES
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs.coordination_pb2 import TableEntry
from eagerfleet_worker.common.refusal import Refusal, quote

KEYS = "keys"
BARRIERS = "barriers"
ERRORS = "errors"
REGISTRATIONS = "registrations"
# In bytes. Together they fit into one control message, so a whole table does.
BUDGETS = {KEYS: 8 << 20, BARRIERS: 1 << 20, ERRORS: 3 << 20, REGISTRATIONS: 3 << 20}
ENTRY_OVERHEAD_BYTES = 64

Place = tuple[str, str]


class Table:
    """Entries by space and key. Each space has a budget of bytes, and keeps its entries in the order of writing."""

    def __init__(
        self, entries: Iterable[TableEntry] = (), version: int = 0, on_change: Callable[[Place], None] = lambda _: None
    ) -> None:
        self.version = version
        self._spaces: defaultdict[str, dict[str, TableEntry]] = defaultdict(dict)
        self._used: Counter[str] = Counter()
        self._on_change = on_change
        self.apply(entries)

    def __getitem__(self, space: str) -> Mapping[str, TableEntry]:
        return self._spaces[space]

    def apply(self, entries: Iterable[TableEntry]) -> None:
        """Takes over entries from another copy of the table, without checking budgets or raising the version."""
        for entry in entries:
            if old := self._spaces[entry.space].pop(entry.key, None):
                self._used[entry.space] -= _cost(old)
            if not entry.is_deleted:
                self._spaces[entry.space][entry.key] = entry
                self._used[entry.space] += _cost(entry)

    def put(self, space: str, key: str, value: bytes, ticket: int = 0, *, evicts: bool = False) -> None:
        """Writes an entry. A full space refuses it, unless `evicts` allows its oldest entries to be dropped."""
        entry = TableEntry(space=space, key=key, value=value, ticket=ticket)
        held = self._spaces[space]
        while self._used[space] + _cost(entry) - (_cost(held[key]) if key in held else 0) > BUDGETS[space]:
            if not (evicts and held):
                message = f"no room for {quote(key)}: a Cluster's {space} may take {BUDGETS[space] >> 20} MiB in all"
                raise Refusal(Code.RESOURCE_EXHAUSTED, message)
            self.delete(space, next(iter(held)))
        self._change(entry)

    def delete(self, space: str, key: str) -> None:
        """Removes an entry, if there is one."""
        if key in self._spaces[space]:
            self._change(TableEntry(space=space, key=key, is_deleted=True))

    def entries(self) -> list[TableEntry]:
        """The whole table, for a keeper that has none of it."""
        return [entry for space in self._spaces.values() for entry in space.values()]

    def entries_at(self, places: Iterable[Place]) -> list[TableEntry]:
        """The entries at those places, with a tombstone for each that has been deleted."""
        return [
            self._spaces[space].get(key) or TableEntry(space=space, key=key, is_deleted=True) for space, key in places
        ]

    def _change(self, entry: TableEntry) -> None:
        self.apply([entry])
        self.version += 1
        self._on_change((entry.space, entry.key))


def _cost(entry: TableEntry) -> int:
    return len(entry.key.encode()) + len(entry.value) + ENTRY_OVERHEAD_BYTES


def normalize(key: str, *, may_be_root: bool = False) -> str:
    """A key in its standard form. As in TensorFlow, leading, trailing and repeated slashes are dropped."""
    if (size := len(key.encode())) > MAX_KEY_BYTES:
        raise Refusal(Code.INVALID_ARGUMENT, f"the name has {size} bytes; the limit is {MAX_KEY_BYTES}")
    normal = "/".join(filter(None, key.split("/")))
    if not normal and not may_be_root:
        raise Refusal(Code.INVALID_ARGUMENT, "the name is empty")
    return normal


def insert(table: Table, key: str, value: bytes, ticket: int, *, overwrite: bool) -> None:
    """Writes a user's key. A retry of the call that wrote it, known by its ticket, changes nothing."""
    if len(value) > MAX_VALUE_BYTES:
        message = f"the value has {len(value)} bytes; the limit is {MAX_VALUE_BYTES}"
        raise Refusal(Code.INVALID_ARGUMENT, message)
    old = table[KEYS].get(key)
    if old and old.ticket == ticket:
        return
    if old and not overwrite:
        raise Refusal(Code.ALREADY_EXISTS, f"the key {quote(key)} already exists")
    table.put(KEYS, key, value, ticket)


def below(table: Table, directory: str) -> dict[str, bytes]:
    """The keys and values under a directory, at any depth."""
    prefix = f"{directory}/" if directory else ""
    return {key: entry.value for key, entry in table[KEYS].items() if key.startswith(prefix)}
