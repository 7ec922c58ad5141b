"""What a drill has found, and the verdict and the advice that follow from it. Pure."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.spec.status import Report
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.reasons import Reason

Status = dict[str, Any]
Fault = Literal["kill", "notice", "stop"]

EXIT_CODES = {"survives": 0, "fails": 1, "undecided": 2}
CRASHES = (Reason.EXITED, Reason.HUNG, Reason.OOM_KILLED, Reason.CANNOT_START)
# What a program dies of when it is its peer that was killed.
_PEER_LOST = re.compile(r"Unavailable|Aborted|Cancelled|DeadlineExceeded|Connection|MembershipChanged")
# What TensorFlow takes to import, about.
IMPORT_SECONDS = 3.0
LIBRARIES = {"tensorflow": "tensorflow", "pytorch": "torch", "jax": "jax"}


class Trial(Report):
    """One fault, and what it cost."""

    fault: Fault
    task: str | None
    # Memory, Checkpoint or Nothing. None if the training did not restart.
    resumed_from: str | None = None
    step_before: int
    resumed_after_step: int | None = None
    steps_lost: int | None = None
    seconds_lost: float | None = None
    workers_agree: bool | None = None

    @property
    def title(self) -> str:
        """The fault in words."""
        return {"kill": f"kill {self.task}", "notice": f"a notice to {self.task}", "stop": "stop the job"}[self.fault]


class Tip(Report):
    """A line for the Cluster's file."""

    yaml: str
    why: str


class Outcome(Report):
    """What `drill -o json` prints."""

    name: str
    verdict: Literal["survives", "fails", "undecided"]
    cause: str
    step_seconds: float | None
    saved_step: int | None
    faults: list[Trial]
    advice: list[Tip] = Field(description="The most helpful first.")


class DrillOverError(Exception):
    """The verdict is known before the last fault."""

    def __init__(self, verdict: Literal["fails", "undecided"], cause: str) -> None:
        super().__init__(cause)
        self.verdict = verdict


@dataclass
class Findings:
    """What is known so far."""

    doing: str = "starting"
    step: int | None = None
    step_seconds: float | None = None
    saved_step: int | None = None
    trials: list[Trial] = field(default_factory=list)


def faults_for(spec: Spec) -> list[tuple[Fault, str | None]]:
    """In order. The notice goes to the task that saves."""
    sizes = {name: job.replicas for name, job in spec.jobs.items() if job.replicas and name != roles.EVALUATOR}
    commands = [name for name in sizes if spec.jobs[name].engine == "command" and name != roles.PS]
    leading = next((name for name in (*roles.CHIEFS, roles.WORKER) if name in commands), (commands or [*sizes])[0])
    working = roles.WORKER if roles.WORKER in sizes else leading
    victims = [f"{working}/{sizes[working] - 1}", f"{leading}/0", *([f"{roles.PS}/0"] if roles.PS in sizes else [])]
    return [*(("kill", task) for task in dict.fromkeys(victims)), ("notice", f"{leading}/0"), ("stop", None)]


def crash_among(failures: list[Status], *, is_after_fault: bool) -> str:
    """The program's own failure, if there is one. After a fault, each task may die once of its peer's loss."""
    excused = set()
    for failure in (each for each in failures if each["reason"] in CRASHES):
        how = failure.get("exception") or failure["message"]
        is_plain = "exception" in failure and not _PEER_LOST.search(how)
        if is_plain or not is_after_fault or failure["task"] in excused:
            return f"{failure['task']}: {how}"
        excused.add(failure["task"])
    return ""


def disagreement(status: Status, stepping: list[Status]) -> str:
    """How the workers differ in where they resumed, if they do."""
    if status["reason"] == Reason.WORKERS_DISAGREE:
        return str(status["message"])
    fresh = [each for each in stepping if each["resumedFrom"] == "Nothing"]
    if fresh and (restored := [each for each in stepping if each["resumedFrom"] != "Nothing"]):
        first, second = (f"{each[0]['job']}/{each[0]['index']}" for each in (restored, fresh))
        return f"{first} restored its state, and {second} began at step 0"
    return ""


def tips_for(spec: Spec, findings: Findings, *, has_failed: bool) -> list[Tip]:
    """Each with the seconds that it might have saved, by which they are ordered."""
    trials, pace = findings.trials, findings.step_seconds or 0.0
    commands = {name: job for name, job in spec.jobs.items() if job.engine == "command" and job.replicas}
    is_mirrored = roles.PS not in spec.jobs and sum(job.replicas for job in commands.values()) > 1
    tips: list[tuple[float, str, str]] = []
    if has_failed and is_mirrored and spec.restart_scope == "Task" and trials and trials[-1].workers_agree is not True:
        tips.append((1e9, "restartScope: Cluster", "mirrored workers have to restart together"))
    kills, stops = ([each for each in trials if (each.fault == "stop") == is_stop] for is_stop in (False, True))
    redone = sum(each.steps_lost or 0 for each in kills if each.workers_agree is not False)
    can_hold = spec.framework == "tensorflow" and (is_mirrored or roles.PS in spec.jobs)
    if spec.recover_from != "Memory" and redone > len(kills) and can_hold:
        helps = "go on from the last step" if is_mirrored else "refill a lost `ps` in the living chief"
        tips.append((redone * pace + IMPORT_SECONDS, "recoverFrom: Memory", f"{helps}; {redone} steps were lost"))
    if spec.recover_from == "Memory" and is_mirrored and not spec.state_folder and stops and stops[0].steps_lost:
        tips.append((stops[0].steps_lost * pace, "stateFolder: /a/shared/folder", "keep the state when all tasks stop"))
    for name, job in commands.items() if not has_failed else ():
        hits = sum(each.task is not None and each.task.startswith(f"{name}/") for each in kills)
        if not job.preload and "python" in (job.command or [""])[0]:
            tips.append(
                (
                    len(trials) * IMPORT_SECONDS,
                    f"jobs.{name}.preload: [{LIBRARIES[spec.framework]}]",
                    "restart without importing",
                )
            )
        if not job.spares and hits:
            tips.append((hits * IMPORT_SECONDS, f"jobs.{name}.spares: 1", "have a warm pod ready for a lost one"))
    return [Tip(yaml=_as_yaml(line), why=why) for _, line, why in sorted(tips, reverse=True)[:4]]


def _as_yaml(line: str) -> str:
    """`a.b: c` as `a: {b: c}`."""
    path, _, value = line.partition(": ")
    first, *rest = path.split(".")
    return f"{first}: {''.join(f'{{{key}: ' for key in rest)}{value}{'}' * len(rest)}"
