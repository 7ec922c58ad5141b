"""The one description of a Cluster. The CRD, offline validation and the reference page all come from it."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator
from pydantic.alias_generators import to_camel

GROUP = "eagerfleet.dev"
VERSION = "v1"
API_VERSION = f"{GROUP}/{VERSION}"
PLURAL = "clusters"

MAX_TASKS = 4096
MAX_SPARES = 256
MAX_JOBS = 32
MAX_PROCESSES = 64
SOURCE_KEY = "source.tar.gz"
# NAME-coordinator has to be a Service's name.
MAX_NAME_LENGTH = 51

DURATION = r"^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$"
MODULE = r"^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$"
ABSOLUTE = r"^(/|[a-z][a-z0-9+]*://)"
# What a user is told when a value does not match.
PATTERN_HINTS = {
    DURATION: "a duration such as 500ms, 10s or 1h30m",
    MODULE: "the name of a Python module",
    ABSOLUTE: "an absolute path or a URL",
}

Duration = Annotated[str, StringConstraints(pattern=DURATION, max_length=48)]
Module = Annotated[str, StringConstraints(pattern=MODULE, max_length=256)]
Root = Annotated[str, StringConstraints(pattern=ABSOLUTE, max_length=1024)]
Engine = Literal["numpy", "tensorflow", "command"]
Framework = Literal["tensorflow", "pytorch", "jax"]
# Kubernetes' own types, which the API server checks when the operator tries a pod.
Foreign = dict[str, Any]

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def seconds(duration: str) -> float:
    """A duration such as `1m30s`, as a number."""
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([0-9.]+)(ms|s|m|h)", duration))


def task_container(template: Foreign | None) -> Foreign:
    """The container of a pod template in which the task runs."""
    containers: list[Foreign] = ((template or {}).get("spec") or {}).get("containers") or [{}]
    return next((each for each in containers if each.get("name") == "tensorflow"), containers[0])


def _numpy() -> Engine:
    # A factory keeps the default out of the CRD, where it would be applied beside a command too.
    return "numpy"


def _each_task() -> Literal["Task"]:
    # Likewise, beside a framework whose tasks restart together.
    return "Task"


class Model(BaseModel):
    """A part of the spec. Like the API server, it refuses unknown fields and converts no types."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        # As it does to the API server. A misspelt field stays, to be refused.
        if not isinstance(data, dict):
            return data
        known = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in data.items() if value is not None or key not in known}

    def to_json(self) -> dict[str, Any]:
        """As it is written in a manifest."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Resources(Model):
    """A container's requests and limits."""

    requests: Foreign | None = Field(default=None, description="What the scheduler sets aside.")
    limits: Foreign | None = Field(default=None, description="What the task may use at most.")


class Job(Model):
    """Tasks that all run the same thing."""

    replicas: int = Field(default=1, ge=0, le=MAX_TASKS, description="The number of tasks.")
    min_replicas: int | None = Field(
        default=None,
        ge=1,
        le=MAX_TASKS,
        description="With no room for more, the job runs with as few tasks as this. By default `replicas`.",
    )
    spares: int = Field(default=0, ge=0, le=MAX_SPARES, description="Warm pods that wait to take a lost task's slot.")
    engine: Engine = Field(
        default_factory=_numpy, description="What a task runs: `numpy`, or `command` if there is a command."
    )
    command: list[str] | None = Field(
        default=None,
        min_length=1,
        max_length=1024,
        description="The program and its arguments; no shell reads them. Without one, `engine: command` runs the "
        "command of the template's container, or else the image's entrypoint.",
    )
    processes_per_task: int | None = Field(
        default=None,
        ge=1,
        le=MAX_PROCESSES,
        description="For `pytorch` and `jax`: how many times each task runs the command at once. By default 1.",
    )
    env: dict[str, str] | None = Field(default=None, max_length=256, description="Environment variables of the engine.")
    preload: list[Module] | None = Field(
        default=None,
        max_length=64,
        description="Modules that a Python command imports once. Every start is then a fork.",
    )
    progress_timeout: Duration | None = Field(
        default=None, description="Restarts a command that neither prints nor calls `ef.beat()` for this long."
    )
    final_exit_codes: list[Annotated[int, Field(ge=1, le=255)]] | None = Field(
        default=None, max_length=255, description="Exit codes of a command that fail the Cluster without a retry."
    )
    restart_policy: Literal["OnFailure", "Never"] = Field(
        default="OnFailure",
        description="With `Never`, a task's own failure fails the Cluster. A lost pod is still replaced.",
    )
    grace_period: Duration | None = Field(
        default=None,
        description="How long a task has to exit after SIGTERM, in every planned stop. By default the template's "
        "`terminationGracePeriodSeconds`, or else `30s`.",
    )
    in_tf_config: bool | None = Field(
        default=None, description="Whether other jobs' TF_CONFIG lists this one. By default all do but `evaluator`."
    )
    file_roots: list[Root] | None = Field(
        default=None, max_length=64, description="Where a `numpy` task may read and write files. By default nowhere."
    )
    kernels: list[Module] | None = Field(
        default=None, max_length=64, description="Modules that a `numpy` task imports, to register more kernels."
    )
    image: str | None = Field(
        default=None,
        min_length=1,
        max_length=512,
        description="Kubernetes only. By default the template's, or else the operator's own when the Cluster started.",
    )
    resources: Resources | None = Field(default=None, description="Kubernetes only. Those of the task's container.")
    template: Foreign | None = Field(
        default=None,
        description="Kubernetes only. A full pod template. The task runs in the container named `tensorflow`, "
        "or else in the first.",
    )

    @model_validator(mode="before")
    @classmethod
    def _command_implies_engine(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("command") is not None and data.get("engine") is None:
            return data | {"engine": "command"}
        return data

    @property
    def container(self) -> Foreign:
        """The template's container in which the task runs."""
        return task_container(self.template)

    @property
    def runs_entrypoint(self) -> bool:
        """Whether the program is the image's entrypoint. The kubelet starts that, and the agent is a sidecar."""
        return self.engine == "command" and not self.command and not self.container.get("command")


class NetworkPolicy(Model):
    """Who may reach a Cluster's pods."""

    enabled: bool = Field(default=True, description="Whether the Cluster gets a NetworkPolicy.")
    clients: list[Foreign] | None = Field(
        default=None,
        max_length=64,
        description="NetworkPolicy peers that may reach the tasks, besides the pods in this namespace that are "
        "labelled `eagerfleet.dev/client: NAME`.",
    )


class Coordinator(Model):
    """The coordinator's pod."""

    template: Foreign | None = Field(
        default=None, description="A pod template, for its placement, pull secrets or the first container's resources."
    )


class Gang(Model):
    """Settings for a gang scheduler."""

    scheduler: Literal["volcano", "scheduler-plugins"] = Field(description="Whose PodGroup to create.")
    scheduler_name: str | None = Field(
        default=None, max_length=253, description="By default `volcano`, or `scheduler-plugins-scheduler`."
    )
    queue: str | None = Field(default=None, max_length=253, description="The Volcano queue.")


class Spec(Model):
    """What a user asks for."""

    jobs: dict[str, Job] = Field(
        min_length=1, max_length=MAX_JOBS, description="By TensorFlow job name. `kubectl scale` acts on `worker`."
    )
    framework: Framework = Field(
        default="tensorflow",
        description="Whose variables commands get. `pytorch` and `jax` imply `restartScope: Cluster`.",
    )
    failure_timeout: Duration = Field(
        default="10s", description="How long a task may be silent before it counts as lost."
    )
    node_timeout: Duration | None = Field(
        default=None,
        description="Kubernetes only. How long a node's kernel may give no answer before its tasks count as lost. "
        "By default, and at most, `failureTimeout`.",
    )
    backoff_limit: int = Field(
        default=10,
        ge=0,
        le=1000,
        description="Restarts that one slot gets for its own failures within ten minutes. "
        "Commands that restart together share them.",
    )
    restart_scope: Literal["Task", "Cluster"] = Field(
        default_factory=_each_task,
        description="With `Cluster`, all commands restart together whenever membership changes. By default `Task`.",
    )
    resize_delay: Duration | None = Field(
        default=None,
        description="For jobs with `minReplicas`: how long a slot stays empty before the job shrinks, and the least "
        "time from a resize to the next growth. By default `30s`.",
    )
    recover_from: Literal["Checkpoint", "Memory"] = Field(
        default="Checkpoint",
        description="With `Memory`, a mirrored script that restarts catches up to the last step that its workers held, "
        "and a parameter-server job is repaired and resized while its chief runs.",
    )
    max_rollback: Duration | None = Field(
        default=None,
        description="Under `Memory`, how much training a lost `ps` may take with it. Steps wait for a copy that is "
        "older. By default `1m`.",
    )
    state_folder: Root | None = Field(
        default=None,
        description="Under `Memory`, a folder or URL that all workers share. The state goes there when all pods go.",
    )
    track_steps: bool = Field(default=False, description="Counts a TensorFlow script's steps. `Memory` implies it.")
    source: str | None = Field(
        default=None,
        min_length=1,
        max_length=253,
        description="Kubernetes only. A Secret whose `source.tar.gz` is unpacked into `/workspace`, where commands "
        "start. `eagerfleet submit` sets it.",
    )
    suspend: bool = Field(default=False, description="Frees all pods until it is false again.")
    addressing: Literal["Direct", "Stable"] | None = Field(
        default=None,
        description="What TF_CONFIG names. By default `Stable` where there is a command and `restartScope` is `Task`, "
        "or where a job runs its image's entrypoint.",
    )
    success_policy: Literal["Leader", "AllWorkers"] | None = Field(
        default=None,
        description="Who has to exit 0. By default the chief and all workers, but for workers beside both a chief and "
        "a `ps`, which only serve. `AllWorkers` waits for those too. `Leader` waits for the chief alone, or else for "
        "worker 0, and stops the rest.",
    )
    evaluator_timeout: Duration = Field(
        default="1m", description="How long success waits for the `evaluator` job to end."
    )
    start_timeout: Duration | None = Field(
        default=None, description="Fails the Cluster if a slot is vacant for this long."
    )
    active_deadline: Duration | None = Field(
        default=None, description="Fails the Cluster this long after it was created or resumed."
    )
    ttl_after_finished: Duration | None = Field(
        default=None, description="Kubernetes only. Deletes the Cluster this long after it has succeeded or failed."
    )
    clean_pod_policy: Literal["None", "Running", "All"] = Field(
        default="Running",
        description="Kubernetes only. All tasks are stopped at the end; this says whose pods, and logs, are deleted.",
    )
    coordinator: Coordinator | None = Field(default=None, description="Kubernetes only. The coordinator's pod.")
    network_policy: NetworkPolicy | None = Field(default=None, description="Kubernetes only. Who may reach the tasks.")
    gang: Gang | None = Field(default=None, description="Kubernetes only. Schedules all tasks together or not at all.")

    @model_validator(mode="before")
    @classmethod
    def _framework_implies_scope(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("framework") in ("pytorch", "jax") and data.get("restartScope") is None:
            return data | {"restartScope": "Cluster"}
        return data

    @property
    def resize_seconds(self) -> float:
        """`resizeDelay`, or its default."""
        return seconds(self.resize_delay or "30s")

    @property
    def task_count(self) -> int:
        """The tasks of all jobs, without spares."""
        return sum(job.replicas for job in self.jobs.values())

    @property
    def max_rollback_seconds(self) -> float:
        """`maxRollback`, or its default."""
        return seconds(self.max_rollback or "1m")

    @property
    def is_stable(self) -> bool:
        """Whether TF_CONFIG names loopback ports that follow each slot, and not the holders' own addresses."""
        if self.addressing:
            return self.addressing == "Stable"
        commands = [job for job in self.jobs.values() if job.engine == "command"]
        return any(self.restart_scope == "Task" or job.runs_entrypoint for job in commands)

    def is_listed(self, job: str) -> bool:
        """Whether other jobs' TF_CONFIG lists this one."""
        wish = self.jobs[job].in_tf_config
        return job != "evaluator" if wish is None else wish


class Cluster(Model):
    """A TensorFlow-style cluster of tasks that repairs and resizes itself."""

    api_version: Literal["eagerfleet.dev/v1"]
    kind: Literal["Cluster"]
    metadata: Foreign
    spec: Spec = Field(description="The jobs, and how they are kept running.")

    @property
    def name(self) -> str:
        """Its name, or what its generated name starts with."""
        return str(self.metadata.get("name") or self.metadata["generateName"].rstrip("-"))
