"""What the planner asks for. Each action is safe to repeat, and is asked for again until its effect is observed."""

from dataclasses import dataclass

from eagerfleet_operator.state.members import Member
from eagerfleet_operator.state.reasons import Note
from eagerfleet_operator.state.record import Record


@dataclass(frozen=True, slots=True)
class Create:
    """Creates a member's pod, with the labels of the slot `index`, or of a spare."""

    member: Member
    index: int | None


@dataclass(frozen=True, slots=True)
class Label:
    """Gives a pod the labels of the slot `index`, or of a spare."""

    member: str
    index: int | None


@dataclass(frozen=True, slots=True)
class Stop:
    """Ends a pod's containers, and keeps its logs."""

    member: str


@dataclass(frozen=True, slots=True)
class Terminate:
    """Begins a holder's deletion, which sends it SIGTERM. Its pod stays in view, so that its end is seen."""

    member: str
    grace_seconds: int


@dataclass(frozen=True, slots=True)
class Delete:
    """Deletes a pod."""

    member: str
    # Do not wait for its node to confirm, since that is lost.
    is_forced: bool
    # When its processes must have ended. None for a pod that has no time left.
    deadline: float | None = None


@dataclass(frozen=True, slots=True)
class Expire:
    """Deletes the Cluster itself."""


Action = Create | Label | Stop | Terminate | Delete | Expire


@dataclass(frozen=True, slots=True)
class Plan:
    """The outcome of one pass of the planner."""

    # To commit first. The observed one itself, if nothing changed.
    record: Record
    notes: tuple[Note, ...]
    actions: tuple[Action, ...]
    # When time alone would change the plan.
    wake_at: float | None
    # The members that would go now, if the keys did not rely on them.
    departing: frozenset[str] = frozenset()
