"""Turns a TFJob's rules on restarting, finishing and scheduling into a Cluster's."""

from typing import Any

from eagerfleet_operator.tfjob.fields import Fields

_MAX_BACKOFF_LIMIT = 1000
# Before v1, and in v1's first releases, these stood directly under `spec`.
_MOVED = ("cleanPodPolicy", "ttlSecondsAfterFinished", "activeDeadlineSeconds", "backoffLimit", "schedulingPolicy")

Jobs = dict[str, dict[str, Any]]


def convert_policies(spec: Fields, jobs: Jobs) -> dict[str, Any]:
    """The fields of the Cluster's spec that stand for the TFJob's policies."""
    own = {"restartScope": _restart_scope(spec, jobs), "successPolicy": _success_policy(spec, jobs)}
    spec.drop("terminationPolicy", "the chief and the workers decide success")
    spec.drop("tensorboard", "run TensorBoard as a Deployment of its own")
    return {key: value for key, value in own.items() if value} | convert_run_policy(spec, jobs)


def convert_run_policy(spec: Fields, jobs: Jobs) -> dict[str, Any]:
    """Those that stand for the policies which all of Kubeflow's jobs share."""
    run_policy = spec.inner("runPolicy")
    holder = dict.fromkeys(_MOVED, run_policy)
    for key in _MOVED:
        if key in run_policy:
            spec.drop(key, f"{run_policy.path_of(key)} takes precedence")
        elif key in spec:
            holder[key] = spec
    ttl = holder["ttlSecondsAfterFinished"].count("ttlSecondsAfterFinished")
    converted = {
        "backoffLimit": _backoff_limit(holder["backoffLimit"]),
        "cleanPodPolicy": holder["cleanPodPolicy"].one_of("cleanPodPolicy", ["None", "Running", "All"]) or "None",
        "activeDeadline": _duration(holder["activeDeadlineSeconds"].count("activeDeadlineSeconds")),
        "ttlAfterFinished": _duration(spec.count("ttlSecondsAfterFinishing") if ttl is None else ttl),
        "suspend": run_policy.take("suspend", bool),
        "gang": _gang(holder["schedulingPolicy"], jobs),
    }
    if run_policy.take("managedBy", str) not in (None, "", "kubeflow.org/training-operator"):
        run_policy.warn("managedBy", "dropped: the eagerfleet operator runs the Cluster where it is created")
    spec.drop("schedulerName", "set it in each job's template")
    return {key: value for key, value in converted.items() if value is not None}


def size(jobs: Jobs, *names: str) -> int:
    """How many tasks these jobs have together."""
    return sum(jobs[name]["replicas"] for name in names if name in jobs)


def _restart_scope(spec: Fields, jobs: Jobs) -> str:
    """Workers without parameter servers reduce among themselves, and a new one cannot join the others midway."""
    if is_dynamic := spec.take("enableDynamicWorker", bool):
        spec.warn(
            "enableDynamicWorker",
            "TF_CONFIG lists all tasks, not the sparse form, and a worker that keeps failing fails the Cluster",
        )
    is_collective = size(jobs, "chief", "master", "worker") > 1 and not size(jobs, "ps") and not is_dynamic
    return "Cluster" if is_collective else "Task"


def _backoff_limit(holder: Fields) -> int | None:
    limit = holder.count("backoffLimit")
    if limit is None:
        return None
    if limit:
        capped = f", and is at most {_MAX_BACKOFF_LIMIT}" if limit > _MAX_BACKOFF_LIMIT else ""
        holder.warn("backoffLimit", f"now counts restarts within ten minutes, for each task or group{capped}")
    return min(limit, _MAX_BACKOFF_LIMIT)


def _success_policy(spec: Fields, jobs: Jobs) -> str | None:
    policy = spec.one_of("successPolicy", ["AllWorkers"])
    chiefs = size(jobs, "chief", "master")
    if not chiefs and not size(jobs, "worker"):
        spec.warn("", "with no chief and no worker, the Cluster runs until it is deleted")
    if policy and chiefs:
        spec.warn("successPolicy", "dropped: beside a chief, a TFJob ignores it")
        policy = None
    # Workers by themselves all train, and beside both a chief and a `ps` they only serve. In between it is unclear.
    if not policy and size(jobs, "worker") > (0 if chiefs else 1) and bool(chiefs) != bool(size(jobs, "ps")):
        leader = "the chief" if chiefs else "worker 0"
        spec.warn(
            "",
            f"a TFJob succeeds with {leader}, while the Cluster waits for every worker to exit 0. "
            "If they only serve and never exit, add `successPolicy: Leader`",
        )
    return policy


def _duration(seconds: int | None) -> str | None:
    if seconds is None:
        return None
    parts = {"h": seconds // 3600, "m": seconds // 60 % 60, "s": seconds % 60}
    return "".join(f"{count}{unit}" for unit, count in parts.items() if count) or "0s"


def _gang(holder: Fields, jobs: Jobs) -> dict[str, str] | None:
    """The TFJob does not say which gang scheduler its operator ran with, so only plain signs of one count."""
    is_asked = "schedulingPolicy" in holder
    policy = holder.inner("schedulingPolicy")
    queue = policy.take("queue", str)
    names = [job["template"]["spec"].get("schedulerName") for job in jobs.values()]
    gang = None
    if queue or "volcano" in names or "priorityClass" in policy:
        gang = {"scheduler": "volcano"} | ({"queue": queue} if queue else {})
    elif "scheduler-plugins-scheduler" in names or "scheduleTimeoutSeconds" in policy:
        gang = {"scheduler": "scheduler-plugins"}
    elif is_asked:
        policy.warn("", "dropped: it does not say which gang scheduler runs; name that in the Cluster's `gang`")
    if policy.count("minAvailable") not in (None, size(jobs, *jobs)):
        policy.warn("minAvailable", "dropped: a gang is all of the tasks")
    policy.drop("minResources", "a gang needs what its pods request")
    policy.drop("priorityClass", "set priorityClassName in each job's template")
    policy.drop("scheduleTimeoutSeconds", "the Cluster's `startTimeout` bounds the wait, and fails it")
    return gang
