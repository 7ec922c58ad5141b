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
    """No copy of a variable is left."""


class DeadlineExceededError(Error, TimeoutError):
    """What was waited for did not happen in time."""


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
    """Turns a failure of the codecs, which are internal, into the library's own."""
    try:
        yield
    except StatusError as error:
        raise OpError(error.code, f"{subject}: {error}" if subject else error.message) from None


class MembershipChanged(Error):
    """A member of the group died, hung or was scaled away. Call `regroup()`."""


class CollectiveError(Error, ValueError):
    """A collective's arguments are wrong, or differ between members. The group stays usable."""


class CoordinationError(Error):
    """The coordinator refused a call, for the reason that `code` classifies."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
