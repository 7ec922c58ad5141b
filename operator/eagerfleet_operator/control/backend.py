"""What the loop needs of the place where a Cluster runs."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from google.protobuf.json_format import MessageToDict

from eagerfleet_operator.planner.actions import Action, Note
from eagerfleet_operator.spec.model import Job, Spec, seconds
from eagerfleet_operator.spec.status import Status
from eagerfleet_operator.state.observed import Pod
from eagerfleet_operator.state.record import COORDINATOR, Cause, Record
from eagerfleet_proto.stubs.control_pb2 import AgentConfig
from eagerfleet_runtime.processes import describe_exit


class BackendError(Exception):
    """Something was not done, and can be tried again."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.cause = Cause(reason, message)


class Backend(Protocol):
    is_local: bool
    # Signs the Cluster's tokens.
    key: str
    # The latest that was accepted.
    spec: Spec
    # Set whenever the spec or a pod changes.
    changed: asyncio.Event

    def pods(self) -> Mapping[str, Pod]: ...

    def ports(self, count: int) -> Sequence[int]:
        """At least so many for stable addresses."""

    async def commit(self, record: Record) -> None:
        """Stores the record, unless someone else has stored one since ours was read."""

    async def perform(self, action: Action, record: Record) -> None:
        """Once it returns, `pods` shows the effect."""

    async def scale(self, job: str, replicas: int) -> None:
        """Once it returns, `spec` has that size."""

    def publish(self, record: Record, status: Status, notes: Sequence[Note]) -> None:
        """Must not wait: nobody reading status may slow a repair."""

    def describe(self, status: Status) -> dict[str, Any]:
        """The status as JSON, with what only this backend knows."""


def agent_config(job: Job) -> AgentConfig:
    return AgentConfig(
        engine=job.engine,
        preload=job.preload,
        file_roots=job.file_roots,
        kernel_modules=job.kernels,
        progress_timeout=seconds(job.progress_timeout) if job.progress_timeout else 0,
        final_exit_codes=job.final_exit_codes,
        is_sidecar=job.runs_entrypoint,
    )


def encode_config(config: AgentConfig) -> str:
    return json.dumps(MessageToDict(config, preserving_proto_field_name=True), separators=(",", ":"))


def ending_of(code: int, last_words: str) -> Cause:
    """Why an agent or a coordinator ended. Neither kills itself, so a signal is not its own doing."""
    if code > 128:
        return Cause("Killed", f"its first process {describe_exit(code)}")
    if not code:
        return Cause("Terminated", "its agent was told to stop")
    first, _, lines = last_words.strip().partition("\n")
    if not first:
        return Cause("Exited", f"its first process {describe_exit(code)}", is_own=True)
    return Cause("CannotStart", f"{first}: {lines.splitlines()[-1]}" if lines else first, is_own=True, last_lines=lines)


def label_of(job: str, index: int | None) -> str:
    """What a member's output is prefixed with."""
    if job == COORDINATOR:
        return "coordinator"
    return f"{job} spare" if index is None else f"{job}/{index}"
