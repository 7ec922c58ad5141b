"""What the agent does with signals."""

import asyncio
import contextlib
import logging
import os
import signal

from eagerfleet_runtime.tasks import forever, race
from eagerfleet_worker.agent.runners.base import Runner
from eagerfleet_worker.agent.state import State

log = logging.getLogger(__name__)

# Just under Kubernetes' default grace period.
SUCCESSOR_SECONDS = 25.0
# Long enough for a coordinator that was evicted along with us to be replaced.
COORDINATOR_SECONDS = 6.0


def handle_signals(state: State, runner: Runner) -> None:
    """Passes signals on to a running command. SIGTERM and SIGINT also ask the operator for a successor."""

    def pass_on(number: signal.Signals) -> None:
        if runner.group:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(runner.group, number)

    def leave(number: signal.Signals) -> None:
        state.say(is_leaving=True)
        pass_on(number)

    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, leave, number)
    for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        loop.add_signal_handler(number, pass_on, number)


async def time_to_leave(state: State, runner: Runner) -> None:
    """Returns when an agent that was told to stop may exit.

    A server serves on until its successor has taken over, and a program runs until it exits.
    """
    await state.until(lambda: state.report.is_leaving)
    if runner.group:
        await forever()
    if state.task and state.report.incarnation:
        log.info("told to stop; serving until a successor has taken over")
        await race(asyncio.sleep(SUCCESSOR_SECONDS), _abandoned(state))


async def _abandoned(state: State) -> None:
    with contextlib.suppress(TimeoutError):
        while True:
            await state.until(lambda: not state.is_connected)
            await asyncio.wait_for(state.until(lambda: state.is_connected), COORDINATOR_SECONDS)
