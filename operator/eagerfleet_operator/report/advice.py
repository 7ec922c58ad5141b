"""What `eagerfleet explain` prints, and the last words on a Cluster that has ended."""

from typing import Any

from eagerfleet_operator.state.reasons import FIX_PROGRAM, RECREATE, Payer, Reason

Status = dict[str, Any]

# By the word, since a later operator may give a reason that this release does not know.
ADVICE = {reason.value: reason.advice for reason in Reason if reason.advice}
OWN = {reason.value for reason in Reason if reason.payer is Payer.TASK}


def explanation(status: Status, finding: str = "") -> list[str]:
    """Why the Cluster is in its phase and what to do about it, as lines. `finding` is what its stacks have shown."""
    head = f"{status['name']} is {status['phase']}"
    lines = [f"{head}, but {finding}" if finding else f"{head}: {status['message']}"]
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
    if lost := _started_over(status):
        lines.append(f"At {lost['time']} its training went back to step 0, and {lost['stepsRedone']} steps were lost.")
        reasons.append(Reason.STARTED_OVER)
    if failure := _culprit(status):
        lines.append(f"The latest failure, at {failure['time']}: {failure['task']}: {failure['message']}")
        lines += [f"    {line}" for line in (failure.get("stacks") or failure.get("lastLines", "")).splitlines()]
    return lines + [f"What to do: {_advice(reason, status)}" for reason in reasons if reason in ADVICE]


def summary(status: Status) -> str:
    """How a run has gone, in one sentence."""
    facts = []
    if progress := status.get("progress"):
        lost = f"{progress['secondsLost']:g} s lost" if progress["secondsLost"] else "no time lost"
        facts += [f"{progress['step']} steps", f"goodput {progress['goodput']:.0%}", lost]
    count = sum(task["restarts"] for task in status["tasks"])
    facts.append({0: "no restarts", 1: "1 restart"}.get(count, f"{count} restarts"))
    if _started_over(status):
        facts.append("and its training went back to step 0")
    return f"{status['name']} has {status['phase'].lower()}: {', '.join(facts)}"


def own_error(status: Status) -> str:
    """Why a Cluster has failed, in the words of the user's program if that is the cause."""
    if not (failure := _culprit(status)) or FIX_PROGRAM not in ADVICE.get(status["reason"], ""):
        return str(status["message"])
    last_line = failure.get("lastLines", "").rpartition("\n")[2] if failure["reason"] == Reason.EXITED else ""
    return f"{failure['task']}: {failure.get('exception') or last_line or failure['message']}"


def _started_over(status: Status) -> Status | None:
    restarts = [each for each in (*status["failures"], *status.get("changes", ())) if "resumedFrom" in each]
    last = max(reversed(restarts), key=lambda each: each["time"], default=None)
    return last if last and last["resumedFrom"] == "Nothing" and last.get("stepsRedone") else None


def _culprit(status: Status) -> Status | None:
    """The failure to show. Where the program is to blame, that is its own latest, whatever was lost after it."""
    if status["phase"] in ("Ready", "Succeeded", "Suspended", "Stopped"):
        return None
    is_blamed = FIX_PROGRAM in ADVICE.get(status["reason"], "")
    return next((each for each in reversed(status["failures"]) if each["reason"] in OWN or not is_blamed), None)


def _advice(reason: str, status: Status) -> str:
    advice = ADVICE[reason]
    if (failure := _culprit(status)) and failure["reason"] in ADVICE:
        advice = advice.replace(FIX_PROGRAM, ADVICE[failure["reason"]])
    # Only on Kubernetes is there a resource, with conditions, to delete.
    return advice if "conditions" in status else advice.replace(f" {RECREATE}", "")
