"""A running Cluster, as commands see it."""

from contextlib import closing
from typing import Any

from eagerfleet.lowlevel.cluster import Endpoint, Follower, ask
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import Request

TIMEOUT_SECONDS = 10.0


class Target:
    """A Cluster that is reached through its coordinator alone."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    @property
    def endpoint(self) -> Endpoint:
        """Where its coordinator is."""
        return self._endpoint

    def status(self) -> dict[str, Any]:
        """Its status, with the details of each task."""
        return dict(ask(self.endpoint, Request(status={}), TIMEOUT_SECONDS))

    def membership(self) -> Membership:
        """Its present membership."""
        with closing(Follower(self.endpoint)) as follower:
            return follower.first(TIMEOUT_SECONDS)

    def scale(self, job: str, replicas: int) -> None:
        """Resizes a job."""
        ask(self.endpoint, Request(scale=Request.Scale(job=job, replicas=replicas)), TIMEOUT_SECONDS)

    def replace(self, task: Task) -> None:
        """Asks for a task's replacement."""
        ask(self.endpoint, Request(replace=Request.Replace(job=task.job, index=task.number)), TIMEOUT_SECONDS)

    def close(self) -> None:
        """Closes any connection."""
        self.endpoint.close()
