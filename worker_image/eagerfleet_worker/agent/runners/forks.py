"""The runner for a Python program with `preload`."""

import asyncio
import contextlib
from collections.abc import Sequence

from eagerfleet_hooks.channel import Exited, Fork, Forked
from eagerfleet_runtime.tasks import race
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.agent.runners.base import End, ended_with, exit_of
from eagerfleet_worker.agent.runners.channel import BOOT, Linked, start_linked
from eagerfleet_worker.agent.runners.commands import Command

# Python's own options that take the next word as their value.
OPTIONS_WITH_VALUE = ("-W", "-X", "--check-hash-based-pycs")
REAP_SECONDS = 0.05


class ForkedCommand(Command):
    """Starts the program as a fork of a server that has done the imports, so that a restart need not do them."""

    _server: Linked | None = None
    _is_loaded = False
    # The server has been asked for a fork, and has not yet reported its exit.
    _has_fork = False

    async def live(self) -> End | None:
        """Starts the fork server if there is none, and runs the program once."""
        if not self._server or self._server.child.code.done():
            if self._server:
                self._server.writer.close()
            interpreter, program = split_python_command(self.argv)
            command = [*interpreter, BOOT, "fork_server", ",".join(self.config.preload), *program]
            self._server = await start_linked(self.children, command, self.env)
            self._is_loaded = self._has_fork = False
        server = self._server
        end: End | None = await race(exit_of(server.child), self._frozen_server(server), self._live_on(server))
        return end

    async def stop(self) -> None:
        """Kills the program and all that it started. The server is kept, if it reports that exit in time."""
        server, deadline = self._server, Deadline(self.state.failure_timeout)
        while server and not server.child.code.done() and not deadline.has_passed:
            # Again and again, since the server may not have forked yet.
            await self.children.end_all(apart_from=server.child.pid)
            if not self._has_fork:
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REAP_SECONDS):
                    await self._exit()
        await self.children.end_all()
        self.state.say(is_warm=False)

    async def _frozen_server(self, server: Linked) -> End:
        end = await self.frozen(server.child.pid)
        await self.children.end_all()
        return end

    async def _live_on(self, server: Linked) -> End | None:
        if not self._is_loaded:
            await server.receive()
            self._is_loaded = True
        return await super().live()

    async def _start(self, env: dict[str, str]) -> int:
        assert self._server
        self._has_fork = True
        await self._server.send(Fork(env))
        answer = await self._server.receive()
        assert isinstance(answer, Forked)
        return answer.pid

    async def _exit(self) -> End:
        assert self._server
        while not isinstance(message := await self._server.receive(), Exited):
            pass
        self._has_fork = False
        return ended_with(message.code)


def split_python_command(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The interpreter with its own options, and the program with its arguments."""
    position = 1
    while position < len(argv) and argv[position].startswith("-") and argv[position][:2] not in ("-m", "-c"):
        position += 2 if argv[position] in OPTIONS_WITH_VALUE else 1
    return list(argv[:position]), list(argv[position:])
