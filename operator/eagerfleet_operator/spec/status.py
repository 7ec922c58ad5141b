"""What a Cluster's `status` holds."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

Phase = Literal["Pending", "Ready", "Degraded", "Suspended", "Succeeded", "Failed", "Unknown"]


def timestamp(time: float) -> str:
    """Unix seconds, as Kubernetes writes a time."""
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Report(BaseModel):
    """A part of the status."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)

    def to_json(self) -> dict[str, Any]:
        """As it is stored in the resource."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class JobStatus(Report):
    """How one job is doing."""

    replicas: int = Field(description="The number of tasks that is wanted.")
    size: int | None = Field(default=None, description="With `minReplicas`: the number that the job runs with.")
    ready: int = Field(description="Tasks that are known to serve, or to run their command.")
    succeeded: int = Field(description="Tasks whose command has exited 0.")
    updated: int = Field(description="Tasks that run the job's present template.")
    spares: int = Field(description="Spares asked for.")
    spares_ready: int = Field(description="Spares that could take a slot now.")
    note: str | None = Field(default=None, description="What sets this job apart, or holds it up.")
    roll_stuck: str | None = Field(default=None, description="Why its new template does not start, as one word.")


class FailureStatus(Report):
    """One loss of a task, and its repair."""

    time: str = Field(description="When the loss was known.")
    task: str = Field(description="As JOB/INDEX.")
    node: str | None = Field(default=None, description="Where it ran.")
    reason: str = Field(description="The cause, as one word.")
    message: str = Field(description="The cause, as a sentence.")
    last_lines: str | None = Field(default=None, description="The end of the task's output.")
    exception: str | None = Field(default=None, description="The Python exception in that, and where it was raised.")
    stacks: str | None = Field(default=None, description="Where the task and its peers were, if it hung.")
    recovery_seconds: float | None = Field(default=None, description="From then until the slot ran again.")
    resumed_from: str | None = Field(default=None, description="Memory, Checkpoint or Nothing.")
    steps_redone: int | None = Field(default=None, description="Steps that had been made, and whose work was lost.")
    seconds_rolled_back: float | None = Field(default=None, description="How far a refilled `ps` went back, at most.")
    first_step_seconds: float | None = Field(default=None, description="From the last step before to the first after.")


class ChangeStatus(Report):
    """One resize or roll."""

    time: str = Field(description="When it began.")
    reason: str = Field(description="Scaled or Rolled.")
    message: str = Field(description="What changed, as a sentence.")
    resumed_from: str | None = Field(default=None, description="As for a failure, if it restarted the training.")
    steps_redone: int | None = Field(default=None, description="As for a failure.")
    first_step_seconds: float | None = Field(default=None, description="As for a failure.")


class ProgressStatus(Report):
    """How far training has come, where steps are tracked."""

    step: int = Field(description="The latest.")
    step_seconds: float | None = Field(default=None, description="What a step has lately taken.")
    goodput: float = Field(description="The time spent on steps that were kept, over the time since the first.")
    seconds_lost: float = Field(description="To restarts, and to steps that were made again.")
    seconds_lost_by_cause: dict[str, float] | None = Field(default=None, description="The same, by reason.")


class MemoryStatus(Report):
    """Whether `recoverFrom: Memory` is at work."""

    reason: str = Field(description="Holding, Starting or Unable.")
    message: str = Field(description="Why not, as a sentence.")


class Condition(Report):
    """A condition, as all Kubernetes resources have them."""

    type: str = Field(
        description="Ready, Succeeded, Failed, SpecAccepted, RollStuck, NoticesWatched, MemoryRecovery "
        "or UpgradeNeeded."
    )
    status: Literal["True", "False", "Unknown"] = Field(description="Whether it holds.")
    reason: str = Field(description="Why, as one word.")
    message: str = Field(description="Why, as a sentence.")
    last_transition_time: str = Field(description="When `status` last changed.")
    observed_generation: int = Field(description="The generation that it describes.")


class Status(Report):
    """What the operator last saw."""

    name: str = Field(description="The Cluster's name.")
    phase: Phase = Field(description="The state in one word.")
    reason: str = Field(description="Why, as one word.")
    message: str = Field(description="Why, as a sentence.")
    epoch: int = Field(description="Rises with every change of membership.")
    ready: str = Field(description="Ready tasks out of all.")
    jobs: dict[str, JobStatus] = Field(description="By job name.")
    failures: list[FailureStatus] = Field(description="The latest, oldest first.")
    changes: list[ChangeStatus] | None = Field(default=None, description="The latest resizes and rolls, oldest first.")
    progress: ProgressStatus | None = Field(default=None, description="Where steps are tracked.")
    memory: MemoryStatus | None = Field(default=None, description="Under `recoverFrom: Memory`.")
    selector: str | None = Field(default=None, description="Selects the `worker` tasks' pods, for autoscalers.")
    observed_generation: int | None = Field(default=None, description="The generation that this status describes.")
    conditions: list[Condition] | None = Field(default=None, description="Standard conditions.")
