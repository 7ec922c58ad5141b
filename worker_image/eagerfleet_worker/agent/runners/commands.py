"""The runner for the user's program, started afresh each time."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from eagerfleet_hooks.channel import PROCESSES
from eagerfleet_proto.control import variables
from eagerfleet_proto.control.frames import library_of
from eagerfleet_proto.frameworks import awaited_by, variables_of
from eagerfleet_proto.stubs.control_pb2 import AgentConfig, Stack
from eagerfleet_runtime.knock import is_open
from eagerfleet_runtime.reservation import Reservation
from eagerfleet_runtime.tasks import background, forever, race, tick
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.agent.runners.base import End, Runner, ended_with, hung, new_incarnation
from eagerfleet_worker.agent.runners.channel import BOOT
from eagerfleet_worker.agent.runners.children import Child, Children
from eagerfleet_worker.agent.runners.hooks import Hooks, variables_for
from eagerfleet_worker.agent.runners.stacks import StackReader, has_yama
from eagerfleet_worker.agent.runners.turns import await_turn, superseded, told_to_stop
from eagerfleet_worker.agent.state import State

log = logging.getLogger(__name__)

PORT_SECONDS, HEAD_START_SECONDS = 10.0, 0.25
EXIT_POLL_SECONDS = 0.01
# Of `progressTimeout`. Its stack is read this early, since a peer that times out first has it killed.
STALL_SHARE, STALL_FRAMES = 0.6, 24


class Command(Runner):
    """Runs the program with its slot's variables, stops it when told to, and kills it if it hangs."""

    noun = "command"
    _child: Child

    def __init__(self, state: State, config: AgentConfig, host: str, children: Children, argv: Sequence[str]) -> None:
        super().__init__(state, config, host, children)
        self.argv = list(argv)
        self.guard_ports()
        if config.more_processes:
            # As torchrun does, or each process would start a thread for every core.
            self.env.setdefault("OMP_NUM_THREADS", "1")
        if config.tracks_steps:
            self.env |= variables_for(state.member, config, self.env.get("PYTHONPATH"))
        if config.progress_timeout:
            scratch = os.environ.get(variables.SCRATCH) or tempfile.gettempdir()
            self.env[variables.BEAT_FILE] = str(Path(scratch, f"{state.member}.beat"))
            # Now, so that a beat still works when the disk has filled up.
            with contextlib.suppress(OSError):
                Path(self.env[variables.BEAT_FILE]).touch()

    async def live(self) -> End | None:
        """Waits for its turn, and runs the program once."""
        state, is_stable = self.state, self.config.is_stable
        slot = await await_turn(state, self.move_port)
        assert state.task
        incarnation = new_incarnation()
        # At once: the membership that released the slot has every address, and a later one may not.
        processes = variables_of(self.config.framework, state.membership, state.task, is_stable=is_stable)
        own = processes[0] if len(processes) == 1 else {PROCESSES: json.dumps(processes)}
        own |= _around_proxy(self.env, () if is_stable else state.membership.hosts)
        if is_stable:
            await _port_free(slot.stable_port)
        elif leader := awaited_by(self.config.framework, processes[0]):
            await _head_start(leader)
        hooks = Hooks(state, self.config, incarnation) if self.config.tracks_steps else None
        async with background() as tasks:
            if hooks:
                tasks.start(hooks.serve())
                own |= hooks.variables
            pid = self.group = await self._start(own | {variables.INCARNATION: str(incarnation)})
            state.say(incarnation=incarnation, engine_pid=pid)
            try:
                end: End | None = await race(self._run(pid, hooks), superseded(state), self.keep_settled())
                if hooks:
                    await hooks.collect()
                return end
            finally:
                self.group = None

    async def _run(self, pid: int, hooks: Hooks | None) -> End | None:
        end: End | None = await race(self._exit(), self.frozen(pid), self._stuck(pid), told_to_stop(self.state))
        if end:
            return end
        deadline = Deadline(self.config.grace_period)
        # With no time at all, the state is still taken before the script is killed.
        outcome: End | bool | None = (
            await race(hooks.stop(), self._exit(), asyncio.sleep(deadline.left)) if hooks else False
        )
        if outcome is False:
            await self._terminate(pid, deadline)
        return replace(outcome, is_unprompted=True) if isinstance(outcome, End) and not outcome.code else None

    async def _terminate(self, group: int, deadline: Deadline) -> None:
        """Waits for the whole process group, since a shell around the program dies of SIGTERM at once."""
        log.info("sending SIGTERM to the command, which has %g s to exit", deadline.seconds)
        # Zero is no group of the command's: it could not be started, and has ended already.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            number = signal.SIGTERM.value
            while group:
                os.killpg(group, number)
                if deadline.has_passed:
                    log.warning("the command has not exited within its grace period, and is killed")
                    return
                number = 0
                await asyncio.sleep(EXIT_POLL_SECONDS)

    async def _start(self, env: dict[str, str]) -> int:
        launcher = [*(self.config.python or [sys.executable]), "-I", "-S", BOOT, "launcher", str(os.getpid())]
        command = [*launcher, *self.argv] if PROCESSES in env or has_yama() else self.argv
        self._child = self.children.start(command, self.env | env)
        return self._child.pid

    async def _exit(self) -> End:
        return ended_with(await self._child.exit())

    async def _stuck(self, pid: int) -> End:
        limit, output, idle, last = self.config.progress_timeout, self.children.output, 0.0, None
        if not limit:
            await forever()
        while idle < limit:
            passed = await tick(min(limit / 8, 1.0))
            signs = (output.last_at, _modified_at(self.env[variables.BEAT_FILE]))
            # A program that waits for the reader of its output, or that we have paused, does not hang.
            is_idle = signs == last and not output.is_copying and not self.state.is_paused
            was_stalled = idle >= STALL_SHARE * limit
            idle, last = (idle + passed if is_idle else 0.0), signs
            if was_stalled != (idle >= STALL_SHARE * limit):
                self.state.say(stall=None if was_stalled else await self._main_stack(pid))
        if frames := self.state.report.stall.frames:
            log.warning("the command hangs at:\n  %s", "\n  ".join(frames))
        return hung(f"made no progress for {limit:g} s")

    async def _main_stack(self, pid: int) -> Stack | None:
        threads = (await StackReader(self.children, self.config).read(pid)).threads
        if not threads:
            return None
        *outer, innermost = threads[0].frames or [""]
        return Stack(frames=[*[each for each in outer if not library_of(each)][-STALL_FRAMES:], innermost])


def _around_proxy(env: Mapping[str, str], hosts: Iterable[str]) -> dict[str, str]:
    """gRPC would send its calls to other tasks through the image's proxy, since `no_proxy` cannot foresee them."""
    if not any(env.get(name) for name in ("grpc_proxy", "https_proxy", "http_proxy")):
        return {}
    given = env.get("no_grpc_proxy") or env.get("no_proxy")
    return {"no_grpc_proxy": ",".join(filter(None, (given, "localhost", "127.0.0.1", *sorted(hosts))))}


def _modified_at(path: str) -> int:
    with contextlib.suppress(OSError):
        return os.stat(path).st_mtime_ns
    return 0


async def _port_free(port: int) -> None:
    """Locally, the slot's last holder may not be quite dead yet."""
    deadline = Deadline(PORT_SECONDS)
    while not deadline.has_passed:
        try:
            Reservation("127.0.0.1", port).close()
            return
        except OSError:
            await asyncio.sleep(0.005)


async def _head_start(leader: str) -> None:
    deadline = Deadline(HEAD_START_SECONDS)
    while not deadline.has_passed and not await is_open(leader, deadline.left):
        await asyncio.sleep(0.005)
