"""The errors with which the coordinator answers, and helpers that keep their messages short."""

from collections.abc import Iterable

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.status import Code, StatusError

MAX_NAMED_TASKS = 20
# A status travels in a header, which gRPC keeps small.
MAX_QUOTED_CHARACTERS = 100


class Refusal(StatusError):
    """An error that is the final answer to a call: a retry would get the same."""

    def __init__(self, code: Code, message: str, lost_task: str = "") -> None:
        super().__init__(code, message)
        self.lost_task = lost_task


class NotNow(Exception):
    """The caller should ask again, perhaps of another coordinator."""


def quote(text: str) -> str:
    """A caller's text, quoted and shortened for an error message."""
    return repr(text if len(text) <= MAX_QUOTED_CHARACTERS else text[:MAX_QUOTED_CHARACTERS] + "...")


def name_tasks(tasks: Iterable[Task]) -> str:
    """A sorted list of tasks for an error message, shortened if there are many."""
    ordered = sorted(tasks)
    more = len(ordered) - MAX_NAMED_TASKS
    return ", ".join(map(str, ordered[:MAX_NAMED_TASKS])) + (f" and {more} more" if more > 0 else "")
