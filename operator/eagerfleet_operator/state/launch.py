"""What a member is started with. The record keeps it, so that an edit of the spec cannot change what already runs."""

import hashlib
import json
import weakref
from dataclasses import dataclass, fields
from functools import cached_property

from eagerfleet_operator.spec.model import Engine, Foreign, Framework, Spec, seconds, task_container

# The job of the coordinator's member. No job of a user's can have this name.
COORDINATOR = "-"
DEFAULT_GRACE_SECONDS = 30.0


@dataclass(frozen=True)
class Launch:
    """The part of a job that its pods are built from. A job rolls when this changes, and at no other edit."""

    engine: Engine = "numpy"
    command: list[str] | None = None
    env: dict[str, str] | None = None
    preload: list[str] | None = None
    progress_timeout: str | None = None
    final_exit_codes: list[int] | None = None
    grace_period: str | None = None
    file_roots: list[str] | None = None
    kernels: list[str] | None = None
    image: str | None = None
    resources: Foreign | None = None
    template: Foreign | None = None
    # Whether TF_CONFIG names stable addresses. None for servers, which have no TF_CONFIG.
    is_stable: bool | None = None
    tracks_steps: bool = False
    holds_state: bool = False
    source: str | None = None
    framework: Framework = "tensorflow"
    processes_per_task: int = 1

    @cached_property
    def digest(self) -> str:
        """Its key in the record. Defaults are left out, so that a release which adds a field rolls nothing."""
        given = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}
        return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:10]

    @property
    def is_command(self) -> bool:
        """Whether it runs the user's program, and not one of the two servers."""
        return self.engine == "command"

    @property
    def container(self) -> Foreign:
        """The template's container in which the task runs."""
        return task_container(self.template)

    @property
    def grace_seconds(self) -> float:
        """How long its program has between SIGTERM and SIGKILL."""
        if self.grace_period:
            return seconds(self.grace_period)
        given = ((self.template or {}).get("spec") or {}).get("terminationGracePeriodSeconds")
        return given if isinstance(given, int) else DEFAULT_GRACE_SECONDS

    @cached_property
    def runs_entrypoint(self) -> bool:
        """Whether the kubelet starts the program. Such a pod serves one slot and one attempt, and cannot be a spare."""
        return self.is_command and not self.command and not self.container.get("command")


_LAUNCHES: dict[int, dict[str, Launch]] = {}


def launch_of(spec: Spec, name: str) -> Launch:
    """What a new member of that job, or a new coordinator, is started with."""
    # Every pass asks, and a digest is slow to work out. A spec never changes, but cannot be hashed.
    if id(spec) not in _LAUNCHES:
        _LAUNCHES[id(spec)] = {job: _launch_of(spec, job) for job in (*spec.jobs, COORDINATOR)}
        weakref.finalize(spec, _LAUNCHES.pop, id(spec))
    return _LAUNCHES[id(spec)][name]


def _launch_of(spec: Spec, name: str) -> Launch:
    if name == COORDINATOR:
        return Launch(template=spec.coordinator.template if spec.coordinator else None)
    job = spec.jobs[name]
    holds_state = job.engine == "command" and spec.recover_from == "Memory"
    return Launch(
        engine=job.engine,
        command=job.command,
        env=job.env,
        preload=job.preload,
        progress_timeout=job.progress_timeout,
        final_exit_codes=job.final_exit_codes,
        grace_period=job.grace_period,
        file_roots=job.file_roots,
        kernels=job.kernels,
        image=job.image,
        resources=job.resources.to_json() if job.resources else None,
        template=job.template,
        is_stable=spec.is_stable if job.engine == "command" else None,
        tracks_steps=holds_state or (job.engine == "command" and spec.track_steps),
        holds_state=holds_state,
        source=spec.source if job.engine == "command" or job.kernels else None,
        framework=spec.framework if job.engine == "command" else "tensorflow",
        processes_per_task=job.processes_per_task or 1,
    )
