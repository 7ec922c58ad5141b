"""Restarts the group: the commands that must start again when another task is lost, added or removed.

A restart goes through the phases of `RestartPhase`. Agents see only its attempt, and whether their command is held.
"""

from dataclasses import replace

from eagerfleet_operator.planner import budgets
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.lifecycle import Finishing
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import Restart, RestartPhase
from eagerfleet_proto.control import restart_budget

# How long the old attempt may run on after a resize, while variables are handed over.
SAVING_SECONDS = 30.0


def begin_first_attempt(draft: Draft) -> None:
    """For a Cluster that starts or resumes. Only commands that run in lockstep wait for each other then."""
    phase = RestartPhase.WAITING if draft.spec.restart_scope == "Cluster" else RestartPhase.RUNNING
    draft.record = replace(draft.record, restart=Restart(draft.record.restart.attempt, phase=phase))
    if _can_restart(draft):
        _reopen_finished(draft)


def after_loss(draft: Draft, lost: Slot, cause: Cause) -> None:
    """Restarts the group at once, if it needs the task that was lost."""
    if lost.is_leaving or not roles.is_needed_by_group(draft.spec, lost.job):
        return
    restart = draft.record.restart
    was_running = restart.phase is not RestartPhase.WAITING or not draft.is_in_group(lost)
    # Those that failed just before probably failed of this loss.
    if was_running and (not cause.is_own or roles.only_serves(lost.job)):
        for slot in _group(draft):
            if slot.task != lost.task:
                budgets.refund(draft, slot.task, since=draft.now - draft.timeout)
    if not restart.is_between_attempts:
        _stop_attempt(draft, Cause(cause.reason, f"{lost.task} was lost"))


def after_resize(draft: Draft, job: str) -> None:
    """Restarts the group, whose TF_CONFIG lists that job. It first runs on while variables are handed over."""
    restart, cause = draft.record.restart, Cause(Reason.SCALED, f"{job} was resized")
    if restart.is_between_attempts:
        # A new number all the same: a pod that runs an entrypoint has the old TF_CONFIG built in.
        _stop_attempt(draft, cause)
    elif restart.phase is RestartPhase.RUNNING and _can_restart(draft):
        saving = Restart(restart.attempt, cause, RestartPhase.SAVING, draft.now + SAVING_SECONDS)
        draft.record = replace(draft.record, restart=saving)


def advance(draft: Draft) -> None:
    """Moves the restart on by as many phases as it can."""
    restart = draft.record.restart
    if restart.phase is RestartPhase.SAVING:
        is_handing_over = any(slot.is_leaving for slot in draft.slots.values())
        if not is_handing_over or draft.is_due_else_wake(restart.deadline or 0):
            _stop_attempt(draft, restart.cause)
    if not draft.record.restart.is_between_attempts:
        return
    _retire_entrypoints(draft)
    group = _group(draft)
    if draft.record.restart.phase is RestartPhase.STOPPING and all(_has_stopped(draft, slot) for slot in group):
        _enter(draft, RestartPhase.WAITING)
    if draft.record.restart.phase is RestartPhase.WAITING and _may_start(draft, group):
        _enter(draft, RestartPhase.RUNNING)


def is_superseded(draft: Draft, slot: Slot, attempt: int) -> bool:
    """Whether what the slot's agent says of `attempt` is about one that has been given up."""
    restart = draft.record.restart
    # An agent says zero until it hears that an edit has put its command into the group.
    is_joining = attempt == 0 and not restart.is_between_attempts
    return draft.is_in_group(slot) and attempt != restart.attempt and not is_joining


def _group(draft: Draft) -> list[Slot]:
    return [slot for slot in draft.active_slots() if draft.is_in_group(slot)]


def _can_restart(draft: Draft) -> bool:
    return not isinstance(draft.record.state, Finishing) and not draft.is_work_done() and bool(_group(draft))


def _reopen_finished(draft: Draft) -> None:
    """Has the group's finished commands run again, since the others would wait for them for ever."""
    for slot in [each for each in draft.slots.values() if each.is_finished and draft.is_in_group(each)]:
        draft.put(replace(slot, is_finished=False, vacant_since=draft.now))
        if slot.member:
            retire(draft, slot.member, Cause(Reason.RESTARTING, "it had finished, and runs again with its group"))


def _enter(draft: Draft, phase: RestartPhase) -> None:
    draft.record = replace(draft.record, restart=replace(draft.record.restart, phase=phase, deadline=None))


def _stop_attempt(draft: Draft, cause: Cause) -> None:
    old = draft.record.restart
    if not _can_restart(draft):
        if old.phase is RestartPhase.SAVING:
            _enter(draft, RestartPhase.RUNNING)
        return
    draft.record = replace(draft.record, restart=Restart(old.attempt + 1, cause, RestartPhase.STOPPING))
    _reopen_finished(draft)
    restarted = [slot for slot in _group(draft) if slot.starts and not slot.fatal_failure]
    for slot in draft.slots.values():
        if slot.incarnation and draft.is_in_group(slot):
            draft.put(slot.stopped(f"restarted, since {cause.message}"))
    _retire_entrypoints(draft)
    if restarted and not old.is_between_attempts:
        whom = restarted[0].task if len(restarted) == 1 else f"all {len(restarted)} commands"
        draft.note(Reason.RESTARTING, f"restarting {whom}, since {cause.message}")


def _retire_entrypoints(draft: Draft) -> None:
    """An agent cannot stop an image's entrypoint, so each attempt needs new pods."""
    restart = draft.record.restart
    for slot in _group(draft):
        holder = draft.members.get(slot.member)
        is_old = holder and draft.launch(holder).runs_entrypoint and holder.attempt != restart.attempt
        if is_old and not slot.fatal_failure:
            retire(draft, slot.member, Cause(Reason.RESTARTING, f"restarted, since {restart.cause.message}"))


def _has_stopped(draft: Draft, slot: Slot) -> bool:
    """Whether the slot's command of any earlier attempt is dead, or its member is fenced."""
    if not slot.member:
        return True
    report = draft.observed.report(slot.member)
    return report is not None and report.attempt == draft.record.restart.attempt and not report.incarnation


def _may_start(draft: Draft, group: list[Slot]) -> bool:
    if not group:
        return True
    if any(slot.is_leaving or slot.fatal_failure for slot in draft.slots.values()):
        return False
    peers = [slot for slot in draft.active_slots() if draft.spec.is_listed(slot.job) and not draft.is_in_group(slot)]
    return (
        all(slot.incarnation for slot in peers)
        and all(_is_ready_to_start(draft, slot) for slot in group)
        and draft.is_due_else_wake(max(restart_budget.not_before(slot.failed_at) for slot in group))
        and draft.is_due_else_wake(restart_budget.not_before(draft.record.group_failed_at))
    )


def _is_ready_to_start(draft: Draft, slot: Slot) -> bool:
    return bool(slot.address) and draft.observed.is_warm(slot.member) and _has_stopped(draft, slot)
