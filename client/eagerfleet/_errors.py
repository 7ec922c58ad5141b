"""Every error that the library raises."""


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


class MembershipChanged(Error):
    """A member of the group died, hung or was scaled away. Call `regroup()`."""
