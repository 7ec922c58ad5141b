"""A local Cluster from its start to the death of its last process."""

import asyncio
import secrets
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from eagerfleet.lowlevel.cluster import Endpoint
from eagerfleet_operator.control.loop import Loop
from eagerfleet_operator.local.backend import LocalBackend
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.model import Cluster
from eagerfleet_operator.spec.status import Phase, Status
from eagerfleet_operator.state.record import Record
from eagerfleet_proto.control import tokens
from eagerfleet_runtime.processes import raise_file_limit
from eagerfleet_runtime.tasks import cancel

ENDED: tuple[Phase, ...] = ("Succeeded", "Failed")


def check_runs_locally(cluster: Cluster) -> None:
    names = [name for name, job in cluster.spec.jobs.items() if job.runs_entrypoint]
    if names:
        raise BadInputError(*(f"spec.jobs.{name}.command: is required locally, where no image runs" for name in names))


class Session:
    def __init__(self, cluster: Cluster, scratch: Path, write: Callable[[str], None]) -> None:
        self.scratch = scratch
        self.backend = LocalBackend(cluster.spec, scratch, write, self._on_status)
        self.endpoint = Endpoint(self.backend.address, tokens.mint(self.backend.key, tokens.CLIENT))
        self.status: Status | None = None
        self._changed = asyncio.Event()
        record = Record(str(uuid.uuid4()), cluster.name, secrets.token_hex(2), default_image="", spec=cluster.spec)
        self.loop = asyncio.create_task(Loop(self.backend, record).run())
        self.loop.add_done_callback(lambda _: self._changed.set())

    @property
    def variables(self) -> dict[str, str]:
        return {"EAGERFLEET_ADDRESS": self.endpoint.address, "EAGERFLEET_TOKEN": self.endpoint.token}

    async def reach(self, *phases: Phase) -> Status:
        while not self.status or self.status.phase not in phases:
            if self.loop.done():
                self.loop.result()
            await self._changed.wait()
        return self.status

    def _on_status(self, status: Status) -> None:
        self.status = status
        self._changed.set()
        self._changed = asyncio.Event()


@asynccontextmanager
async def running(cluster: Cluster, write: Callable[[str], None]) -> AsyncIterator[Session]:
    check_runs_locally(cluster)
    raise_file_limit()
    with tempfile.TemporaryDirectory(prefix="eagerfleet-") as scratch:
        session = Session(cluster, Path(scratch), write)
        try:
            yield session
        finally:
            await cancel(session.loop)
            await session.backend.close()
