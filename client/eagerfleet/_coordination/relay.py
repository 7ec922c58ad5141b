"""A local proxy to the coordinator for stock TensorFlow, which cannot send a token."""

import os
import re
import selectors
import subprocess
import sys
from collections.abc import Iterable
from typing import Self

from eagerfleet._cluster.endpoint import find_endpoint
from eagerfleet._errors import Error

START_SECONDS = 120.0


class LeaderRelay:
    """Serves TensorFlow's CoordinationService at `address`, on loopback, by passing calls on with the task's token.

    `jobs` are those whose tasks wait for each other: by default, all that run a command. Calls wait out a change of
    coordinator. The relay ends when it is closed, or with this process.
    """

    def __init__(self, jobs: Iterable[str] = ()) -> None:
        find_endpoint()
        jobs = [jobs] if isinstance(jobs, str) else list(jobs)
        if bad := [job for job in jobs if not re.fullmatch(r"\w+", job, re.ASCII)]:
            raise Error(f"{bad[0]!r} is not the name of a job")
        # A bare descriptor, which no collection closes: TensorFlow still calls its leader while Python shuts down.
        lifeline, self._lifeline = os.pipe()
        try:
            # A thread would not do: TensorFlow holds the interpreter's lock while it waits for its leader.
            self._process = subprocess.Popen(
                [sys.executable, "-m", "eagerfleet._coordination.forwarder", *jobs],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=lifeline,
                stdout=subprocess.PIPE,
            )
        finally:
            os.close(lifeline)
        assert self._process.stdout is not None
        with self._process.stdout as output, selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            self.address = output.readline().decode().strip() if selector.select(START_SECONDS) else ""
        if not self.address:
            self.close()
            raise Error("the relay did not start; see its output above")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the relay's process. TensorFlow's later calls to `address` fail."""
        if self._lifeline >= 0:
            os.close(self._lifeline)
            self._lifeline = -1
        self._process.kill()
        self._process.wait()
