"""The record: all that the operator has decided about one Cluster. It is committed before anything acts on it."""

import gzip
import json
import zlib
from dataclasses import dataclass, field
from typing import Literal

from pydantic import TypeAdapter

from eagerfleet_operator.spec.model import Spec
from eagerfleet_proto.control.membership import Task

FORMAT = 1
RECORD_KEY = "record.json.gz"
# The job of the coordinator's member. No job of a user's can have this name.
COORDINATOR = "-"


@dataclass(frozen=True, slots=True)
class Cause:
    reason: str
    message: str
    # The task's own doing, which its budget pays for, as opposed to preemption and the like.
    is_own: bool = False
    last_lines: str = ""


@dataclass(frozen=True, slots=True)
class Member:
    """One pod or process. Its name is never used twice."""

    name: str
    job: str
    template: str
    created_at: float
    # The slot that it was created for, if any, and that slot's attempt at the time.
    aim: int | None = None
    attempt: int = 0
    # It runs the image's entrypoint, so it serves that slot and attempt or none.
    is_pinned: bool = False
    avoids: tuple[str, ...] = ()
    # Empty until it has registered.
    agent_address: str = ""


@dataclass(frozen=True, slots=True)
class Slot:
    """Most fields are those of `Slot` in control.proto, and explained there."""

    job: str
    index: int
    member: str = ""
    address: str = ""
    agent_address: str = ""
    node: str = ""
    incarnation: int = 0
    loss: str = ""
    stable_port: int = 0
    is_leaving: bool = False
    is_finished: bool = False
    attempt: int = 0
    is_held: bool = False
    failed_at: tuple[float, ...] = ()
    exits_counted: int = 0
    restarts: int = 0
    has_run: bool = False
    # The first epoch that named this incarnation.
    started_epoch: int = 0
    vacant_since: float | None = None
    is_replacement_asked: bool = False
    # Its latest failure ends the Cluster, unless it turns out to be another task's doing.
    verdict: Cause | None = None

    @property
    def task(self) -> Task:
        return Task(self.job, self.index)


@dataclass(frozen=True, slots=True)
class Failure:
    time: float
    task: str
    member: str
    cause: Cause
    # We know that the member is dead, and wait a moment for Kubernetes to say why.
    is_unexplained: bool = False
    recovery_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    phase: Literal["Succeeded", "Failed"]
    cause: Cause
    time: float


@dataclass(frozen=True, slots=True)
class Record:
    uid: str
    name: str
    # Part of each member's name, so that an earlier Cluster of the same name is never in the way.
    salt: str
    default_image: str
    # The last one that was accepted.
    spec: Spec
    revision: int = 0
    epoch: int = 0
    next_serial: int = 1
    members: tuple[Member, ...] = ()
    slots: tuple[Slot, ...] = ()
    failures: tuple[Failure, ...] = ()
    # When each was given up.
    lost_nodes: dict[str, float] = field(default_factory=dict)
    # For each job, when its members died before they held a slot, and why the last one did.
    setbacks: dict[str, tuple[tuple[float, ...], Cause]] = field(default_factory=dict)
    # No task is judged by its silence until then.
    brake_until: float | None = None
    started_at: float | None = None
    has_been_whole: bool = False
    # When the leader finished, while success waits for others.
    led_at: float | None = None
    outcome: Outcome | None = None

    @property
    def coordinator(self) -> Member | None:
        return next((member for member in self.members if member.job == COORDINATOR), None)


class UnreadableRecordError(Exception):
    pass


_ADAPTER = TypeAdapter(Record)


def record_name(cluster: str) -> str:
    return f"{cluster}-membership"


def pack(record: Record) -> bytes:
    """Compressed, since 4,096 slots must fit into a ConfigMap."""
    body = _ADAPTER.dump_json(record, by_alias=True, exclude_none=True)
    return gzip.compress(b'{"format":%d,"record":%s}' % (FORMAT, body), compresslevel=1, mtime=0)


def unpack(data: bytes) -> Record:
    try:
        stored = json.loads(gzip.decompress(data))
        if stored["format"] != FORMAT:
            raise UnreadableRecordError(f"the record has format {stored['format']}; this operator reads {FORMAT}")
        return _ADAPTER.validate_python(stored["record"])
    except (OSError, EOFError, ValueError, KeyError, TypeError, zlib.error) as error:
        raise UnreadableRecordError(f"the record is damaged: {' '.join(str(error).split())[:200]}") from None
