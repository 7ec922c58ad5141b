"""The conditions in a Cluster's status, which `kubectl wait` and GitOps tools go by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from eagerfleet_operator.spec.status import Condition, Status, timestamp
from eagerfleet_operator.state.reasons import Cause, Reason

Truth = Literal["True", "False", "Unknown"]
_MEMORY: dict[str, Truth] = {Reason.HOLDING: "True", Reason.UNABLE: "False", Reason.STARTING: "Unknown"}


@dataclass(frozen=True, slots=True)
class Troubles:
    """What only the backend knows."""

    # Why the spec is not in force.
    spec: Cause | None = None
    # Why nodes' notices are not seen.
    notices: Cause | None = None


def conditions_of(
    now: float, status: Status, generation: int, troubles: Troubles, earlier: Sequence[Condition]
) -> list[Condition]:
    """All conditions. One whose truth is as in `earlier` keeps its time."""
    times = {(each.type, each.status): each.last_transition_time for each in earlier}
    return [
        Condition(
            type=kind,
            status=truth,
            reason=reason,
            message=message,
            last_transition_time=times.get((kind, truth)) or timestamp(now),
            observed_generation=generation,
        )
        for kind, (truth, reason, message) in _truths(status, troubles).items()
    ]


def _truths(status: Status, troubles: Troubles) -> dict[str, tuple[Truth, str, str]]:
    holds: tuple[Truth, str, str] = ("True", status.reason, status.message)
    is_unknown, refusal, blindness = status.phase == "Unknown", troubles.spec, troubles.notices
    stuck = next(((job.roll_stuck, f"{name}: {job.note}") for name, job in status.jobs.items() if job.roll_stuck), None)
    memory = status.memory
    of_memory = {"MemoryRecovery": (_MEMORY[memory.reason], memory.reason, memory.message)} if memory else {}
    return {
        "Ready": holds if status.phase == "Ready" else ("Unknown" if is_unknown else "False", *holds[1:]),
        "Succeeded": holds if status.phase == "Succeeded" else ("False", status.reason, ""),
        "Failed": holds if status.phase == "Failed" else ("False", status.reason, ""),
        "SpecAccepted": (
            ("False", refusal.reason, refusal.message) if refusal else ("True", Reason.ACCEPTED, "the spec is in force")
        ),
        "RollStuck": ("True", *stuck) if stuck else ("False", Reason.UP_TO_DATE, ""),
        "NoticesWatched": ("False", blindness.reason, blindness.message)
        if blindness
        else ("True", Reason.WATCHING, ""),
        "UpgradeNeeded": (
            ("True", Reason.UPGRADE_NEEDED, Reason.UPGRADE_NEEDED.advice)
            if is_unknown
            else ("False", Reason.UP_TO_DATE, "")
        ),
        **of_memory,
    }
