"""What the record keeps about a script's steps, and about the state that its workers hold."""

from dataclasses import dataclass, field, replace
from typing import Self

from eagerfleet_proto.stubs.control_pb2 import HeldState


@dataclass(frozen=True, slots=True, order=True)
class Held:
    """Names a state. `HeldState` in control.proto explains the fields."""

    position: int
    digest: int
    step: int
    lineage: str

    @classmethod
    def of(cls, message: HeldState) -> Self:
        """From an agent's report."""
        return cls(message.position, message.digest, message.step, message.lineage)


@dataclass(frozen=True, slots=True)
class Resume:
    """How the group's next attempt, or its present one, gets its state."""

    state: Held | None = None
    donor: str = ""
    relay: str = ""
    is_for_all: bool = False
    # For all to fetch it.
    deadline: float | None = None
    # Why there is no state to resume from, if there should be one.
    why_not: str = ""
    # The state that attempts last started from, and how many did.
    tried: Held | None = None
    tries: int = 0
    # Why a replay of that state was given up.
    fell_back: str = ""


@dataclass(frozen=True, slots=True)
class Goodput:
    """The time since the first step, and how much of it was lost."""

    started_at: float
    # By the reason of what stopped the training.
    lost: dict[str, float] = field(default_factory=dict)

    @property
    def seconds_lost(self) -> float:
        """To all causes."""
        return sum(self.lost.values())

    def less(self, reason: str, seconds: float) -> Self:
        """With so much more lost."""
        return replace(self, lost=self.lost | {reason: self.lost.get(reason, 0.0) + seconds}) if seconds else self


@dataclass(frozen=True, slots=True)
class LastStep:
    """How far training had come when its tasks ended."""

    step: int
    seconds: float
    # When that was known.
    time: float


@dataclass(frozen=True, slots=True)
class Resumption:
    """How training went on after a failure."""

    source: str
    steps_redone: int | None
    seconds: float
    # For a `ps` that was refilled.
    seconds_back: float | None = None


@dataclass(frozen=True, slots=True)
class Following:
    """What a ParameterServerStrategy's chief does itself, so that it need not restart."""

    repairs: bool
    resizes: bool
    repairs_counted: int = 0
