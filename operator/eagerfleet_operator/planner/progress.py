"""Accounts for each first step: where the script resumed, and what the restart cost."""

from dataclasses import replace

from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.reasons import Reason
from eagerfleet_operator.state.text import recordable
from eagerfleet_operator.state.training import Goodput, LastStep, Resumption
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs.control_pb2 import Progress, Training


def follow_first_steps(draft: Draft) -> None:
    """A group's restart is accounted for once, by whichever of its tasks is heard first."""
    stepping = {member for member, report in draft.observed.reports.items() if report.HasField("training")}
    for slot in [each for each in draft.slots.values() if each.member in stepping and not each.has_stepped]:
        report = draft.observed.report(slot.member)
        if not report or not slot.incarnation or report.training.first.incarnation != slot.incarnation:
            continue
        is_joint = draft.is_in_group(slot)
        peers = [each for each in draft.slots.values() if draft.is_in_group(each)] if is_joint else [slot]
        draft.put(replace(slot, has_stepped=True))
        if not any(each.has_stepped and each.incarnation for each in peers):
            _account(draft, slot, peers, report.training.first)
        elif report.training.first.remark and report.training.first.resumed_from != "Memory":
            draft.warn(Reason.FELL_BACK, f"{slot.task}: {recordable(report.training.first.remark)}")


def remember_last_step(draft: Draft) -> None:
    """For a moment at which tasks end, and with them their reports."""
    reports = (each.report.progress for each in draft.observed.sightings.values())
    last, known = max(reports, key=lambda each: each.time, default=Progress()), draft.record.last_step
    if last.time and not (known and known.step == last.step):
        draft.record = replace(draft.record, last_step=LastStep(last.step, last.step_seconds, draft.now))


def _account(draft: Draft, slot: Slot, peers: list[Slot], first: Training.FirstStep) -> None:
    def is_concerned(task: Task) -> bool:
        return any(task == each.task for each in peers) or (
            draft.is_in_group(slot) and roles.is_needed_by_group(draft.spec, task.job)
        )

    waiting = {
        at: each
        for at, each in enumerate(draft.failures)
        if not each.resumption and is_concerned(Task.parse(each.task))
    }
    reports = [report for each in peers if (report := draft.observed.report(each.member))]
    last = max((each.training.previous for each in reports), key=lambda each: each.time, default=Progress())
    steps = [each.step for each in waiting.values() if each.step is not None] + [last.step] * bool(last.time)
    if not steps and not draft.record.goodput and draft.record.last_step:
        steps = [draft.record.last_step.step]
    redone = max(max(steps) - first.step, 0) if steps else None
    # Agents' clocks may differ from ours, so the wait cannot be shorter than what we have seen of it.
    seconds = max([first.time - last.time if last.time else 0.0, *(draft.now - each.time for each in waiting.values())])
    resumption = Resumption(first.resumed_from, redone, round(seconds, 3))
    for at, failure in waiting.items():
        draft.failures[at] = replace(failure, resumption=resumption)
    if draft.is_in_group(slot):
        _end_changes(draft, resumption)
    goodput = draft.record.goodput
    lost = (
        max(seconds + ((redone or 0) - 1) * last.step_seconds, 0.0)
        if goodput and (len(peers) > 1 or not slot.index)
        else 0.0
    )
    cause = next((each.cause for each in waiting.values()), draft.record.restart.cause)
    draft.record = replace(draft.record, goodput=goodput.less(cause.reason, lost) if goodput else Goodput(draft.now))
    _announce(draft, slot, first, redone)


def _end_changes(draft: Draft, resumption: Resumption) -> None:
    """A resize is noted in the attempt before its restart, and a roll in the new one."""
    restart = draft.record.restart
    changes = tuple(
        replace(each, resumption=resumption)
        if not each.resumption and each.attempt >= restart.attempt - 1 and each.cause.reason is restart.cause.reason
        else each
        for each in draft.record.changes
    )
    draft.record = replace(draft.record, changes=changes)


def _announce(draft: Draft, slot: Slot, first: Training.FirstStep, redone: int | None) -> None:
    if first.remark:
        reason = Reason.DATA_ORDER if first.resumed_from == "Memory" else Reason.FELL_BACK
        draft.warn(reason, f"{slot.task}: {recordable(first.remark)}")
    if first.resumed_from == "Nothing" and redone:
        draft.warn(Reason.STARTED_OVER, f"{slot.task} began again at step 0, so {redone} steps are lost")
    elif first.resumed_from != "Nothing":
        cost = "" if redone is None else f", with {redone} steps to redo"
        draft.note(Reason.RESUMED, f"training goes on after step {first.step}, from {first.resumed_from.lower()}{cost}")
