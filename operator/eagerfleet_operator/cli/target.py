"""A running Cluster, as commands see it."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from eagerfleet import Error
from eagerfleet.lowlevel.cluster import Endpoint, Follower, ask
from eagerfleet_operator.state.text import printable
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import Request

TIMEOUT_SECONDS, STACKS_SECONDS = 10.0, 30.0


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

    def stacks(self, tasks: Iterable[str], seconds: float = 0.0) -> dict[str, Any]:
        """By task, its `Stacks` of control.proto, with samples over so many seconds."""
        request = Request(stacks=Request.Stacks(tasks=tasks, seconds=seconds))
        return dict(ask(self.endpoint, request, STACKS_SECONDS, attempt_seconds=STACKS_SECONDS))

    def previous_log(self, task: Task) -> list[str]:
        """The end of the log of the slot's last holder, or else the last lines of its latest failure."""
        text, status = None, self.status()
        if status["phase"] in ("Pending", "Ready", "Degraded"):
            text = ask(self.endpoint, Request(previous_log=str(task)), TIMEOUT_SECONDS)
        kept = (each.get("lastLines") for each in reversed(status["failures"]) if each["task"] == str(task))
        if not (text := text or next(filter(None, kept), None)):
            raise Error(f"no log of an earlier holder of {task} is kept: there was none, or its coordinator has gone")
        return [printable(line.rstrip("\r").rpartition("\r")[2]) for line in text.removesuffix("\n").split("\n")]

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
