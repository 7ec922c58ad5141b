"""What the planner asks for. Each action is safe to repeat, and is asked for again until its effect is observed."""

from dataclasses import dataclass

from eagerfleet_operator.state.record import Member, Record


@dataclass(frozen=True, slots=True)
class Create:
    member: Member
    index: int | None


@dataclass(frozen=True, slots=True)
class Label:
    member: str
    # None for a spare.
    index: int | None


@dataclass(frozen=True, slots=True)
class Stop:
    """Ends a pod's containers, and keeps its logs."""

    member: str


@dataclass(frozen=True, slots=True)
class Delete:
    member: str
    # Its node will never confirm.
    is_forced: bool


@dataclass(frozen=True, slots=True)
class Expire:
    """Deletes the Cluster itself."""


Action = Create | Label | Stop | Delete | Expire


@dataclass(frozen=True, slots=True)
class Note:
    """A decision, for the log and for Events."""

    reason: str
    message: str
    is_warning: bool = False
    recovery_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    # To commit first. The observed one itself, if nothing changed.
    record: Record
    notes: tuple[Note, ...]
    actions: tuple[Action, ...]
    # When time alone would change the plan.
    wake_at: float | None
