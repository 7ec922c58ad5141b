"""What lives on each `ps`, and how far its copies are behind. Pure."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

from eagerfleet_hooks.repair.hosts import Host

# The chief remembers what the script reads from and writes to variables of up to so many bytes.
REMEMBERED_BYTES = 16 << 10
# Steps wait for a missing copy of up to so many bytes. A larger one is made beside them.
AWAITED_BYTES = 64 << 20
STATIC_TABLES = ("HashTableV2", "AnonymousHashTable")


class Mark(NamedTuple):
    """A moment on the monotonic clock, and how many steps had ended by then."""

    time: float
    steps: int


@dataclass
class Copy:
    """A resource's copy on one host."""

    # A variable's handle, or a table's keys and values.
    content: Any
    # The resource's version of which it has every element. Zero while it is first filled.
    version: int = 0
    # It lacks only the rows that the `ps` has noted as changed.
    is_in_step: bool = False


@dataclass(eq=False)
class Resource:
    """A variable, a table or another resource on a `ps`."""

    shard: Shard
    # The op that made it, with which it can be made again.
    op: str
    inputs: list[Any]
    attrs: dict[str, Any]
    # A weak reference to the handle that the script has. That never changes, since traced functions have captured it.
    original: Callable[[], Any]
    # Zero for a table, and for a variable without a fixed size.
    size: int = 0
    # The handle that ops really get, after a repair.
    refilled: Any = None
    # Zero until it has a value. It rises when the script replaces that, which makes all copies useless.
    version: int = 0
    # What the script has read or written since the last copy.
    remembered: Any = None
    copies: dict[Host, Copy] = field(default_factory=dict)

    @property
    def handle(self) -> Any:
        """Its present handle. None once the script has dropped it."""
        return self.original() if self.refilled is None else self.refilled

    @property
    def is_variable(self) -> bool:
        """Whether it is a variable."""
        return self.op == "VarHandleOp"

    @property
    def is_table(self) -> bool:
        """Whether it is a lookup table."""
        return "HashTable" in self.op

    @property
    def is_small(self) -> bool:
        """Whether the chief can remember its value."""
        return 0 < self.size <= REMEMBERED_BYTES

    def source(self) -> Host | None:
        """A host that has a whole copy."""
        copies = list(self.copies.items())
        return next((host for host, copy in copies if host.is_alive and copy.version == self.version), None)


class Shard:
    """All resources of one `ps` slot."""

    def __init__(self, host: Host) -> None:
        self.name = host.peer.name
        # Where they live. After a loss it stays the old host until the refill is done.
        self.host = host
        # By the id of the script's handle.
        self.resources: dict[int, Resource] = {}
        # Held while small variables are copied, read or written, so that it is known which value is the newest.
        self.lock = threading.RLock()
        # Rises whenever a resource needs a copy that it lacks.
        self.version = self.copied_version = 0
        self.holders: list[Host] = []
        # The first update that the holders may lack, and the first that the copy under way may lack.
        self.uncopied: Mark | None = None
        self.after_round: Mark | None = None
        # Why it cannot be copied.
        self.trouble = ""

    @property
    def is_protected(self) -> bool:
        """Whether it could be refilled now."""
        return self.copied_version == self.version and (not self.version or any(h.is_alive for h in self.holders))

    @property
    def is_flushed(self) -> bool:
        """Whether a task that stays has every update."""
        is_kept = not self.version or any(each.is_usable for each in self.holders)
        return self.is_protected and is_kept and not self.uncopied

    def holds_up_steps(self, now: float, max_rollback: float) -> bool:
        """Whether a step has to wait for the next copy."""
        if self.trouble:
            return False
        if self.uncopied and now - self.uncopied.time > max_rollback:
            return True
        return not self.is_protected and sum(each.size for each in list(self.resources.values())) <= AWAITED_BYTES
