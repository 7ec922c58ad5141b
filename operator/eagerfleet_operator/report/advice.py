"""What to do about each reason for not being Ready."""

from typing import Any

_WAIT = "This passes by itself, usually within seconds."
_FIX_PROGRAM = "Read the task's last lines and its log, and fix the program."
_RECREATE = "A Cluster that has ended stays so: delete it and apply it again."
ADVICE = {
    "Suspended": "Set `spec.suspend` to false.",
    "Unschedulable": "Free or add nodes, or lower the job's `resources` or loosen its template's constraints.",
    "ImagePull": "Check the job's `image`, and the `imagePullSecrets` of its template.",
    "QuotaExceeded": "Raise the namespace's ResourceQuota, or ask for fewer tasks, spares or resources.",
    "Refused": "Change the job's `template` so that the namespace's admission rules accept it.",
    "ContainerConfig": "Create the Secret, ConfigMap or volume that the template names, or correct the template.",
    "NameTaken": "Rename the Cluster, or remove the object that is in the way.",
    "InvalidSpec": "Correct the field that is named. Until then, the last good spec stays in force.",
    "CannotStart": "Check that the image has what the job's `engine`, `preload` and `kernels` import.",
    "BackOff": _FIX_PROGRAM,
    "BackoffLimitExceeded": f"{_FIX_PROGRAM} {_RECREATE}",
    "FinalExitCode": f"{_FIX_PROGRAM} {_RECREATE}",
    "StartTimeout": f"Remove what kept the pod from starting, or raise `startTimeout`. {_RECREATE}",
    "DeadlineExceeded": f"Raise `activeDeadline`. {_RECREATE}",
    "BadLink": "Check the network between the two, and any NetworkPolicy. `eagerfleet replace` moves a task.",
    "Braking": "Check the network between the coordinator and the tasks. If they stay silent they are replaced.",
    "OutOfTouch": "If it stays silent for `failureTimeout`, it is replaced.",
    "CoordinatorUnavailable": "If this lasts, check that the operator's pod can reach the coordinator's.",
    "OperatorUnavailable": "Check the operator's pods and their log, and that it watches this namespace.",
    "UnreadableRecord": "Run the release of the operator that wrote the record, or a later one.",
    "Starting": _WAIT,
    "Updating": _WAIT,
    "Restoring": _WAIT,
    "Leaving": "It goes once its successor is warm and its variables are handed over.",
}


def explanation(status: dict[str, Any]) -> list[str]:
    lines = [f"{status['name']} is {status['phase']}: {status['message']}"]
    reasons = [status["reason"]]
    for condition in status.get("conditions", ()):
        if (condition["type"], condition["status"]) == ("SpecAccepted", "False") and condition["reason"] not in reasons:
            lines.append(f"The latest edit was not applied: {condition['message']}")
            reasons.append(condition["reason"])
    lines += [f"Job {name}: {job['note']}" for name, job in status["jobs"].items() if job.get("note")]
    if status["phase"] not in ("Ready", "Succeeded") and status["failures"]:
        failure = status["failures"][-1]
        lines.append(f"The latest failure, at {failure['time']}: {failure['task']}: {failure['message']}")
        lines += [f"    {line}" for line in failure.get("lastLines", "").splitlines()]
    return lines + [f"What to do: {ADVICE[reason]}" for reason in reasons if reason in ADVICE]
