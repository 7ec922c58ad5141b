"""The channel between an agent and its child: every message, its encoding, and the child's end of the socket.

A message is one line of JSON. The child finds the socket's descriptor in the variable `DESCRIPTOR`.
"""

from __future__ import annotations

import base64
import json
import os
import socket
import struct
import threading
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

DESCRIPTOR = "EAGERFLEET_CHANNEL"
# The hooks may be several processes below the agent, so they connect to the abstract socket that this variable names.
HOOKS = "EAGERFLEET_HOOKS"
# Set where the hooks are to hold state, and not only count steps.
HOLDS_STATE = "EAGERFLEET_HOLDS_STATE"
# Where a task has several processes: the variables of each, as a JSON list.
PROCESSES = "EAGERFLEET_PROCESSES"
# Set where every worker of the group has a state to catch up to.
RESUMES = "EAGERFLEET_RESUMES"
# What the hooks write at the start of the progress file after each step: its number, the time, and the last saved step.
PROGRESS = struct.Struct("qdq")


@dataclass(eq=False, repr=False)
class Message:
    """What all messages derive from. Generating these methods for each kind would delay the start of every engine."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


@dataclass(eq=False, repr=False)
class Configure(Message):
    """To a `numpy` engine, first of all."""

    # Where to listen. The agent keeps the port reserved, so bind with SO_REUSEADDR.
    host: str
    port: int
    incarnation: int
    member: str
    file_roots: list[str]
    kernel_modules: list[str]


@dataclass(eq=False, repr=False)
class Update(Message):
    """To a `numpy` engine: a serialized `MembershipUpdate`, and the engine's task as JOB/INDEX if it has one."""

    update: bytes
    task: str
    peer_key: bytes


@dataclass(eq=False, repr=False)
class Admit(Message):
    """To a `numpy` engine: who may connect besides the holders of slots, as addresses or in CIDR form."""

    callers: list[str]


@dataclass(eq=False, repr=False)
class Serve(Message):
    """To a `tensorflow` engine: start a server from this serialized `ServerDef`."""

    server_def: bytes


@dataclass(eq=False, repr=False)
class Fork(Message):
    """To a fork server: start the program, with these variables added."""

    env: dict[str, str]


@dataclass(eq=False, repr=False)
class Ping(Message):
    """To an engine, which sends it back to show that it does not hang."""


@dataclass(eq=False, repr=False)
class AskMetrics(Message):
    """To a `numpy` engine, which answers with `Metrics`."""


@dataclass(eq=False, repr=False)
class Warm(Message):
    """From a child that has done its imports."""


@dataclass(eq=False, repr=False)
class Serving(Message):
    """From an engine that accepts connections."""


@dataclass(eq=False, repr=False)
class Settled(Message):
    """From a `numpy` engine: every copy that it should hold or hand over under `epoch` is in place."""

    epoch: int


@dataclass(eq=False, repr=False)
class HasCopies(Message):
    """From a `numpy` engine, when it first holds a copy of a variable."""


@dataclass(eq=False, repr=False)
class Metrics(Message):
    """From a `numpy` engine, in Prometheus's text format."""

    text: str


@dataclass(eq=False, repr=False)
class Forked(Message):
    """From a fork server: the program has started."""

    pid: int


@dataclass(eq=False, repr=False)
class Exited(Message):
    """From a fork server: the program has ended, with this exit code as a shell would give it."""

    code: int


@dataclass(eq=False, repr=False)
class Hello(Message):
    """From the hooks, at the script's first training step, or when a ParameterServerStrategy is about to connect."""

    state_bytes: int
    wants_roster: bool = False


@dataclass(eq=False, repr=False)
class Begin(Message):
    """To the hooks, in answer. The paths name files in the agent's memory."""

    progress_path: str
    # Where to write the state. Empty if none is to be held.
    outgoing_path: str
    # A state to catch up to, if the group has one.
    incoming_path: str
    # Where states outlast all pods, and whether to look there for one now.
    folder: str
    reads_folder: bool
    # A `Roster` follows, and then one for each change.
    has_roster: bool = False


@dataclass(eq=False, repr=False)
class Roster(Message):
    """To the hooks in a chief: its workers and `ps` tasks, each as the fields of `repair.hosts.Peer`."""

    epoch: int
    max_rollback: float
    peers: list[list[Any]]


@dataclass(eq=False, repr=False)
class Followed(Message):
    """From the hooks in a chief, which from now on repair lost `ps` tasks."""

    # The latest in which every task was in use and had its copy, and in which those that drain were no longer needed.
    settled_epoch: int
    drained_epoch: int
    can_resize: bool


@dataclass(eq=False, repr=False)
class Repaired(Message):
    """From the hooks in a chief: a `ps` has been refilled. `Repair` in control.proto explains the fields."""

    task: str
    seconds_back: float
    steps_lost: int
    seconds: float


@dataclass(eq=False, repr=False)
class Started(Message):
    """From the hooks, after the first step that was really computed."""

    # Memory, Checkpoint or Nothing.
    resumed_from: str
    # The step before it, and a digest of the weights then.
    step: int
    digest: int
    # Why a state that was on offer was not used, or what was not reproduced.
    remark: str


@dataclass(eq=False, repr=False)
class Unable(Message):
    """From the hooks: why this script gets the default recovery. Empty once that has passed."""

    why: str


@dataclass(eq=False, repr=False)
class FellBack(Message):
    """From the hooks: the replay or the repair cannot go on, so the script waits to be killed."""

    why: str


@dataclass(eq=False, repr=False)
class Stop(Message):
    """To the hooks: a planned stop. They answer `HasHandler`, or else `Held` once the script has stopped."""

    writes_folder: bool


@dataclass(eq=False, repr=False)
class HasHandler(Message):
    """From the hooks: the script wants SIGTERM."""


@dataclass(eq=False, repr=False)
class HandOver(Message):
    """To the hooks: the script is about to be killed. They answer `Held`."""


@dataclass(eq=False, repr=False)
class Held(Message):
    """From the hooks: the outgoing file has the state. With a position of zero, it has none."""

    position: int
    digest: int
    step: int
    trouble: str


@dataclass(eq=False, repr=False)
class Exiting(Message):
    """From the hooks: the script has ended by itself, so the `Held` that follows is no sign to kill it."""


_KINDS = {kind.__name__: kind for kind in Message.__subclasses__()}


def encode(message: Message) -> bytes:
    """The message as a line. Its bytes are in Base64."""
    line = json.dumps([type(message).__name__, vars(message)], default=lambda data: base64.b64encode(data).decode())
    return f"{line}\n".encode()


def decode(line: bytes) -> Message:
    """The inverse of `encode`."""
    name, values = json.loads(line)
    binary = {each.name: base64.b64decode(values[each.name]) for each in fields(_KINDS[name]) if each.type == "bytes"}
    return _KINDS[name](**{**values, **binary})


class Channel:
    """The child's end. Any thread may send."""

    def __init__(self, connection: socket.socket | None = None) -> None:
        self._socket = connection or socket.socket(fileno=int(os.environ.pop(DESCRIPTOR)))
        self._socket.set_inheritable(False)
        self._lines = self._socket.makefile("rb")
        self._sending = threading.Lock()

    def __iter__(self) -> Iterator[Message]:
        """The agent's messages, until it is gone."""
        return map(decode, self._lines)

    def send(self, message: Message) -> None:
        """Sends a message to the agent."""
        with self._sending:
            self._socket.sendall(encode(message))

    def close(self) -> None:
        """Closes this process's copy of the socket."""
        self._lines.close()
        self._socket.close()
