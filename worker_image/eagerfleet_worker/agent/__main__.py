"""`python -m eagerfleet_worker.agent [COMMAND...]`, configured by the EAGERFLEET_ variables."""

import asyncio
import contextlib
import json
import logging
import os
import sys
from pathlib import Path

from eagerfleet_proto.control import tokens
from eagerfleet_proto.stubs.control_pb2 import AgentConfig
from eagerfleet_runtime import logs
from eagerfleet_runtime.processes import raise_file_limit
from eagerfleet_runtime.tasks import race
from eagerfleet_worker.agent.leaving import handle_signals, time_to_leave
from eagerfleet_worker.agent.runners.base import Runner
from eagerfleet_worker.agent.runners.supervisor import NeverStartedError, Supervisor, make_engine
from eagerfleet_worker.agent.state import State
from eagerfleet_worker.common.lifeline import owner_gone

log = logging.getLogger("eagerfleet_worker.agent")


def read_config() -> AgentConfig:
    # A newer operator may send fields that this agent does not know.
    given = json.loads(os.environ["EAGERFLEET_AGENT"])
    return AgentConfig(**{name: given[name] for name in given.keys() & AgentConfig.DESCRIPTOR.fields_by_name.keys()})


async def serve(state: State, engine: Runner) -> None:
    # The engine is started first, and loads its libraries while we load gRPC.
    await state.until(lambda: state.report.engine_pid or state.report.exits or engine.config.engine == "command")
    from eagerfleet_worker.agent.forwarder import forward
    from eagerfleet_worker.agent.network import take_part

    config, env = engine.config, os.environ
    listen = f"{engine.host}:0" if config.is_local else f"[::]:{config.agent_port}"
    await race(
        take_part(state, env["EAGERFLEET_ADDRESS"], env["EAGERFLEET_TOKEN"], engine.host, listen),
        forward(state, is_local=config.is_local, binds_own_port=config.engine == "command"),
        owner_gone() if config.is_local else serve_metrics_once_warm(state, engine),
        announce_slot(state),
    )


async def serve_metrics_once_warm(state: State, engine: Runner) -> None:
    await state.until(lambda: state.report.is_warm and state.is_connected)
    await asyncio.sleep(1)  # out of the way of a slot that waits for us
    from eagerfleet_worker.agent.metrics import serve_metrics

    await serve_metrics(state, engine, engine.config.metrics_port)


async def announce_slot(state: State) -> None:
    task = await state.until(lambda: state.task)
    log.info("%s holds %s from epoch %d", state.member, task, state.membership.epoch)
    await asyncio.Future()


async def main() -> int:
    state = State(tokens.subject_of(os.environ["EAGERFLEET_TOKEN"]))
    engine = make_engine(state, read_config(), os.environ["EAGERFLEET_HOST"], sys.argv[1:])
    handle_signals(state, engine)
    try:
        await race(Supervisor(state, engine).run(), serve(state, engine), time_to_leave(state, engine))
    except NeverStartedError as error:
        log.error("cannot start: %s", error)
        with contextlib.suppress(OSError, KeyError):
            Path(os.environ["EAGERFLEET_LAST_WORDS"]).write_text(f"{error} while starting\n{error.end.last_lines}")
        return 1
    finally:
        await engine.children.end_all()
        await engine.children.output.take_last_lines()
    return 0


if __name__ == "__main__":
    logs.configure()
    raise_file_limit()
    sys.exit(asyncio.run(main()))
