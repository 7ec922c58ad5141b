"""The states of a Cluster. docs/architecture.md draws the ways between them."""

from dataclasses import dataclass
from typing import Literal

from eagerfleet_operator.state.reasons import Cause


@dataclass(frozen=True, slots=True)
class Queued:
    """It has no tasks, and starts as soon as it is admitted."""

    name: Literal["Queued"] = "Queued"


@dataclass(frozen=True, slots=True)
class Starting:
    """Its tasks have not yet all run at the same time."""

    started_at: float
    name: Literal["Starting"] = "Starting"


@dataclass(frozen=True, slots=True)
class Running:
    """All its tasks have run at the same time, so one that is missing now is a loss."""

    started_at: float
    name: Literal["Running"] = "Running"


@dataclass(frozen=True, slots=True)
class Finishing:
    """The tasks that decide success have finished, and the others get some time to end."""

    finished_at: float
    was_running: bool
    name: Literal["Finishing"] = "Finishing"


@dataclass(frozen=True, slots=True)
class Stopping:
    """It was suspended or halted, or has met a deadline. Its commands get their grace period, and then its pods go."""

    cause: Cause
    # It will have failed, and not be suspended.
    is_final: bool = False
    name: Literal["Stopping"] = "Stopping"


@dataclass(frozen=True, slots=True)
class Suspended:
    """It has no tasks, because `suspend` is true."""

    name: Literal["Suspended"] = "Suspended"


@dataclass(frozen=True, slots=True)
class Ended:
    """It has succeeded or failed, for good."""

    phase: Literal["Succeeded", "Failed"]
    cause: Cause
    time: float
    name: Literal["Ended"] = "Ended"


# The states in which a Cluster has tasks to keep running.
Active = Starting | Running | Finishing
State = Queued | Starting | Running | Finishing | Stopping | Suspended | Ended
