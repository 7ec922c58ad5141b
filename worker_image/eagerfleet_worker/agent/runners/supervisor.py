"""Restarts an engine in place, without asking the operator, as far as the slot's budget allows."""

import logging
import time
from collections.abc import Sequence

from eagerfleet_proto.cgroup import oom_kills
from eagerfleet_proto.control import restart_budget
from eagerfleet_proto.stubs.control_pb2 import AgentConfig, Exit
from eagerfleet_runtime.tasks import race
from eagerfleet_worker.agent.runners.base import SIGKILL_CODE, End, Runner
from eagerfleet_worker.agent.runners.children import Children
from eagerfleet_worker.agent.runners.masking import masked
from eagerfleet_worker.agent.runners.output import last_lines_of
from eagerfleet_worker.agent.runners.tracebacks import exception_in
from eagerfleet_worker.agent.runners.turns import confirm_stop
from eagerfleet_worker.agent.state import State

log = logging.getLogger(__name__)

# More than a budget lets happen at once, so that an operator that was down still counts them.
EXITS_REPORTED = 16
POLL_SECONDS = 0.1
KILLED_BY_US = (Exit.HUNG, Exit.UNHEALTHY)


class NeverStartedError(Exception):
    """The engine failed before it was ever warm. Restarting it here would hide that from the Cluster's budget."""

    def __init__(self, end: Exit) -> None:
        super().__init__(end.message)
        self.end = end


def make_runner(state: State, config: AgentConfig, host: str, argv: Sequence[str]) -> Runner:
    """The runner for this configuration. Only its own module is imported, since start-up time is recovery time."""
    children = Children(is_local=config.is_local)
    if config.engine != "command":
        from eagerfleet_worker.agent.runners.servers import NumpyServer, TensorFlowServer

        return (NumpyServer if config.engine == "numpy" else TensorFlowServer)(state, config, host, children)
    if config.is_sidecar:
        from eagerfleet_worker.agent.runners.sidecar import Sidecar

        return Sidecar(state, config, host, children)
    from eagerfleet_worker.agent.runners.commands import Command
    from eagerfleet_worker.agent.runners.forks import ForkedCommand

    return (ForkedCommand if config.preload else Command)(state, config, host, children, argv)


class Supervisor:
    """Runs the engine again and again, and reports each of its exits."""

    def __init__(self, state: State, runner: Runner) -> None:
        self._state = state
        self._runner = runner
        self._has_been_warm = False
        self._exits: list[Exit] = []

    async def run(self) -> None:
        """Runs until it is cancelled."""
        state, runner = self._state, self._runner
        while True:
            kills = oom_kills()
            end = await self._live()
            if state.report.progress.time:
                state.say_of_training(previous=state.report.progress)
            if not end and state.slot and state.slot.attempt != state.report.attempt:
                log.info("stopping the command, to start it again with the others")
            self._has_been_warm = self._has_been_warm or state.report.is_warm
            await runner.stop()
            tail = await runner.children.output.take_tail()
            if end and (end.is_unprompted or not state.report.is_leaving):
                is_oom = end.code == SIGKILL_CODE and end.kind not in KILLED_BY_US and oom_kills() > kills
                self._record(End(end.code, Exit.OUT_OF_MEMORY, "ran out of memory") if is_oom else end, tail)
            state.say(
                incarnation=0, settled_epoch=0, engine_pid=0, has_state=False, exits=self._exits[-EXITS_REPORTED:]
            )
            if state.report.is_leaving:
                await state.until(lambda: confirm_stop(state))
            if end:
                await self._back_off()

    async def _live(self) -> End | None:
        if not self._runner.config.probes:
            return await self._runner.live()
        from eagerfleet_worker.agent.runners.probes import probe_failure

        end: End | None = await race(self._runner.live(), probe_failure(self._runner))
        return end

    def _record(self, end: End, tail: str) -> None:
        tail = masked(tail, self._runner.config.secrets, self._runner.env)
        record = Exit(
            number=self._exits[-1].number + 1 if self._exits else 1,
            attempt=self._state.report.attempt,
            code=end.code,
            kind=end.kind,
            message=f"its {self._runner.noun} {end.how}",
            last_lines=last_lines_of(tail),
            exception=exception_in(tail) if end.code and end.kind not in KILLED_BY_US else "",
            time=time.time(),
            is_unprompted=end.is_unprompted,
        )
        if not self._has_been_warm:
            raise NeverStartedError(record)
        log.log(logging.WARNING if end.code else logging.INFO, "the %s %s", self._runner.noun, end.how)
        recent = [each for each in self._exits if record.time - each.time < restart_budget.WINDOW_SECONDS]
        self._exits = [*recent, record]

    async def _back_off(self) -> None:
        state, final_codes, began = self._state, self._runner.config.final_exit_codes, time.monotonic()

        def is_over() -> bool:
            confirm_stop(state)
            delay = restart_budget.restart_delay(state.membership, state.task, self._exits, final_codes)
            return time.monotonic() - began >= delay and not state.is_paused

        await state.until(is_over, poll=POLL_SECONDS)
