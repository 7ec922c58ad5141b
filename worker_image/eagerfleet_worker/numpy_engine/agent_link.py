"""The `numpy` engine's end of the socket to its agent: one JSON object a line, both ways."""

import base64
import json
import os
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import MembershipUpdate


@dataclass(frozen=True)
class EngineConfig:
    # Where to listen. The agent keeps the port reserved, so bind with SO_REUSEADDR.
    host: str
    port: int
    incarnation: int
    member: str
    file_roots: list[str]
    kernel_modules: list[str]


@dataclass(frozen=True)
class Seat:
    membership: Membership
    # None while this member is a spare.
    task: Task | None
    peer_key: bytes


class AgentLink:
    def __init__(self) -> None:
        self._socket = socket.socket(fileno=int(os.environ["EAGERFLEET_LINK_FD"]))
        self._sending = threading.Lock()
        self.config = EngineConfig(**json.loads(os.environ["EAGERFLEET_ENGINE"]))

    def report_serving(self) -> None:
        """Says that the engine accepts connections."""
        self._send(serving=True)

    def report_settled(self, epoch: int) -> None:
        """Says that every copy which this task should hold or hand over under `epoch` is in place."""
        self._send(settled=epoch)

    def follow(self, on_seat: Callable[[Seat], None], metrics: Callable[[], str]) -> None:
        """Answers the agent until it is gone. `on_seat` must not block: silence here counts as a hang."""
        membership = Membership()
        for line in self._socket.makefile("rb"):
            message = json.loads(line)
            if "update" in message:
                membership = membership.apply(MembershipUpdate.FromString(base64.b64decode(message["update"])))
                task = Task(*message["task"]) if message["task"] else None
                on_seat(Seat(membership, task, bytes.fromhex(message["peer_key"])))
            elif "metrics" in message:
                self._send(metrics=metrics())
            else:
                self._send(pong=True)

    def _send(self, **message: Any) -> None:
        with self._sending:
            self._socket.sendall(json.dumps(message).encode() + b"\n")
