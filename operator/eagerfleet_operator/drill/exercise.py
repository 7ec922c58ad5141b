"""Puts a running local Cluster through the faults of a drill."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Callable

from eagerfleet_operator.drill import findings as found
from eagerfleet_operator.drill.findings import DrillOverError, Fault, Findings, Status, Trial
from eagerfleet_operator.local.session import Session
from eagerfleet_operator.report.advice import own_error
from eagerfleet_operator.report.holdups import name_of
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.launch import launch_of
from eagerfleet_runtime.timing import Deadline

POLL_SECONDS = 0.1
# Before each fault, so that there is something to lose and the pace is known.
STEADY_STEPS, STEADY_SECONDS = 3, 1.5
# A resumption may take so many times as long as the first start did, and at least so long.
RESUME_FACTOR, MIN_RESUME_SECONDS = 4, 60.0


class Exercise:
    """Every wait raises DrillOverError if the script crashes, ends or takes too long."""

    def __init__(self, session: Session, findings: Findings, save_seconds: float, start_seconds: float) -> None:
        self._session = session
        self._findings = findings
        self._save_seconds = save_seconds
        self._patience = start_seconds
        # The failures that have been looked at, and the fault that is under way.
        self._known = 0
        self._trial: Trial | None = None
        self._steppers: set[str] = set()

    async def run(self) -> None:
        """Returns if the script has come through all faults."""
        findings, spec, began = self._findings, self._session.backend.spec, time.monotonic()
        await self._until("waiting for the first step", _stepping)
        grace = max(launch_of(spec, name).grace_seconds for name in spec.jobs)
        self._patience = max(RESUME_FACTOR * (time.monotonic() - began), MIN_RESUME_SECONDS) + 2 * grace
        saving = Deadline(self._save_seconds)
        self._patience += self._save_seconds
        await self._until("waiting for the first save", lambda _: findings.saved_step or saving.has_passed)
        self._patience -= self._save_seconds
        for fault, task in found.faults_for(spec):
            await self._try(fault, task)

    async def _try(self, fault: Fault, victim: str | None) -> None:
        before = await self._steady()
        began, step = time.monotonic(), _step_of(before)
        self._steppers, self._known = {name_of(each) for each in _stepping(before)}, len(before["failures"])
        self._trial = trial = Trial(fault=fault, task=victim, step_before=step)
        self._findings.trials.append(trial)
        old = {name_of(each): each for each in before["tasks"]}
        if victim:
            with contextlib.suppress(ProcessLookupError):
                os.kill(old[victim]["pid"], signal.SIGKILL if fault == "kill" else signal.SIGTERM)
        else:
            step = await self._stop_and_resume(step)

        def is_back(status: Status) -> bool:
            new = {
                name_of(each)
                for each in status["tasks"]
                if each["incarnation"] not in ("0", old[name_of(each)]["incarnation"])
            }
            is_whole = status["phase"] == "Ready" or bool(found.disagreement(status, []))
            return is_whole and (victim in new or not victim) and self._steppers <= set(map(name_of, _stepping(status)))

        back = await self._until(f"{trial.title}: waiting for the training to go on", is_back)
        self._judge(trial, old, back, step)
        after = await self._until(f"{trial.title}: waiting for a new step", lambda now: _step_of(now) > _step_of(back))
        trial = self._findings.trials[-1]
        # Where a script has no step counter, the count begins anew with each start.
        kept = _step_of(after) - trial.step_before if trial.steps_lost is not None else _step_of(after)
        lost = time.monotonic() - began - kept * (self._findings.step_seconds or 0)
        self._findings.trials[-1] = trial.model_copy(update={"seconds_lost": round(max(lost, 0.0), 1)})
        self._trial, self._known = None, len(after["failures"])

    def _judge(self, trial: Trial, old: dict[str, Status], status: Status, last_step: int) -> None:
        restarted = [each for each in _stepping(status) if each["incarnation"] != old[name_of(each)]["incarnation"]]
        failure: Status = next((each for each in status["failures"][self._known :] if "resumedFrom" in each), {})
        source, after, lost = failure.get("resumedFrom"), None, failure.get("stepsRedone", 0)
        if restarted:
            first = min(restarted, key=lambda each: each["resumedAfterStep"])
            source, after = first["resumedFrom"], first["resumedAfterStep"]
            lost = None if source == "Checkpoint" and not after else max(last_step - after, lost, 0)
        # Tasks that restart alone are not expected to agree.
        is_joint = self._session.backend.spec.restart_scope == "Cluster" and len(self._steppers) > 1
        difference = found.disagreement(status, restarted) if is_joint else ""
        update = {"resumed_from": source, "resumed_after_step": after, "steps_lost": lost}
        self._findings.trials[-1] = trial.model_copy(
            update=update | {"workers_agree": not difference if is_joint else None}
        )
        if difference:
            fix = "Have every worker restore the same checkpoint"
            raise DrillOverError("fails", f"the workers disagree after `{trial.title}`: {difference}. {fix}")
        if source == "Nothing":
            saved = self._findings.saved_step
            why = (
                f"it saved at step {saved}, but does not restore that"
                if saved
                else f"it had not saved in {self._save_seconds:g} s"
            )
            raise DrillOverError("fails", f"the script starts over after `{trial.title}`: {why}")

    async def _stop_and_resume(self, step: int) -> int:
        """Returns the last step before the stop."""
        backend = self._session.backend
        running = backend.spec
        backend.spec = running.model_copy(update={"suspend": True})
        stopped = await self._until("stopping the job", lambda status: status["phase"] == "Suspended")
        backend.spec = running
        return int(stopped.get("progress", {}).get("step", step))

    async def _steady(self) -> Status:
        def is_stocked(status: Status) -> bool:
            return status["phase"] == "Ready" and all(
                job["sparesReady"] == job["spares"] for job in status["jobs"].values()
            )

        # From one report of a step to another, so that the time between reports does not count.
        seen = await self._until("training", is_stocked)
        first = await self._until("training", lambda status: _step_of(status) != _step_of(seen))
        since = time.monotonic()
        await asyncio.sleep(STEADY_SECONDS)
        seen = await self._until("training", lambda status: _step_of(status) >= _step_of(first) + STEADY_STEPS - 1)
        last = await self._until("training", lambda status: is_stocked(status) and _step_of(status) > _step_of(seen))
        self._findings.step_seconds = round((time.monotonic() - since) / (_step_of(last) - _step_of(first)), 4)
        return last

    async def _until(self, doing: str, condition: Callable[[Status], object]) -> Status:
        self._findings.doing, deadline = doing, Deadline(self._patience)
        while True:
            status = await self._session.refresh()
            self._note(status)
            if condition(status):
                return status
            if deadline.has_passed:
                raise self._overdue(status)
            await asyncio.sleep(POLL_SECONDS)

    def _note(self, status: Status) -> None:
        findings, trial = self._findings, self._trial
        if stepping := _stepping(status):
            leader = min(stepping, key=lambda each: (each["job"] not in roles.CHIEFS, each["index"]))
            findings.step, findings.saved_step = _step_of(status), findings.saved_step or leader.get("savedStep")
        crash = found.crash_among(status["failures"][self._known :], is_after_fault=trial is not None)
        if crash or status["phase"] == "Failed":
            when = f"on resuming after `{trial.title}`" if trial else "by itself"
            raise DrillOverError("fails", f"the script crashes {when}: {crash or own_error(status)}")
        if not trial and (difference := found.disagreement(status, [])):
            raise DrillOverError("fails", f"the workers disagree: {difference}")
        if status["phase"] == "Succeeded":
            raise DrillOverError("undecided", "the script ended before the drill did. Let it train for longer")

    def _overdue(self, status: Status) -> DrillOverError:
        waited = f"{self._patience:.0f} s"
        if self._findings.step is None:
            why = status.get("memory", {}).get("message") or status["message"]
            how = "Steps are those of a TensorFlow script's traced calls, or of `eagerfleet.beat(step)`"
            return DrillOverError("undecided", f"no step was counted in {waited} ({why}). {how}")
        when = f"after `{self._trial.title}`" if self._trial else "although nothing was done to it"
        return DrillOverError("fails", f"the script makes no step for {waited} {when}: {status['message']}")


def _stepping(status: Status) -> list[Status]:
    """The tasks whose present program has made a step."""
    return [task for task in status["tasks"] if "resumedFrom" in task and task["job"] != roles.EVALUATOR]


def _step_of(status: Status) -> int:
    return max((task["step"] for task in _stepping(status)), default=0)
