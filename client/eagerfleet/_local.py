"""A local Cluster that lasts for a `with` block, as in a notebook."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from eagerfleet._cluster.control import ask
from eagerfleet._cluster.endpoint import Endpoint
from eagerfleet._eager.context import Context, connect
from eagerfleet._errors import DeadlineExceededError, Error
from eagerfleet_proto.control import variables
from eagerfleet_proto.stubs.control_pb2 import Request

ASK_SECONDS, STOP_SECONDS = 30.0, 60.0
ERROR_LINES = 5
# The client of `run`. It ends when this process closes its input or dies, and the Cluster ends with it.
HOLDER = f"""
import os, sys
print(os.environ[{variables.ADDRESS!r}], os.environ[{variables.TOKEN!r}], flush=True)
sys.stdin.read()
"""


class LocalCluster:
    """A running local Cluster. `start_local` makes one."""

    def __init__(self, address: str, token: str) -> None:
        self.address, self.token = address, token

    def connect(self, **options: Any) -> Context:
        """A context on this Cluster, with the options of `eagerfleet.connect`."""
        return connect(address=self.address, token=self.token, **options)

    def status(self) -> dict[str, Any]:
        """What `eagerfleet status -o json` prints."""
        return dict(ask(Endpoint(self.address, self.token), Request(status={}), ASK_SECONDS))

    def scale(self, job: str, replicas: int) -> None:
        """Resizes a job. The new tasks start after this has returned."""
        ask(Endpoint(self.address, self.token), Request(scale=Request.Scale(job=job, replicas=replicas)), ASK_SECONDS)


@contextlib.contextmanager
def start_local(
    cluster: str | os.PathLike[str] | Mapping[str, Any], *, timeout: float = 120.0
) -> Iterator[LocalCluster]:
    """Runs a Cluster as local processes for the length of a block, which begins when it is Ready.

    `cluster` is a file, or a mapping: a whole manifest or just its `spec`. Interrupting Python leaves it running.
    """
    with tempfile.TemporaryDirectory(prefix="eagerfleet-") as folder, Path(folder, "log").open("w+") as log:
        file = _written(cluster, Path(folder)) if isinstance(cluster, Mapping) else os.path.abspath(cluster)
        python = [sys.executable, "-P"]
        command = [*python, "-m", "eagerfleet_operator", "run", "--quiet", file, "--", *python, "-c", HOLDER]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True, start_new_session=True) as run:
            assert run.stdout
            try:
                if not select.select([run.stdout], [], [], timeout)[0]:
                    raise DeadlineExceededError(f"the Cluster was not Ready in {timeout:g} s: {_last_lines(log)}")
                if not (words := run.stdout.readline().split()):
                    raise Error(f"the Cluster did not start: {_last_lines(log)}")
                yield LocalCluster(*words)
            finally:
                _stop(run)


def _written(cluster: Mapping[str, Any], folder: Path) -> str:
    header = {"apiVersion": "eagerfleet.dev/v1", "kind": "Cluster", "metadata": {"name": "local"}}
    (file := folder / "cluster.json").write_text(
        json.dumps(header | ({**cluster} if "spec" in cluster else {"spec": {**cluster}}))
    )
    return str(file)


def _last_lines(log: Any) -> str:
    return "\n".join(Path(log.name).read_text(errors="replace").splitlines()[-ERROR_LINES:])


def _stop(run: subprocess.Popen[str]) -> None:
    """Commands get their grace period. Whatever interrupts that wait, the Cluster's janitor ends what is left."""
    run.send_signal(signal.SIGTERM)
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            run.wait(STOP_SECONDS)
    finally:
        run.kill()
