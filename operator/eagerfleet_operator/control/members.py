"""What both backends need in order to start a member's process, and to say how it ended."""

import json

from google.protobuf.json_format import MessageToDict

from eagerfleet_operator.spec.model import seconds
from eagerfleet_operator.state.launch import COORDINATOR, Launch
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_proto.control import variables
from eagerfleet_proto.control.version import PROTOCOL
from eagerfleet_proto.stubs.control_pb2 import AgentConfig
from eagerfleet_runtime.processes import describe_exit


def agent_config(launch: Launch) -> AgentConfig:
    """The agent's settings, apart from those that depend on the backend."""
    return AgentConfig(
        protocol=PROTOCOL,
        engine=launch.engine,
        framework="" if launch.framework == "tensorflow" else launch.framework,
        more_processes=launch.processes_per_task - 1,
        preload=launch.preload,
        file_roots=launch.file_roots,
        kernel_modules=launch.kernels,
        progress_timeout=seconds(launch.progress_timeout) if launch.progress_timeout else 0,
        final_exit_codes=launch.final_exit_codes,
        grace_period=launch.grace_seconds,
        tracks_steps=launch.tracks_steps,
        holds_state=launch.holds_state,
        is_sidecar=launch.runs_entrypoint,
        is_stable=bool(launch.is_stable),
        may_gain_privileges=(launch.container.get("securityContext") or {}).get("allowPrivilegeEscalation") is True,
    )


def encode_config(config: AgentConfig) -> str:
    """The settings as the value of a variable. Defaults are left out, so an older agent refuses only what is used."""
    return json.dumps(MessageToDict(config, preserving_proto_field_name=True), separators=(",", ":"))


def ending_of(code: int, last_words: str) -> Cause:
    """Why an agent or a coordinator ended. Neither kills itself, so a signal is not its own failure."""
    if code > 128:
        return Cause(Reason.KILLED, f"its first process {describe_exit(code)}")
    if not code:
        return Cause(Reason.TERMINATED, "its agent was told to stop")
    first, _, lines = last_words.removeprefix(variables.LAST_WORDS_PREFIX).strip().partition("\n")
    if not first:
        return Cause(Reason.EXITED, f"its first process {describe_exit(code)}")
    return Cause(Reason.CANNOT_START, f"{first}: {lines.splitlines()[-1]}" if lines else first, lines)


def label_of(job: str, index: int | None) -> str:
    """What a member's output is prefixed with."""
    if job == COORDINATOR:
        return "coordinator"
    return f"{job} spare" if index is None else f"{job}/{index}"
