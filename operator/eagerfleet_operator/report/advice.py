"""What `eagerfleet explain` prints."""

from typing import Any

from eagerfleet_operator.state.reasons import Reason

# By the word, since a later operator may give a reason that this release does not know.
ADVICE = {reason.value: reason.advice for reason in Reason if reason.advice}


def explanation(status: dict[str, Any]) -> list[str]:
    """Why the Cluster is in its phase and what to do about it, as lines."""
    lines = [f"{status['name']} is {status['phase']}: {status['message']}"]
    reasons = [status["reason"]]
    for condition in status.get("conditions", ()):
        if (condition["type"], condition["status"]) == ("SpecAccepted", "False") and condition["reason"] not in reasons:
            lines.append(f"The latest edit was not applied: {condition['message']}")
            reasons.append(condition["reason"])
        elif condition["reason"] == Reason.NODES_UNREADABLE:
            lines.append(f"Notices are not seen: {condition['message']}")
            reasons.append(condition["reason"])
    if status.get("memory", {}).get("reason") == Reason.UNABLE:
        lines.append(f"It gets the default recovery: {status['memory']['message']}")
    lines += [f"Job {name}: {job['note']}" for name, job in status["jobs"].items() if job.get("note")]
    if status["phase"] not in ("Ready", "Succeeded") and status["failures"]:
        failure = status["failures"][-1]
        lines.append(f"The latest failure, at {failure['time']}: {failure['task']}: {failure['message']}")
        lines += [f"    {line}" for line in failure.get("lastLines", "").splitlines()]
    return lines + [f"What to do: {ADVICE[reason]}" for reason in reasons if reason in ADVICE]
