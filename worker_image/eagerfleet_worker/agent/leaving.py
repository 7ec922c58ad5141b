"""What the agent does with signals."""

import asyncio
import contextlib
import logging
import os
import signal

from eagerfleet_runtime.tasks import race
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.agent.runners.base import Runner
from eagerfleet_worker.agent.runners.turns import group_stopped
from eagerfleet_worker.agent.state import State

log = logging.getLogger(__name__)

# Long enough for a coordinator that was evicted along with us to be replaced.
COORDINATOR_SECONDS = 6.0


def handle_signals(state: State, runner: Runner) -> None:
    """SIGTERM and SIGINT begin the grace period, and ask the operator for a successor. Others go to the command."""

    def pass_on(number: signal.Signals) -> None:
        if runner.group:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(runner.group, number)

    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: state.say(is_leaving=True))
    for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        loop.add_signal_handler(number, pass_on, number)


async def time_to_leave(state: State, runner: Runner) -> None:
    """Returns when an agent that was told to stop may exit. The operator can end this wait, by fencing it."""
    await state.until(lambda: state.report.is_leaving)
    deadline = Deadline(runner.config.grace_period)
    # A sidecar is told only after its program has ended, and the pod's status waits for it.
    if not state.task or not state.report.incarnation or runner.config.is_sidecar:
        await _state_passed_on(state, deadline)
        return
    if not runner.group:
        log.info("told to stop; serving until a successor has taken over")
        await race(asyncio.sleep(runner.config.grace_period), _ended(state), _abandoned(state))
        return
    await _ended(state)
    # The operator has to hear that this was no loss, or it would kill the peers in the middle of their saves.
    if state.report.attempt:
        await asyncio.sleep(COORDINATOR_SECONDS)
    await _state_passed_on(state, deadline)


async def _state_passed_on(state: State, deadline: Deadline) -> None:
    """Nobody else may have a state that it holds. The operator fences it as soon as somebody has."""
    if state.held and state.is_connected:
        await asyncio.sleep(deadline.left)


async def _ended(state: State) -> None:
    await state.until(lambda: not state.report.incarnation)


async def _abandoned(state: State) -> None:
    """Returns when no successor is to be expected, and no save needs this server."""
    with contextlib.suppress(TimeoutError):
        while True:
            await state.until(lambda: not state.is_connected)
            await asyncio.wait_for(state.until(lambda: state.is_connected), COORDINATOR_SECONDS)
    await group_stopped(state)
