"""A child that talks to the agent over a socket: one JSON object a line, both ways."""

import asyncio
import contextlib
import json
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eagerfleet_worker.agent.runners.children import Child, Children

MAX_LINE_BYTES = 4 << 20


@dataclass(frozen=True)
class Linked:
    child: Child
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, **message: Any) -> None:
        """Its death is learnt from its exit, not from here."""
        if not self.writer.is_closing():
            self.writer.write(json.dumps(message).encode() + b"\n")
            with contextlib.suppress(OSError):
                await self.writer.drain()

    async def receive(self) -> dict[str, Any]:
        """Never returns once the child has hung up, so race it with the child's exit."""
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads(await self.reader.readline()))
        return await asyncio.Future()


async def start_linked(children: Children, command: Sequence[str], env: Mapping[str, str]) -> Linked:
    ours, theirs = socket.socketpair()
    with theirs:
        child = children.start(command, {**env, "EAGERFLEET_LINK_FD": str(theirs.fileno())}, [theirs.fileno()])
    return Linked(child, *await asyncio.open_connection(sock=ours, limit=MAX_LINE_BYTES))
