"""Rules that span fields, each written twice side by side: in CEL for the API server, and in Python."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from eagerfleet_operator.spec.model import MAX_NAME_LENGTH, MAX_TASKS, Job, Spec, seconds
from eagerfleet_proto.control.ports import MAX_STABLE_SLOTS

T = TypeVar("T")

JOB_NAME = "^[A-Za-z][A-Za-z0-9_]{0,62}$"
JOB_NAME_HINT = "a job's name is a letter and then up to 62 letters, digits or underscores"
CLUSTER_NAME = f"^[a-z]([-a-z0-9]{{0,{MAX_NAME_LENGTH - 2}}}[a-z0-9])?$"
CLUSTER_NAME_HINT = (
    f"a Cluster's name has at most {MAX_NAME_LENGTH} lower-case letters, digits or hyphens, "
    "starts with a letter and ends with a letter or digit"
)
ENV_NAME = "^[-._A-Za-z][-._A-Za-z0-9]{0,252}$"


@dataclass(frozen=True)
class Rule(Generic[T]):
    """One rule, and the message that is shown at `field` when it does not hold."""

    field: str
    message: str
    holds: Callable[[T], object]
    # None where CEL cannot see: inside a template. The operator then reports the fault in status.
    cel: str | None


def _engine_is(engine: str, job: str = "self") -> str:
    return f"(has({job}.engine) ? {job}.engine : has({job}.command) ? 'command' : 'numpy') == '{engine}'"


def _only_for(engine: str, field: str) -> Rule[Job]:
    return Rule(
        field,
        f"applies to `engine: {engine}` only",
        lambda job: job.engine == engine or field not in job.to_json(),
        f"!has(self.{field}) || {_engine_is(engine)}",
    )


def _needs_command(field: str, is_set: str) -> Rule[Job]:
    return Rule(
        field,
        "needs a `command`: the agent cannot start, watch or hold back an image's entrypoint",
        lambda job: not (job.runs_entrypoint and job.to_json().get(field)),
        f"!({is_set} && {_engine_is('command')}) || has(self.command) || has(self.template)",
    )


def _is_ours(variable: str) -> bool:
    return variable == "TF_CONFIG" or variable.startswith("EAGERFLEET_")


def _is_python(job: Job) -> bool:
    return bool(re.search("(^|/)python[0-9.]*$", (job.command or job.container.get("command") or ["python"])[0]))


def _can_load_hooks(spec: Spec) -> bool:
    commands = [job for job in spec.jobs.values() if job.engine == "command"]
    return bool(commands) and not any(job.runs_entrypoint for job in commands)


_TASKS = "self.jobs.map(name, self.jobs[name].replicas).sum()"
_IS_TENSORFLOW = "self.framework == 'tensorflow'"
_RESTARTS_ALONE = f"(has(self.restartScope) ? self.restartScope == 'Task' : {_IS_TENSORFLOW})"
_HAS_COMMAND = f"self.jobs.exists(name, {_engine_is('command', 'self.jobs[name]')})"
_CAN_LOAD_HOOKS = (
    f"{_HAS_COMMAND} && self.jobs.all(name, "
    f"!({_engine_is('command', 'self.jobs[name]')}) || has(self.jobs[name].command) || has(self.jobs[name].template))"
)

JOB_RULES: list[Rule[Job]] = [
    *(
        _only_for("command", field)
        for field in ("command", "preload", "progressTimeout", "finalExitCodes", "processesPerTask")
    ),
    *(_only_for("numpy", field) for field in ("fileRoots", "kernels")),
    _needs_command("spares", "self.spares > 0"),
    _needs_command("preload", "has(self.preload) && size(self.preload) > 0"),
    *(_needs_command(field, f"has(self.{field})") for field in ("progressTimeout", "minReplicas", "processesPerTask")),
    Rule(
        "minReplicas",
        "cannot be more than `replicas`",
        lambda job: (job.min_replicas or 0) <= job.replicas,
        "!has(self.minReplicas) || self.minReplicas <= self.replicas",
    ),
    Rule(
        "command",
        "the program's name is empty",
        lambda job: not job.command or job.command[0],
        "!has(self.command) || size(self.command) == 0 || self.command[0] != ''",
    ),
    Rule(
        "progressTimeout",
        "must be at least 1s",
        lambda job: job.progress_timeout is None or seconds(job.progress_timeout) >= 1,
        "!has(self.progressTimeout) || duration(self.progressTimeout) >= duration('1s')",
    ),
    Rule(
        "env",
        "a variable's name is letters, digits, `_`, `-` and `.`, and starts with no digit",
        lambda job: all(re.fullmatch(ENV_NAME, name) for name in job.env or ()),
        None,
    ),
    Rule(
        "env",
        "TF_CONFIG and the EAGERFLEET_ variables are set for you",
        lambda job: not any(map(_is_ours, job.env or ())),
        "!has(self.env) || self.env.all(name, name != 'TF_CONFIG' && !name.startsWith('EAGERFLEET_'))",
    ),
    Rule(
        "preload",
        "needs a command that starts with a Python interpreter, such as [python, train.py]",
        lambda job: not job.preload or _is_python(job),
        None,
    ),
    Rule(
        "template",
        "its container has a command or args, which need `engine: command`",
        lambda job: job.engine == "command" or not (job.container.get("command") or job.container.get("args")),
        None,
    ),
]

SPEC_RULES: list[Rule[Spec]] = [
    Rule(
        "jobs",
        f"a Cluster has at most {MAX_TASKS} tasks",
        lambda spec: spec.task_count <= MAX_TASKS,
        f"{_TASKS} <= {MAX_TASKS}",
    ),
    Rule(
        "jobs",
        f"stable addressing allows at most {MAX_STABLE_SLOTS} tasks; set `addressing: Direct`",
        lambda spec: not spec.is_stable or spec.task_count <= MAX_STABLE_SLOTS,
        f"{_TASKS} <= {MAX_STABLE_SLOTS} || "
        f"!(has(self.addressing) ? self.addressing == 'Stable' : {_RESTARTS_ALONE} && {_HAS_COMMAND})",
    ),
    Rule(
        "addressing",
        "a job that runs its image's entrypoint needs `Stable`: its TF_CONFIG is fixed before any pod has an address",
        lambda spec: spec.is_stable or not any(job.runs_entrypoint for job in spec.jobs.values()),
        None,
    ),
    Rule(
        "framework",
        "`pytorch` and `jax` need a job with a `command`",
        lambda spec: spec.framework == "tensorflow" or any(job.engine == "command" for job in spec.jobs.values()),
        f"{_IS_TENSORFLOW} || {_HAS_COMMAND}",
    ),
    Rule(
        "restartScope",
        "`pytorch` and `jax` cannot take a single task back, so it must be `Cluster`, or left out",
        lambda spec: spec.framework == "tensorflow" or spec.restart_scope == "Cluster",
        f"{_IS_TENSORFLOW} || !{_RESTARTS_ALONE}",
    ),
    Rule(
        "framework",
        "`recoverFrom: Memory` and `trackSteps` are for `tensorflow` only; others can call `eagerfleet.beat(step)`",
        lambda spec: spec.framework == "tensorflow" or not (spec.track_steps or spec.recover_from == "Memory"),
        f"{_IS_TENSORFLOW} || !(self.trackSteps || self.recoverFrom == 'Memory')",
    ),
    Rule(
        "jobs",
        "`processesPerTask` applies to `framework: pytorch` and `jax` only",
        lambda spec: (
            spec.framework != "tensorflow" or all((job.processes_per_task or 1) == 1 for job in spec.jobs.values())
        ),
        f"!({_IS_TENSORFLOW}) || self.jobs.all(name, "
        "!has(self.jobs[name].processesPerTask) || self.jobs[name].processesPerTask == 1)",
    ),
    Rule(
        "failureTimeout",
        "must be between 500ms and 1h",
        lambda spec: 0.5 <= seconds(spec.failure_timeout) <= 3600,
        "duration(self.failureTimeout) >= duration('500ms') && duration(self.failureTimeout) <= duration('1h')",
    ),
    Rule(
        "nodeTimeout",
        "must be between 500ms and `failureTimeout`",
        lambda spec: not spec.node_timeout or 0.5 <= seconds(spec.node_timeout) <= seconds(spec.failure_timeout),
        "!has(self.nodeTimeout) || "
        "duration(self.nodeTimeout) >= duration('500ms') && "
        "duration(self.nodeTimeout) <= duration(self.failureTimeout)",
    ),
    Rule(
        "recoverFrom",
        "`Memory` needs a job with a `command`, and none that runs its image's entrypoint: the agent loads the hooks",
        lambda spec: spec.recover_from != "Memory" or _can_load_hooks(spec),
        f"self.recoverFrom != 'Memory' || {_CAN_LOAD_HOOKS}",
    ),
    Rule(
        "trackSteps",
        "needs a job with a `command`, and none that runs its image's entrypoint: the agent loads the hooks",
        lambda spec: not spec.track_steps or _can_load_hooks(spec),
        f"!self.trackSteps || {_CAN_LOAD_HOOKS}",
    ),
    Rule(
        "stateFolder",
        "applies to `recoverFrom: Memory` only",
        lambda spec: spec.state_folder is None or spec.recover_from == "Memory",
        "!has(self.stateFolder) || self.recoverFrom == 'Memory'",
    ),
    Rule(
        "maxRollback",
        "applies to `recoverFrom: Memory` only, and must be at least 100ms",
        lambda spec: not spec.max_rollback or (spec.recover_from == "Memory" and spec.max_rollback_seconds >= 0.1),
        "!has(self.maxRollback) || self.recoverFrom == 'Memory' && duration(self.maxRollback) >= duration('100ms')",
    ),
    Rule(
        "gang",
        "only Volcano has queues",
        lambda spec: not spec.gang or spec.gang.queue is None or spec.gang.scheduler == "volcano",
        "!has(self.gang) || !has(self.gang.queue) || self.gang.scheduler == 'volcano'",
    ),
]
