"""What all runners have in common."""

import asyncio
import contextlib
import os
import secrets
import signal
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NoReturn

import psutil

from eagerfleet_proto import rpc
from eagerfleet_proto.control import variables
from eagerfleet_proto.stubs.control_pb2 import AgentConfig, Exit
from eagerfleet_runtime import processes
from eagerfleet_runtime.reservation import Reservation
from eagerfleet_runtime.tasks import tick, woken
from eagerfleet_worker.agent.guard.port_guard import PortGuard
from eagerfleet_worker.agent.runners.children import Child, Children
from eagerfleet_worker.agent.state import State

SIGKILL_CODE = 128 + signal.SIGKILL
# TensorFlow's first redial after a loss otherwise waits a whole second.
DEFAULT_ENV = {"PYTHONUNBUFFERED": "1", "TF_GRPC_DEFAULT_OPTIONS": "grpc.initial_reconnect_backoff_ms=100"}
AGENTS_OWN = (variables.AGENT_CONFIG, variables.IDENTITY)


@dataclass(frozen=True)
class End:
    """How an engine ended."""

    code: int
    kind: Exit.Kind
    # Continues "its engine ...".
    how: str
    # It was to stop, and ended before it had any signal.
    is_unprompted: bool = False


def hung(how: str) -> End:
    """The end of an engine that we kill, because of `how`."""
    return End(SIGKILL_CODE, Exit.HUNG, f"{how}, and was killed")


def ended_with(code: int) -> End:
    """The end of an engine that exited by itself or by someone else's signal."""
    return End(code, Exit.SIGNALLED if 128 < code <= 128 + signal.NSIG else Exit.EXITED, processes.describe_exit(code))


async def exit_of(child: Child) -> End:
    """Waits for the child's exit."""
    return ended_with(await child.exit())


def new_incarnation() -> int:
    """A number for one start of an engine. It is random and never zero, as in TensorFlow."""
    return secrets.randbelow(2**63 - 1) + 1


class Runner(ABC):
    """Runs one kind of engine, and keeps the agent's report on it up to date."""

    # What a failure's message calls it.
    noun = "engine"
    # The process group of a running command, which gets the signals that the agent is sent.
    group: int | None = None

    def __init__(self, state: State, config: AgentConfig, host: str, children: Children) -> None:
        self.state = state
        self.config = config
        self.host = host
        self.children = children
        self.env = DEFAULT_ENV | {name: value for name, value in os.environ.items() if name not in AGENTS_OWN}
        self.port = self._reserve(config.engine_port)

    def move_port(self) -> None:
        """Takes a new port, where a process of the last attempt that was cut off will not look for the new one."""
        old, self.port = self.port, self._reserve()
        old.close()

    def _reserve(self, port: int = 0) -> Reservation:
        reservation = Reservation(self.host, port)
        self.state.say(address=rpc.join_address(self.host, reservation.port))
        return reservation

    @abstractmethod
    async def live(self) -> End | None:
        """Warms up, takes up the slot once there is one, and returns when the process has ended or has to be killed.

        None means that it was told to stop, or has to be killed for a restart of its group. Neither is a failure.
        """

    async def stop(self) -> None:
        """Kills what is left of one life."""
        await self.children.end_all()

    async def pause(self) -> None:
        """Stops the engine where it is."""
        await processes.stop_descendants()

    def resume(self) -> None:
        """Lets it go on."""
        processes.continue_descendants()

    async def follow_callers(self) -> NoReturn:
        """Keeps the engine's ports closed to all but members and clients, whoever they are at each moment."""
        state, known = self.state, None
        with state.watching() as changed:
            while True:
                if not known or known[0] is not state.membership or known[1] is not state.neighbourhood:
                    known = (state.membership, state.neighbourhood)
                    await self._admit_callers()
                await woken(changed, None)

    async def _admit_callers(self) -> None:
        if (guard := self.children.guard) and not self.config.is_local:
            guard.admit({*self.state.membership.hosts, *self.state.neighbourhood.callers})

    def guard_ports(self) -> None:
        """Has each port that a child listens on filtered from now on. For an engine that cannot check its callers."""
        loop = asyncio.get_running_loop()

        def expose(why: str) -> None:
            loop.call_soon_threadsafe(lambda: self.state.say(exposure=why))

        def own_port() -> int:
            return self.state.slot.stable_port if self.config.is_stable and self.state.slot else self.port.port

        if self.config.may_gain_privileges:
            expose("its template has `allowPrivilegeEscalation: true`")
            return
        try:
            self.children.guard = PortGuard(own_port, set(self.config.open_ports), expose)
        except OSError as error:
            expose(f"the kernel does not let the agent filter them: {error.strerror}")

    async def metrics(self) -> str:
        """The engine's own Prometheus metrics, if it has any."""
        return ""

    async def frozen(self, pid: int) -> End:
        """Returns once the process has been stopped, as by SIGSTOP, for the failure timeout."""
        stopped = 0.0
        while stopped < self.state.failure_timeout:
            passed = await tick(self.state.membership.heartbeat)
            is_stopped = False
            with contextlib.suppress(psutil.Error):
                is_stopped = psutil.Process(pid).status() == psutil.STATUS_STOPPED
            stopped = stopped + passed if is_stopped and not self.state.is_paused else 0.0
        return hung(f"was stopped for {self.state.failure_timeout:g} s")

    async def keep_settled(self) -> NoReturn:
        """Reports each epoch as settled at once, or when a chief that follows the membership has taken it up."""
        state, report = self.state, self.state.report

        def reached() -> int:
            return report.epoch if state.followed_epoch is None else state.followed_epoch

        while True:
            await state.until(lambda: report.incarnation and report.settled_epoch < reached())
            state.say(settled_epoch=reached())
