"""A local Cluster from its start to the death of its last process."""

import asyncio
import contextlib
import secrets
import tempfile
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from eagerfleet.lowlevel.cluster import Endpoint
from eagerfleet_operator.control.loop import control
from eagerfleet_operator.control.metrics import ClusterMetrics
from eagerfleet_operator.local.backend import LocalBackend, check_file_limit
from eagerfleet_operator.local.process import Output
from eagerfleet_operator.local.recorder import Recorder
from eagerfleet_operator.report.tasks import details
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.model import Cluster
from eagerfleet_operator.spec.status import Phase, Status
from eagerfleet_operator.state.lifecycle import Ended, Queued, Suspended
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_proto.control import tokens, variables
from eagerfleet_runtime.processes import raise_file_limit
from eagerfleet_runtime.tasks import Background, background, cancel

ENDED: tuple[Phase, ...] = ("Succeeded", "Failed")


def check_runs_locally(cluster: Cluster) -> None:
    """Refuses a Cluster that needs an image."""
    names = [name for name, job in cluster.spec.jobs.items() if job.runs_entrypoint]
    if names:
        raise BadInputError(*(f"spec.jobs.{name}.command: is required locally, where no image runs" for name in names))


class Session:
    """A running local Cluster: how to reach it, and its latest status."""

    def __init__(self, cluster: Cluster, scratch: Path, output: Output, tasks: Background) -> None:
        self.scratch = scratch
        self.backend = LocalBackend(cluster.spec, scratch, output, self._on_status, tasks)
        self.endpoint = Endpoint(self.backend.address, self.backend.authority.token(tokens.CLIENT))
        self.status: Status | None = None
        self.recorder: Recorder | None = None
        self._observed: Observed | None = None
        self._changed = asyncio.Event()

    def describe(self) -> dict[str, Any]:
        """The latest status with its tasks, as `eagerfleet status` gets it. There must have been one."""
        assert self.status and self._observed
        return self.status.to_json() | details(self._observed)

    async def refresh(self) -> dict[str, Any]:
        """The same, after a new pass of the loop."""
        self.backend.changed.set()
        await self._changed.wait()
        return self.describe()

    @property
    def variables(self) -> dict[str, str]:
        """What a client needs in its environment."""
        return {variables.ADDRESS: self.endpoint.address, variables.TOKEN: self.endpoint.token}

    async def reach(self, *phases: Phase) -> Status:
        """Waits for one of these phases."""
        while not self.status or self.status.phase not in phases:
            await self._changed.wait()
        return self.status

    async def stop(self, why: str) -> None:
        """Gives all commands their grace period, and returns when they have exited."""
        self.backend.halt = Cause(Reason.INTERRUPTED, why)
        self.backend.changed.set()
        while not self._observed or not isinstance(self._observed.record.state, Queued | Suspended | Ended):
            await self._changed.wait()

    def _on_status(self, observed: Observed, status: Status) -> None:
        self.status, self._observed = status, observed
        if self.recorder:
            self.recorder.observe(observed.record, self.describe)
        self._changed.set()
        self._changed = asyncio.Event()


@contextlib.asynccontextmanager
async def running(cluster: Cluster, output: Output, *, is_recorded: bool = True) -> AsyncIterator[Session]:
    """Runs the Cluster for the length of a block. An error of its loop interrupts the block, and is raised from it."""
    check_runs_locally(cluster)
    raise_file_limit()
    check_file_limit(cluster.spec)
    record = Record(str(uuid.uuid4()), cluster.name, secrets.token_hex(2), default_image="", spec=cluster.spec)
    with (
        tempfile.TemporaryDirectory(prefix="eagerfleet-") as scratch,
        contextlib.closing(ClusterMetrics("", cluster.name)) as metrics,
    ):
        async with background() as tasks:
            session = Session(cluster, Path(scratch), output, tasks)
            if is_recorded:
                session.recorder = Recorder(cluster.name, session.endpoint)
                session.backend.on_line = session.recorder.write
                tasks.start(session.recorder.keep())
            loop = tasks.start(control(session.backend, record, metrics))
            try:
                yield session
            finally:
                await cancel(loop)
                await session.backend.close()
                if session.recorder:
                    session.recorder.close()
