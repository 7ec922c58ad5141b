"""Barriers, as rounds: a name can be used again once its round has ended. No I/O, and no clock."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs.coordination_pb2 import BarrierOutcome
from eagerfleet_worker.common.refusal import Refusal, name_tasks, quote

MAX_OPEN_BARRIERS = 1024


@dataclass(eq=False)
class Round:
    """One use of a barrier, from its first arrival to its outcome. `arrived` holds each call's ticket."""

    name: str
    tasks: frozenset[Task]
    arrived: dict[Task, int] = field(default_factory=dict)
    outcome: BarrierOutcome | None = None


def find_losses(old: Membership, new: Membership) -> dict[Task, str]:
    """The tasks of `old` that died, restarted, finished or were scaled away in `new`, each with the reason."""
    losses = {}
    for task, before in old.slots.items():
        after = new.slots.get(task)
        if after is before:
            continue
        if after is None:
            losses[task] = "it was scaled away"
        elif after.is_finished and not before.is_finished:
            losses[task] = "it has finished"
        elif before.incarnation not in (0, after.incarnation):
            losses[task] = after.loss or "it was restarted"
    return losses


class Barriers:
    """The open rounds, by name. `on_end` is called once for each round, when it has its outcome."""

    def __init__(self, on_end: Callable[[Round], None]) -> None:
        self.open: dict[str, Round] = {}
        self._on_end = on_end

    def arrive(self, name: str, tasks: frozenset[Task], task: Task, ticket: int) -> Round:
        """Counts a task in, opening the round if it is the first and passing it if it is the last."""
        if task not in tasks:
            raise Refusal(Code.INVALID_ARGUMENT, f"{task} is not among the tasks of barrier {quote(name)}")
        if name not in self.open and len(self.open) >= MAX_OPEN_BARRIERS:
            message = f"{MAX_OPEN_BARRIERS} barriers are open, which is the limit"
            raise Refusal(Code.RESOURCE_EXHAUSTED, message)
        current = self.open.setdefault(name, Round(name, tasks))
        if tasks is not current.tasks and tasks != current.tasks:
            message = f"barrier {quote(name)} is open for other tasks: {name_tasks(current.tasks)}"
            raise Refusal(Code.INVALID_ARGUMENT, message)
        current.arrived[task] = ticket
        if len(current.arrived) == len(tasks):
            self.end(current, BarrierOutcome())
        return current

    def expire(self, current: Round) -> None:
        """Fails a round whose time is up, naming the tasks that are missing."""
        missing = name_tasks(current.tasks - current.arrived.keys())
        message = f"barrier {quote(current.name)} timed out waiting for {missing}"
        self.end(current, BarrierOutcome(code=Code.DEADLINE_EXCEEDED, message=message))

    def lose(self, losses: Mapping[Task, str], membership: Membership) -> None:
        """Fails every round that has a lost task, and notes who has yet to arrive and so must be told later."""
        for current in self.rounds_of(losses):
            lost = min(current.tasks.intersection(losses))
            absent = current.tasks - current.arrived.keys() - losses.keys()
            untold = filter(None, (membership.slots[task].incarnation for task in absent))
            self.end(
                current, BarrierOutcome(code=Code.ABORTED, message=losses[lost], lost_task=str(lost), untold=untold)
            )

    def rounds_of(self, tasks: Collection[Task]) -> list[Round]:
        """The open rounds that include any of the tasks."""
        return [current for current in self.open.values() if not current.tasks.isdisjoint(tasks)]

    def end(self, current: Round, outcome: BarrierOutcome) -> None:
        """Gives a round its outcome and frees its name. The first outcome stands."""
        if current.outcome is None:
            outcome.tickets.extend(current.arrived.values())
            current.outcome = outcome
            del self.open[current.name]
            self._on_end(current)
