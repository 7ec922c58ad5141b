"""The conditions in a Cluster's status, which `kubectl wait` and GitOps tools go by."""

from collections.abc import Sequence
from typing import Literal

from eagerfleet_operator.spec.status import Condition, Status, timestamp
from eagerfleet_operator.state.reasons import Cause, Reason

Truth = Literal["True", "False", "Unknown"]


def conditions_of(
    now: float, status: Status, generation: int, refusal: Cause | None, earlier: Sequence[Condition]
) -> list[Condition]:
    """`refusal` is why the spec is not in force. A condition whose truth is as in `earlier` keeps its time."""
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
        for kind, (truth, reason, message) in _truths(status, refusal).items()
    ]


def _truths(status: Status, refusal: Cause | None) -> dict[str, tuple[Truth, str, str]]:
    holds: tuple[Truth, str, str] = ("True", status.reason, status.message)
    is_unknown = status.phase == "Unknown"
    return {
        "Ready": holds if status.phase == "Ready" else ("Unknown" if is_unknown else "False", *holds[1:]),
        "Succeeded": holds if status.phase == "Succeeded" else ("False", status.reason, ""),
        "Failed": holds if status.phase == "Failed" else ("False", status.reason, ""),
        "SpecAccepted": (
            ("False", refusal.reason, refusal.message) if refusal else ("True", Reason.ACCEPTED, "the spec is in force")
        ),
        "UpgradeNeeded": (
            ("True", Reason.UPGRADE_NEEDED, Reason.UPGRADE_NEEDED.advice)
            if is_unknown
            else ("False", Reason.UP_TO_DATE, "")
        ),
    }
