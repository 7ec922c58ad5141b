"""The channel between an agent and its child: every message, its encoding, and the child's end of the socket.

A message is one line of JSON. The child finds the socket's descriptor in the variable `DESCRIPTOR`.
"""

from __future__ import annotations

import base64
import json
import os
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass, fields

DESCRIPTOR = "EAGERFLEET_CHANNEL"


@dataclass(frozen=True)
class Message:
    """What all messages derive from."""


@dataclass(frozen=True)
class Configure(Message):
    """To a `numpy` engine, first of all."""

    # Where to listen. The agent keeps the port reserved, so bind with SO_REUSEADDR.
    host: str
    port: int
    incarnation: int
    member: str
    file_roots: list[str]
    kernel_modules: list[str]


@dataclass(frozen=True)
class Update(Message):
    """To a `numpy` engine: a serialized `MembershipUpdate`, and the engine's task as JOB/INDEX if it has one."""

    update: bytes
    task: str
    peer_key: bytes


@dataclass(frozen=True)
class Admit(Message):
    """To a `numpy` engine: who may connect besides the holders of slots, as addresses or in CIDR form."""

    callers: list[str]


@dataclass(frozen=True)
class Serve(Message):
    """To a `tensorflow` engine: start a server from this serialized `ServerDef`."""

    server_def: bytes


@dataclass(frozen=True)
class Fork(Message):
    """To a fork server: start the program, with these variables added."""

    env: dict[str, str]


@dataclass(frozen=True)
class Ping(Message):
    """To an engine, which sends it back to show that it does not hang."""


@dataclass(frozen=True)
class AskMetrics(Message):
    """To a `numpy` engine, which answers with `Metrics`."""


@dataclass(frozen=True)
class Warm(Message):
    """From a child that has done its imports."""


@dataclass(frozen=True)
class Serving(Message):
    """From an engine that accepts connections."""


@dataclass(frozen=True)
class Settled(Message):
    """From a `numpy` engine: every copy that it should hold or hand over under `epoch` is in place."""

    epoch: int


@dataclass(frozen=True)
class HasCopies(Message):
    """From a `numpy` engine, when it first holds a copy of a variable."""


@dataclass(frozen=True)
class Metrics(Message):
    """From a `numpy` engine, in Prometheus's text format."""

    text: str


@dataclass(frozen=True)
class Forked(Message):
    """From a fork server: the program has started."""

    pid: int


@dataclass(frozen=True)
class Exited(Message):
    """From a fork server: the program has ended, with this exit code as a shell would give it."""

    code: int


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

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=int(os.environ.pop(DESCRIPTOR)))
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
