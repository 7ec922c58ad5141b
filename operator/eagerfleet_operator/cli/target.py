"""The Cluster that a command acts on: the environment's, or one on Kubernetes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from eagerfleet.lowlevel.cluster import Endpoint, Follower, ask, find_endpoint
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import Request

TIMEOUT_SECONDS = 10.0


class Target:
    """Reached through its coordinator alone."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    @property
    def endpoint(self) -> Endpoint:
        return self._endpoint

    def status(self) -> dict[str, Any]:
        return dict(ask(self.endpoint, Request(status={}), TIMEOUT_SECONDS))

    def membership(self) -> Membership:
        with closing(Follower(self.endpoint)) as follower:
            return follower.first(TIMEOUT_SECONDS)

    def scale(self, job: str, replicas: int) -> None:
        ask(self.endpoint, Request(scale=Request.Scale(job=job, replicas=replicas)), TIMEOUT_SECONDS)

    def replace(self, task: Task) -> None:
        ask(self.endpoint, Request(replace=Request.Replace(job=task.job, index=task.number)), TIMEOUT_SECONDS)

    def close(self) -> None:
        self.endpoint.close()


@contextmanager
def targeting(name: str | None, namespace: str | None, context: str | None) -> Iterator[Target]:
    if name is None:
        target = Target(find_endpoint(namespace=namespace, kube_context=context))
    else:
        from eagerfleet_operator.cli.named import NamedTarget

        target = NamedTarget(name, namespace, context)
    with closing(target):
        yield target
