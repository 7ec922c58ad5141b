"""Restarts the group: the commands that must start again when another task is lost, added or removed.

A restart goes through the phases of `RestartPhase`. Agents see only its attempt, and whether their command is held.
"""

from dataclasses import replace

from eagerfleet_operator.planner import budgets, grace
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.lifecycle import Finishing
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import Restart, RestartPhase
from eagerfleet_proto.control import restart_budget

# How long a planned restart waits for the next successor, if one is on its way.
SUCCESSOR_SECONDS = 30.0


def begin_first_attempt(draft: Draft) -> None:
    """For a Cluster that starts or resumes. Only commands that run in lockstep wait for each other then."""
    phase = RestartPhase.WAITING if draft.spec.restart_scope == "Cluster" else RestartPhase.RUNNING
    draft.record = replace(draft.record, restart=Restart(draft.record.restart.attempt, phase=phase))
    if can_restart(draft):
        _reopen_finished(draft)


def after_loss(draft: Draft, lost: Slot, cause: Cause) -> None:
    """Restarts the group at once, if it needs the task that was lost."""
    if lost.is_leaving or not is_needed(draft, lost.job):
        return
    restart = draft.record.restart
    was_running = restart.phase is not RestartPhase.WAITING or not draft.is_in_group(lost)
    if was_running and (not cause.is_own or roles.only_serves(lost.job)):
        _refund_peers(draft, lost)
    if not restart.is_between_attempts:
        _stop_attempt(draft, Cause(cause.reason, f"{lost.task} was lost"))


def after_fall_back(draft: Draft, slot: Slot) -> None:
    """Restarts the group at once, since that slot's replay or repair cannot go on."""
    _stop_attempt(draft, Cause(Reason.FELL_BACK, f"{slot.task} falls back to its checkpoint"))


def after_eviction(draft: Draft, evicted: Slot, cause: Cause) -> None:
    """Tells the group to stop, since a task that it has or needs has had SIGTERM."""
    if draft.record.restart.phase is RestartPhase.RUNNING:
        _refund_peers(draft, evicted)
        begin_saving(draft, Cause(cause.reason, f"{evicted.task} has to stop: {cause.message}"))


def after_resize(draft: Draft, job: str) -> None:
    """Restarts the group, whose TF_CONFIG lists that job, unless its chief takes up the new size."""
    if job == roles.WORKER and draft.is_followed(job):
        return
    cause = Cause(Reason.SCALED, f"{job} was resized")
    # A pod that runs an entrypoint has the old TF_CONFIG built in.
    for member in [each for each in draft.standbys() if draft.launch(each).runs_entrypoint]:
        retire(draft, member.name, cause)
    if draft.record.restart.is_between_attempts:
        _stop_attempt(draft, cause)
    else:
        begin_saving(draft, cause)


def begin_saving(draft: Draft, cause: Cause) -> None:
    """Begins a planned restart, unless one is under way: the whole group is told to stop."""
    restart = draft.record.restart
    if restart.phase is RestartPhase.RUNNING and can_restart(draft):
        draft.record = replace(draft.record, restart=Restart(restart.attempt, cause, RestartPhase.SAVING))
        if any(slot.incarnation for slot in _group(draft)):
            draft.note(Reason.STOPPING, f"sending SIGTERM to the group, since {cause.message}")
        _save(draft)


def stop(draft: Draft) -> None:
    """Moves the restart on towards `WAITING`, as far as the old attempt has ended."""
    restart = draft.record.restart
    if restart.phase is RestartPhase.SAVING and _save(draft):
        _stop_attempt(draft, restart.cause)
        wait_for_successors(draft)
    is_stopping = draft.record.restart.phase is RestartPhase.STOPPING
    if is_stopping and all(_has_stopped(draft, slot) for slot in _group(draft)):
        _enter(draft, RestartPhase.WAITING)


def start(draft: Draft) -> bool:
    """Releases the new attempt, if all that it needs is there. True if it did."""
    is_ready = draft.record.restart.phase is RestartPhase.WAITING and _may_start(draft, _group(draft))
    if is_ready:
        _enter(draft, RestartPhase.RUNNING)
    return is_ready


def wait_for_successors(draft: Draft) -> None:
    """Gives the moves that share this restart more time."""
    restart = replace(draft.record.restart, deadline=draft.now + SUCCESSOR_SECONDS)
    draft.record = replace(draft.record, restart=restart)


def can_restart(draft: Draft) -> bool:
    """Whether there is a group, with work left to do."""
    return not isinstance(draft.record.state, Finishing) and not draft.is_work_done() and bool(_group(draft))


def is_needed(draft: Draft, job: str) -> bool:
    """Whether the group cannot live through the end of one of the job's tasks."""
    return roles.is_needed_by_group(draft.spec, job) and not draft.is_followed(job)


def involves_group(draft: Draft, slot: Slot) -> bool:
    """Whether stopping the slot's task means restarting the group."""
    return (draft.is_in_group(slot) or is_needed(draft, slot.job)) and can_restart(draft)


def is_superseded(draft: Draft, slot: Slot, attempt: int) -> bool:
    """Whether what the slot's agent says of `attempt` is about one that has been given up."""
    restart = draft.record.restart
    # An agent says zero until it hears that an edit has put its command into the group.
    is_joining = attempt == 0 and not restart.is_between_attempts
    return draft.is_in_group(slot) and attempt != restart.attempt and not is_joining


def _group(draft: Draft) -> list[Slot]:
    return [slot for slot in draft.active_slots() if draft.is_in_group(slot)]


def _save(draft: Draft) -> bool:
    """Whether all have stopped. Those that are being scaled away take part, since a save can need every rank."""
    cause = Cause(Reason.RESTARTING, f"restarted, since {draft.record.restart.cause.message}")
    return grace.stop_in_order(draft, [slot for slot in draft.slots.values() if draft.is_in_group(slot)], cause)


def _refund_peers(draft: Draft, lost: Slot) -> None:
    """Those that failed just before probably failed of this loss."""
    for slot in _group(draft):
        if slot.task != lost.task:
            budgets.refund(draft, slot.task, since=draft.now - draft.timeout)


def _reopen_finished(draft: Draft) -> None:
    """Has the group's finished commands run again, since the others would wait for them for ever."""
    for slot in [each for each in draft.slots.values() if each.is_finished and draft.is_in_group(each)]:
        draft.put(replace(slot, is_finished=False, vacant_since=draft.now))
        if slot.member:
            retire(draft, slot.member, Cause(Reason.RESTARTING, "it had finished, and runs again with its group"))


def _enter(draft: Draft, phase: RestartPhase) -> None:
    draft.record = replace(draft.record, restart=replace(draft.record.restart, phase=phase))


def _stop_attempt(draft: Draft, cause: Cause) -> None:
    old = draft.record.restart
    if not can_restart(draft):
        if old.phase is RestartPhase.SAVING:
            _enter(draft, RestartPhase.RUNNING)
        return
    draft.record = replace(draft.record, restart=Restart(old.attempt + 1, cause, RestartPhase.STOPPING))
    _reopen_finished(draft)
    restarted = [slot for slot in _group(draft) if slot.starts and not slot.fatal_failure]
    for slot in draft.slots.values():
        if slot.member and not slot.is_finished and draft.is_in_group(slot):
            _stop_command(draft, slot, Cause(Reason.RESTARTING, f"restarted, since {cause.message}"))
    if restarted and not old.is_between_attempts:
        whom = restarted[0].task if len(restarted) == 1 else f"all {len(restarted)} commands"
        draft.note(Reason.RESTARTING, f"restarting {whom}, since {cause.message}")


def _stop_command(draft: Draft, slot: Slot, cause: Cause) -> None:
    """An agent kills its command when it sees the new attempt. It cannot kill an entrypoint, whose pod has to go."""
    if draft.launch_in(slot).runs_entrypoint:
        if not slot.fatal_failure and not slot.has_stopped:
            grace.kill(draft, slot, cause)
    elif not slot.is_being_killed:
        draft.put(replace(slot.stopped(cause.message) if slot.incarnation else slot, grace=None))


def _has_stopped(draft: Draft, slot: Slot) -> bool:
    """Whether the slot's command of any earlier attempt is dead, or its member is fenced."""
    if not slot.member:
        return True
    report = None if slot.is_being_killed else draft.observed.report(slot.member)
    return report is not None and report.attempt == draft.record.restart.attempt and not report.incarnation


def _may_start(draft: Draft, group: list[Slot]) -> bool:
    if not group:
        return True
    if any(slot.is_leaving or slot.fatal_failure for slot in draft.slots.values()):
        return False
    peers = [slot for slot in draft.active_slots() if draft.spec.is_listed(slot.job) and not draft.is_in_group(slot)]
    return (
        all(slot.incarnation and not slot.grace for slot in peers)
        and all(_is_ready_to_start(draft, slot) for slot in group)
        and draft.is_due_else_wake(max(restart_budget.not_before(slot.failed_at) for slot in group))
        and draft.is_due_else_wake(restart_budget.not_before(draft.record.group_failed_at))
    )


def _is_ready_to_start(draft: Draft, slot: Slot) -> bool:
    return bool(slot.address) and not slot.grace and draft.observed.is_warm(slot.member) and _has_stopped(draft, slot)
