"""The hooks' connection to the agent."""

from __future__ import annotations

import contextlib
import mmap
import os
import socket
import time

from eagerfleet_hooks import channel

ANSWER_SECONDS = 30.0


class Link:
    """An agent takes one connection from each start of its command. For any other, this raises OSError."""

    def __init__(self, state_bytes: int, *, wants_roster: bool = False) -> None:
        connection = _connect()
        self.channel = channel.Channel(connection)
        self.channel.send(channel.Hello(state_bytes, wants_roster))
        self.messages = iter(self.channel)
        begin = next(self.messages, None)
        if not isinstance(begin, channel.Begin):
            raise ConnectionRefusedError("another process of this command trains already")
        connection.settimeout(None)
        self.begin = begin
        self.saved_step = 0
        with open(begin.progress_path, "r+b") as file:
            self._progress = mmap.mmap(file.fileno(), channel.PROGRESS.size)

    @staticmethod
    def complain(why: str) -> None:
        """Says why the hooks stay out."""
        with contextlib.suppress(OSError), _connect() as connection:
            connection.sendall(channel.encode(channel.Unable(why)))

    def send(self, message: channel.Message) -> None:
        """Sends a message, unless the agent is gone."""
        with contextlib.suppress(OSError):
            self.channel.send(message)

    def note_step(self, step: int) -> None:
        """Tells the agent of a finished step, without waking it."""
        channel.PROGRESS.pack_into(self._progress, 0, step, time.time(), self.saved_step)


def _connect() -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(ANSWER_SECONDS)
    connection.connect("\0" + os.environ.get(channel.HOOKS, ""))
    return connection
