"""`python -m eagerfleet_worker.agent [COMMAND...]`, configured by the EAGERFLEET_ variables."""

import asyncio
import contextlib
import logging
import os
import sys
from pathlib import Path

from google.protobuf import json_format

from eagerfleet_proto.control import tokens, variables
from eagerfleet_proto.control.version import PROTOCOL
from eagerfleet_proto.stubs.control_pb2 import AgentConfig, Stacks
from eagerfleet_runtime import logs
from eagerfleet_runtime.processes import raise_file_limit
from eagerfleet_runtime.tasks import race
from eagerfleet_worker.agent.inbox import hear_program
from eagerfleet_worker.agent.leaving import handle_signals, time_to_leave
from eagerfleet_worker.agent.runners.base import Runner
from eagerfleet_worker.agent.runners.supervisor import NeverStartedError, Supervisor, make_runner
from eagerfleet_worker.agent.state import State
from eagerfleet_worker.common.lifeline import owner_gone

log = logging.getLogger("eagerfleet_worker.agent")


def read_config() -> AgentConfig:
    """The agent's settings. One that it does not know is refused, since ignoring it would mislead the user."""
    config = json_format.Parse(os.environ[variables.AGENT_CONFIG], AgentConfig())
    if config.protocol != PROTOCOL:
        raise json_format.ParseError(f"the operator speaks protocol {config.protocol}, and this agent {PROTOCOL}")
    return config


def give_up(why: str, details: str) -> int:
    """Leaves the cause where the operator reads it, and returns the exit code."""
    log.error("cannot start: %s", why)
    with contextlib.suppress(OSError, KeyError):
        Path(os.environ[variables.LAST_WORDS]).write_text(f"{variables.LAST_WORDS_PREFIX}{why}\n{details}")
    return 1


async def serve(state: State, runner: Runner) -> None:
    """Does all of the agent's networking. Returns when the member is fenced, or `run` is gone."""
    # The engine is started first, and loads its libraries while we load gRPC.
    await state.until(lambda: state.report.engine_pid or state.report.exits or runner.config.engine == "command")
    from eagerfleet_worker.agent.activity import report_activity
    from eagerfleet_worker.agent.forwarder import forward
    from eagerfleet_worker.agent.isolation import pause_when_cut_off
    from eagerfleet_worker.agent.network import Access, take_part

    async def read_stacks(seconds: float) -> Stacks:
        from eagerfleet_worker.agent.runners.stacks import StackReader

        return await StackReader(runner.children, config).read(state.report.engine_pid, seconds)

    config, env = runner.config, os.environ
    listen = f"{runner.host}:0" if config.is_local else f"[::]:{config.agent_port}"
    access = Access(env[variables.ADDRESS], env[variables.TOKEN], env[variables.IDENTITY])
    await race(
        take_part(state, access, runner.host, listen, config.health_port, None if config.is_sidecar else read_stacks),
        report_activity(state, runner),
        pause_when_cut_off(state, runner),
        runner.follow_callers(),
        forward(state, is_local=config.is_local, binds_own_port=config.is_stable),
        owner_gone() if config.is_local else serve_metrics_once_warm(state, runner),
        hear_program(state, is_local=config.is_local),
        announce_slot(state),
    )


async def serve_metrics_once_warm(state: State, runner: Runner) -> None:
    """Serves metrics, from a moment after the member has registered."""
    await state.until(lambda: state.report.is_warm and state.is_connected)
    # The import is slow, and must not delay a slot that is waiting for this member.
    await asyncio.sleep(1)
    from eagerfleet_worker.agent.metrics import serve_metrics

    await serve_metrics(state, runner, runner.config.metrics_port)


async def announce_slot(state: State) -> None:
    """Logs each slot that the member is given."""
    while True:
        task = await state.until(lambda: state.task)
        log.info("%s holds %s from epoch %d", state.member, task, state.membership.epoch)
        await state.until(lambda: state.task != task)  # noqa: B023


async def main() -> int:
    """Runs the agent, and returns its exit code."""
    try:
        config = read_config()
    except json_format.ParseError as error:
        return give_up("its image is too old or too new; suspend and resume the Cluster", " ".join(str(error).split()))
    state = State(tokens.subject_of(os.environ[variables.TOKEN]))
    runner = make_runner(state, config, os.environ[variables.HOST], sys.argv[1:])
    handle_signals(state, runner)
    try:
        await race(Supervisor(state, runner).run(), serve(state, runner), time_to_leave(state, runner))
    except NeverStartedError as error:
        return give_up(f"{error} while starting", error.end.last_lines)
    finally:
        await runner.children.end_all()
        await runner.children.output.take_tail()
    return 0


if __name__ == "__main__":
    logs.configure()
    raise_file_limit()
    sys.exit(asyncio.run(main()))
