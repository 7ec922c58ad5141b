"""The agent's end of the channel to a child. `eagerfleet_hooks.channel` defines the messages."""

import asyncio
import contextlib
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from eagerfleet_hooks import channel
from eagerfleet_runtime.tasks import forever
from eagerfleet_worker.agent.runners.children import Child, Children

MAX_LINE_BYTES = 4 << 20
# The script by which the user's Python runs a module of the hooks.
BOOT = str(Path(channel.__file__).with_name("boot.py"))


@dataclass(frozen=True)
class Linked:
    """A child and the channel to it. Its death shows in its exit, so a broken channel raises nothing."""

    child: Child
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, message: channel.Message) -> None:
        """Sends a message, unless the child has hung up."""
        if not self.writer.is_closing():
            self.writer.write(channel.encode(message))
            with contextlib.suppress(OSError):
                await self.writer.drain()

    async def receive(self) -> channel.Message:
        """The next message. Never returns once the child has hung up, so race it with the child's exit."""
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            return channel.decode(await self.reader.readuntil())
        return await forever()


async def start_linked(children: Children, command: Sequence[str], env: Mapping[str, str]) -> Linked:
    """Starts a child with a channel."""
    ours, theirs = socket.socketpair()
    with theirs:
        child = children.start(command, {**env, channel.DESCRIPTOR: str(theirs.fileno())}, [theirs.fileno()])
    return Linked(child, *await asyncio.open_connection(sock=ours, limit=MAX_LINE_BYTES))
