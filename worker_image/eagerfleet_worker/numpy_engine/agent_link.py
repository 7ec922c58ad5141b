"""The `numpy` engine's side of the channel to its agent."""

from collections.abc import Callable
from dataclasses import dataclass

from eagerfleet_hooks.channel import (
    Admit,
    AskMetrics,
    Channel,
    Configure,
    HasCopies,
    Metrics,
    Ping,
    Serving,
    Settled,
    Update,
)
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import MembershipUpdate

EngineConfig = Configure


@dataclass(frozen=True)
class Seat:
    """The engine's place in one epoch."""

    membership: Membership
    # None while this member is a spare.
    task: Task | None
    peer_key: bytes


class AgentLink:
    """Receives the engine's configuration and membership, and reports how far the engine has come."""

    def __init__(self) -> None:
        self._channel = Channel()
        first = next(iter(self._channel))
        assert isinstance(first, Configure)
        self.config = first

    def report_serving(self) -> None:
        """Says that the engine accepts connections."""
        self._channel.send(Serving())

    def report_settled(self, epoch: int) -> None:
        """Says that every copy which this task should hold or hand over under `epoch` is in place."""
        self._channel.send(Settled(epoch))

    def report_copies(self) -> None:
        """Says that the engine holds a copy of a variable. Only then is a successor named before a replacement."""
        self._channel.send(HasCopies())

    def follow(
        self, on_seat: Callable[[Seat], None], on_callers: Callable[[list[str]], None], metrics: Callable[[], str]
    ) -> None:
        """Answers the agent until it is gone. `on_seat` must not block: silence here counts as a hang."""
        membership = Membership()
        for message in self._channel:
            match message:
                case Update(update, task, peer_key):
                    membership = membership.apply(MembershipUpdate.FromString(update))
                    on_seat(Seat(membership, Task.parse(task) if task else None, peer_key))
                case Admit(callers):
                    on_callers(callers)
                case AskMetrics():
                    self._channel.send(Metrics(metrics()))
                case Ping():
                    self._channel.send(message)
