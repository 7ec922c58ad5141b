"""Every error that the library raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from eagerfleet_proto.status import Code, StatusError


class Error(Exception):
    """The base of all eagerfleet errors."""


class TaskLostError(Error):
    """A task died or was replaced, and what it held went with it."""

    def __init__(self, task: str, reason: str) -> None:
        super().__init__(task, reason)
        self.task = task
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.task} was lost: {self.reason}"


class VariableLostError(Error):
    """Every copy of a variable is gone: its tasks were lost together, or it was deleted."""


class StateLostError(Error):
    """An `Elastic` run was finished by tasks that have since exited, so this task cannot get its final state."""


class DeadlineExceededError(Error, TimeoutError):
    """A wait ran out of time. It is also a TimeoutError."""


class PermissionDeniedError(Error):
    """Kubernetes forbade a request that the client needs in order to reach a Cluster. The message names it."""


class OpError(Error):
    """An op was refused or failed. `code` is TensorFlow's status code. The context stays usable."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


@contextmanager
def reported(subject: str = "") -> Iterator[None]:
    """Raises OpError in place of a StatusError from the tensor and checkpoint codecs, which are internal."""
    try:
        yield
    except StatusError as error:
        raise OpError(error.code, f"{subject}: {error}" if subject else error.message) from None


class MembershipChanged(Error):
    """A member of the group died, hung or was scaled away. Call `regroup()`."""


class CollectiveError(Error, ValueError):
    """A collective's arguments are wrong, or differ between members. The group stays usable."""


class CoordinationError(Error):
    """The coordinator refused a call. `code` says why, as a gRPC status code."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
