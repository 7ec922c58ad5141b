"""What all engines have in common."""

import contextlib
import os
import secrets
import signal
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import psutil

from eagerfleet_proto import rpc
from eagerfleet_proto.stubs.control_pb2 import AgentConfig
from eagerfleet_runtime import processes
from eagerfleet_runtime.reservation import Reservation
from eagerfleet_runtime.tasks import tick
from eagerfleet_worker.agent.runners.children import Child, Children
from eagerfleet_worker.agent.state import State

STANDALONE = Path(__file__).parents[3] / "eagerfleet_hooks"
# TensorFlow's first redial after a loss otherwise waits a whole second.
DEFAULT_ENV = {"PYTHONUNBUFFERED": "1", "TF_GRPC_DEFAULT_OPTIONS": "grpc.initial_reconnect_backoff_ms=100"}


@dataclass(frozen=True)
class End:
    code: int
    reason: str
    # Continues "its engine ...".
    how: str


def hung(how: str) -> End:
    return End(128 + signal.SIGKILL, "Hung", f"{how}, and was killed")


async def exit_of(child: Child) -> End:
    code = await child.exit()
    return End(code, "Signalled" if 128 < code <= 128 + signal.NSIG else "Exited", processes.describe_exit(code))


def new_incarnation() -> int:
    return secrets.randbelow(2**63 - 1) + 1


class Runner(ABC):
    # What a failure's message calls it.
    noun = "engine"
    # The process group of a running command, which gets the signals that the agent is sent.
    group: int | None = None

    def __init__(self, state: State, config: AgentConfig, host: str, children: Children) -> None:
        self.state = state
        self.config = config
        self.host = host
        self.children = children
        self.env = DEFAULT_ENV | {name: value for name, value in os.environ.items() if name != "EAGERFLEET_AGENT"}
        self.port = self.reserve(config.engine_port)

    def reserve(self, port: int = 0) -> Reservation:
        reservation = Reservation(self.host, port)
        self.state.say(address=rpc.join_address(self.host, reservation.port))
        return reservation

    @abstractmethod
    async def live(self) -> End:
        """Warms up, takes up the slot once there is one, and returns when the process has ended or has to."""

    async def stop(self) -> None:
        await self.children.end_all()

    async def metrics(self) -> str:
        return ""

    async def frozen(self, pid: int) -> End:
        """Returns once the process has been stopped, as by SIGSTOP, for the failure timeout."""
        stopped = 0.0
        while stopped < self.state.failure_timeout:
            passed = await tick(self.state.membership.heartbeat)
            is_stopped = False
            with contextlib.suppress(psutil.Error):
                is_stopped = psutil.Process(pid).status() == psutil.STATUS_STOPPED
            stopped = stopped + passed if is_stopped else 0.0
        return hung(f"was stopped for {self.state.failure_timeout:g} s")

    async def keep_settled(self) -> None:
        """For an engine that holds no copies: it has taken up an epoch as soon as the agent has."""
        report = self.state.report
        while True:
            await self.state.until(lambda: report.incarnation and report.settled_epoch < report.epoch)
            self.state.say(settled_epoch=report.epoch)
