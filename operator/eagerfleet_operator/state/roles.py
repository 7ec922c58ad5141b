"""What TensorFlow's job names mean to us. No other module of the planner knows these names."""

from collections.abc import Collection, Sequence

from eagerfleet_operator.spec.model import Spec, seconds
from eagerfleet_proto.control.membership import Task

CHIEFS = ("chief", "master")
PS = "ps"
WORKER = "worker"
EVALUATOR = "evaluator"
# The one task in which ParameterServerStrategy can run.
COORDINATING_TASK = Task("chief", 0)

# Under `successPolicy: Leader`, how long workers get to print their last lines after the leader.
WORKER_END_SECONDS = 10.0


def restarts_together(spec: Spec, job: str) -> bool:
    """Whether `restartScope: Cluster` covers the job."""
    return spec.restart_scope == "Cluster" and job in spec.jobs and spec.is_listed(job)


def is_in_group(spec: Spec, job: str) -> bool:
    """Whether the job's commands belong to the group: those that must start again when another task is lost."""
    return restarts_together(spec, job) or (job in CHIEFS and PS in spec.jobs)


def is_needed_by_group(spec: Spec, job: str) -> bool:
    """Whether the loss of one of the job's tasks restarts the group."""
    return restarts_together(spec, job) or job == PS


def only_serves(job: str) -> bool:
    """Whether the job's tasks depend on no others, so that their failure is never a consequence of the group's."""
    return job == PS


def stops_last(spec: Spec, job: str) -> bool:
    """Whether the group needs the job's tasks in order to save."""
    return job == PS and any(is_in_group(spec, each) for each in spec.jobs if each != PS)


def never_ends(job: str, jobs: Collection[str]) -> bool:
    """Whether the job's tasks are servers, which do the chief's work and never exit. `jobs` are those with tasks."""
    return job == PS or (job == WORKER and PS in jobs and any(each in CHIEFS for each in jobs))


def leaders(spec: Spec, commands: Sequence[Task], jobs: Collection[str]) -> list[Task]:
    """Those of these commands whose finishing is the Cluster's success. `jobs` are those with tasks."""
    chiefs = [task for task in commands if task.job in CHIEFS]
    workers = [task for task in commands if task.job == WORKER]
    if spec.success_policy == "Leader":
        named = chiefs or workers[:1]
    elif spec.framework != "tensorflow":
        named = [task for task in commands if restarts_together(spec, task.job)]
    elif chiefs and never_ends(WORKER, jobs) and spec.success_policy != "AllWorkers":
        named = chiefs
    else:
        named = chiefs + workers
    return named or [task for task in commands if task.job not in (PS, EVALUATOR)]


def seconds_to_end(spec: Spec, job: str, jobs: Collection[str]) -> float:
    """How long success waits for the job's commands after the leaders have finished. `jobs` are those with tasks."""
    if job == EVALUATOR:
        return seconds(spec.evaluator_timeout)
    # Beside a `ps` or under a chief, workers are servers that never end, unless all run in lockstep.
    has_chief = any(each in CHIEFS for each in jobs)
    do_workers_end = PS not in spec.jobs and (spec.restart_scope == "Cluster" or not has_chief)
    return WORKER_END_SECONDS if job == WORKER and do_workers_end else 0.0
