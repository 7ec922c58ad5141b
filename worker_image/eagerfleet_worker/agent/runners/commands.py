"""The `command` engine: the user's program, started afresh or forked, or in a container of its own."""

import asyncio
import contextlib
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from eagerfleet_proto.stubs.control_pb2 import AgentConfig, Slot
from eagerfleet_proto.tensorflow.serverdef import tf_config
from eagerfleet_runtime.reservation import Reservation
from eagerfleet_runtime.tasks import race, tick
from eagerfleet_worker.agent.runners.base import STANDALONE, End, Runner, exit_of, hung, new_incarnation
from eagerfleet_worker.agent.runners.children import Child, Children
from eagerfleet_worker.agent.runners.link import Linked, start_linked
from eagerfleet_worker.agent.state import State

PORT_SECONDS = 10.0
# Python's own options that take the next word as their value.
OPTIONS_WITH_VALUE = ("-W", "-X", "--check-hash-based-pycs")


class Sidecar(Runner):
    """The kubelet runs the program, once the agent's start-up probe says that it may."""

    noun = "command"

    async def live(self) -> End:
        await self.turn()
        self.state.say(incarnation=new_incarnation())
        await self.keep_settled()
        raise AssertionError("a sidecar ends with its pod")

    async def turn(self) -> Slot:
        state = self.state

        def released() -> Slot | None:
            slot = state.slot
            if slot and slot.attempt != state.report.attempt:
                self._begin_attempt(slot.attempt)
            return slot if slot and not slot.is_held and not slot.is_leaving else None

        state.say(is_warm=True)
        return await state.until(released)

    def _begin_attempt(self, attempt: int) -> None:
        # On a new port, where a process of the last attempt that was cut off will not look for it.
        if self.state.report.attempt:
            old, self.port = self.port, self.reserve()
            old.close()
        self.state.say(attempt=attempt)


class Command(Sidecar):
    def __init__(self, state: State, config: AgentConfig, host: str, children: Children, argv: Sequence[str]) -> None:
        super().__init__(state, config, host, children)
        self.argv = list(argv)
        if config.progress_timeout:
            scratch = os.environ.get("EAGERFLEET_SCRATCH") or tempfile.gettempdir()
            self.env["EAGERFLEET_BEAT_FILE"] = str(Path(scratch, f"{state.member}.beat"))

    async def live(self) -> End:
        slot = await self.turn()
        await _port_free(slot.stable_port)
        state, incarnation = self.state, new_incarnation()
        assert state.task
        child = await self._start(
            {
                "TF_CONFIG": tf_config(state.membership, state.task, is_stable=bool(slot.stable_port)),
                "EAGERFLEET_INCARNATION": str(incarnation),
            }
        )
        self.group = child.pid
        state.say(incarnation=incarnation, engine_pid=child.pid)
        try:
            end: End = await race(exit_of(child), self.frozen(child.pid), self._stuck(), self.keep_settled())
            return end
        finally:
            self.group = None

    async def _start(self, variables: dict[str, str]) -> Child:
        return self.children.start(self.argv, self.env | variables)

    async def _stuck(self) -> End:
        limit, idle, last = self.config.progress_timeout, 0.0, None
        if not limit:
            await asyncio.Future()
        while idle < limit:
            passed = await tick(min(limit / 8, 1.0))
            signs = (self.children.output.last_at, _modified_at(self.env["EAGERFLEET_BEAT_FILE"]))
            idle, last = (idle + passed if signs == last else 0.0), signs
        return hung(f"made no progress for {limit:g} s")


class ForkedCommand(Command):
    """Every start is a fork of a process that has done the imports."""

    _server: Linked | None = None
    _is_loaded = False
    _forking: asyncio.Task[None] | None = None

    async def live(self) -> End:
        if not self._server or self._server.child.code.done():
            if self._server:
                self._server.writer.close()
            interpreter, program = split_python_command(self.argv)
            command = [*interpreter, str(STANDALONE / "fork_server.py"), ",".join(self.config.preload), *program]
            self._server, self._is_loaded = await start_linked(self.children, command, self.env), False
        server = self._server
        end: End = await race(exit_of(server.child), self._frozen_server(server), self._live_on(server))
        return end

    async def _frozen_server(self, server: Linked) -> End:
        end = await self.frozen(server.child.pid)
        await self.children.end_all()
        return end

    async def _live_on(self, server: Linked) -> End:
        if not self._is_loaded:
            await server.receive()
            self._is_loaded = True
        return await super().live()

    async def _start(self, variables: dict[str, str]) -> Child:
        # Its own task, so that the server's two answers are read even if this life is cut short.
        started: asyncio.Future[Child] = asyncio.get_running_loop().create_future()
        self._forking = asyncio.create_task(self._fork(variables, started))
        return await asyncio.shield(started)

    async def _fork(self, variables: dict[str, str], started: asyncio.Future[Child]) -> None:
        assert self._server
        await self._server.send(env=variables)
        child = Child((await self._server.receive())["pid"], asyncio.get_running_loop().create_future())
        started.set_result(child)
        child.code.set_result((await self._server.receive())["code"])

    async def stop(self) -> None:
        server, forking = self._server, self._forking
        deadline = time.monotonic() + self.state.failure_timeout
        while server and not server.child.code.done() and time.monotonic() < deadline:
            await self.children.end_all(apart_from=server.child.pid)
            if not forking or forking.done():
                return
            await asyncio.wait([forking], timeout=0.05)
        if forking:
            forking.cancel()
        await self.children.end_all()
        self.state.say(is_warm=False)


def split_python_command(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The interpreter with its own options, and the program with its arguments."""
    position = 1
    while position < len(argv) and argv[position].startswith("-") and argv[position][:2] not in ("-m", "-c"):
        position += 2 if argv[position] in OPTIONS_WITH_VALUE else 1
    return list(argv[:position]), list(argv[position:])


def _modified_at(path: str) -> int:
    with contextlib.suppress(OSError):
        return os.stat(path).st_mtime_ns
    return 0


async def _port_free(port: int) -> None:
    """Locally, the slot's last holder may not be quite dead yet."""
    deadline = time.monotonic() + PORT_SECONDS
    while port and time.monotonic() < deadline:
        try:
            Reservation("127.0.0.1", port).close()
            return
        except OSError:
            await asyncio.sleep(0.005)
