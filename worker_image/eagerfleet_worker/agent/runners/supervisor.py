"""Restarts an engine in place, unasked, within the slot's budget."""

import asyncio
import logging
import time
from collections.abc import Sequence

from eagerfleet_proto.control import restart_budget
from eagerfleet_proto.stubs.control_pb2 import AgentConfig, Exit
from eagerfleet_runtime.tasks import race
from eagerfleet_worker.agent.runners.base import End, Runner
from eagerfleet_worker.agent.runners.children import Children, oom_kills
from eagerfleet_worker.agent.state import State

log = logging.getLogger(__name__)

# More than a budget lets happen at once, so that an operator that was down still counts them.
EXITS_REPORTED = 16
SIGKILL_CODE = 137


class NeverStartedError(Exception):
    """The engine failed before it was ever warm. Restarting it here would hide that from the Cluster's budget."""

    def __init__(self, end: Exit) -> None:
        super().__init__(end.message)
        self.end = end


def make_engine(state: State, config: AgentConfig, host: str, argv: Sequence[str]) -> Runner:
    children = Children()
    if config.engine != "command":
        from eagerfleet_worker.agent.runners.servers import NumpyServer, TensorFlowServer

        return (NumpyServer if config.engine == "numpy" else TensorFlowServer)(state, config, host, children)
    from eagerfleet_worker.agent.runners.commands import Command, ForkedCommand, Sidecar

    if config.is_sidecar:
        return Sidecar(state, config, host, children)
    return (ForkedCommand if config.preload else Command)(state, config, host, children, argv)


class Supervisor:
    def __init__(self, state: State, engine: Runner) -> None:
        self._state = state
        self._engine = engine
        self._is_command = engine.config.engine == "command"
        self._has_been_warm = False
        self._exits: list[Exit] = []

    async def run(self) -> None:
        """Returns when the engine ends after the agent was told to stop."""
        state = self._state
        while True:
            kills = oom_kills()
            end = await race(self._engine.live(), self._superseded())
            self._has_been_warm = self._has_been_warm or state.report.is_warm
            await self._engine.stop()
            last_lines = await self._engine.children.output.take_last_lines()
            if state.report.is_leaving:
                return
            if end:
                is_oom = end.code == SIGKILL_CODE and end.reason != "Hung" and oom_kills() > kills
                self._record(End(end.code, "OOMKilled", "ran out of memory") if is_oom else end, last_lines)
            state.say(incarnation=0, settled_epoch=0, engine_pid=0, exits=self._exits[-EXITS_REPORTED:])
            if end:
                await state.until(self._may_restart, poll=0.1)

    async def _superseded(self) -> None:
        state = self._state
        if not self._is_command or self._engine.config.is_sidecar:
            await asyncio.Future()
        await state.until(lambda: state.report.incarnation and self._has_new_attempt())
        log.info("stopping the command, to start it again with the others")

    def _has_new_attempt(self) -> bool:
        slot = self._state.slot
        return bool(slot and slot.attempt != self._state.report.attempt)

    def _record(self, end: End, last_lines: str) -> None:
        record = Exit(
            number=self._exits[-1].number + 1 if self._exits else 1,
            attempt=self._state.report.attempt,
            code=end.code,
            reason=end.reason,
            message=f"its {self._engine.noun} {end.how}",
            last_lines=last_lines,
            time=time.time(),
        )
        if not self._has_been_warm:
            raise NeverStartedError(record)
        log.log(logging.WARNING if end.code else logging.INFO, "the %s %s", self._engine.noun, end.how)
        self._exits = [
            *(each for each in self._exits if record.time - each.time < restart_budget.WINDOW_SECONDS),
            record,
        ]

    def _may_restart(self) -> bool:
        state, last = self._state, self._exits[-1]
        slot, settings = state.slot, state.membership.settings
        if self._is_command and slot:
            if last.code == 0:
                return False
            if self._has_new_attempt():
                return True
            is_joint = settings.restarts_together and not state.membership.jobs[slot.job].is_unlisted
            if (is_joint and not slot.is_held) or last.code in self._engine.config.final_exit_codes:
                return False
        uncounted = [each.time for each in self._exits if not slot or each.number > slot.exits_counted]
        failed_at = restart_budget.recent([*(slot.failed_at if slot else ()), *uncounted], time.time())
        return (not slot or len(failed_at) <= settings.backoff_limit) and time.time() >= restart_budget.not_before(
            failed_at
        )
