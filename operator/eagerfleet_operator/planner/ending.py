"""Success, failure and suspension."""

from typing import Literal

from eagerfleet_operator.planner import losses, restarts, standbys
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.spec.model import seconds
from eagerfleet_operator.state.record import COORDINATOR, Cause, Outcome, Slot

# How long a verdict waits for news that the failure was another task's doing.
APPEAL_SECONDS = 2.0
# How long the leader's peers get to print their last line.
PEER_SECONDS = 10.0
# How long agents get to exit by themselves, before their pods are stopped.
WIND_DOWN_SECONDS = 5.0


def decide_outcome(draft: Draft) -> None:
    if not draft.record.has_been_whole and _is_whole(draft):
        draft.amend(has_been_whole=True)
    leaders = _leaders(draft)
    if draft.record.led_at is None and leaders and all(slot.is_finished for slot in leaders):
        draft.amend(led_at=draft.now)
    if draft.record.led_at is not None:
        if _are_others_done(draft, draft.record.led_at):
            who = leaders[0].task if len(leaders) == 1 else "all tasks that count"
            _conclude(draft, "Succeeded", Cause("Succeeded", f"{who} finished"))
    elif cause := _reason_to_fail(draft):
        _conclude(draft, "Failed", cause)


def _is_whole(draft: Draft) -> bool:
    reports = [draft.observed.report(slot.member) for slot in draft.active_slots()]
    is_settled = all(report and report.settled_epoch >= draft.record.epoch for report in reports)
    return bool(draft.slots) and is_settled and not draft.has_changed_membership()


def _leaders(draft: Draft) -> list[Slot]:
    """The tasks whose finishing is success."""
    commands = [slot for slot in draft.slots.values() if draft.engine(slot.job) == "command" and not slot.is_leaving]
    chiefs = [slot for slot in commands if slot.job in restarts.CHIEFS]
    workers = [slot for slot in commands if slot.job == "worker"]
    named = chiefs + workers if draft.spec.success_policy == "AllWorkers" else chiefs or workers[:1]
    return named or [slot for slot in commands if slot.job not in ("ps", "evaluator")]


def _are_others_done(draft: Draft, led_at: float) -> bool:
    has_chief = any(slot.job in restarts.CHIEFS for slot in draft.slots.values())
    # Under a chief, workers are servers that never end, unless all run in lockstep.
    do_workers_end = "ps" not in draft.spec.jobs and (draft.spec.restart_scope == "Cluster" or not has_chief)
    patience = {"evaluator": seconds(draft.spec.evaluator_timeout), "worker": PEER_SECONDS * do_workers_end}
    waits = [
        patience.get(slot.job, 0)
        for slot in draft.active_slots()
        if draft.engine(slot.job) == "command" and not slot.verdict
    ]
    return draft.has_come(led_at + max(waits, default=0))


def _reason_to_fail(draft: Draft) -> Cause | None:
    spec, started_at = draft.spec, draft.record.started_at
    for slot in draft.active_slots():
        appeal = APPEAL_SECONDS * restarts.depends_on_others(draft, slot.job)
        if slot.verdict and draft.has_come(slot.failed_at[-1] + appeal):
            return slot.verdict
        since = slot.vacant_since
        if spec.start_timeout and since is not None and draft.has_come(since + seconds(spec.start_timeout)):
            obstacle = draft.observed.obstacle(slot.job)
            why = f": {obstacle.message}" if obstacle else ""
            return Cause("StartTimeout", f"{slot.task} did not start within {spec.start_timeout}{why}")
    if spec.active_deadline and started_at is not None and draft.has_come(started_at + seconds(spec.active_deadline)):
        return Cause("DeadlineExceeded", f"the Cluster ran for its deadline of {spec.active_deadline}")
    return None


def _conclude(draft: Draft, phase: Literal["Succeeded", "Failed"], cause: Cause) -> None:
    draft.amend(outcome=Outcome(phase, cause, draft.now))
    (draft.note if phase == "Succeeded" else draft.warn)(cause.reason, cause.message)


def wind_down(draft: Draft, outcome: Outcome) -> None:
    """The members that stay in the record are those whose logs are kept."""
    if not draft.has_come(outcome.time + WIND_DOWN_SECONDS):
        return
    policy = draft.spec.clean_pod_policy
    kept = {
        slot.member
        for slot in draft.slots.values()
        if policy == "None" or (policy == "Running" and (slot.is_finished or slot.verdict))
    }
    _keep_only(draft, kept)


def suspend(draft: Draft) -> None:
    if draft.record.started_at is not None:
        draft.note("Suspended", "all tasks are stopped until `suspend` is false")
    for slot in list(draft.slots.values()):
        if slot.is_finished:
            draft.change(slot.task, member="")
        elif slot.member:
            restarts.unseat(draft, slot, "the Cluster was suspended")
            draft.change(slot.task, is_held=restarts.starts_held(draft, slot.job))
        draft.change(slot.task, vacant_since=None)
    draft.amend(started_at=None, has_been_whole=False, brake_until=None)
    _keep_only(draft, set())


def _keep_only(draft: Draft, kept: set[str]) -> None:
    # Locally, the coordinator is the only way to ask for status.
    job = COORDINATOR if draft.observed.is_local else None
    draft.members = {name: member for name, member in draft.members.items() if name in kept or member.job == job}
    if job:
        losses.judge_coordinator(draft)
        standbys.keep_coordinator(draft)
