"""Which commands must start again because of something that happened to another task."""

from eagerfleet_operator.planner import budgets
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.record import Slot
from eagerfleet_proto.control import restart_budget

CHIEFS = ("chief", "master")


def unseat(draft: Draft, slot: Slot, loss: str) -> None:
    draft.members.pop(slot.member, None)
    draft.change(
        slot.task,
        member="",
        agent_address="",
        node="",
        incarnation=0,
        loss=loss,
        exits_counted=0,
        vacant_since=draft.now,
        is_replacement_asked=False,
    )


def restarts_together(draft: Draft, job: str) -> bool:
    return draft.spec.restart_scope == "Cluster" and job in draft.spec.jobs and draft.spec.is_listed(job)


def depends_on_others(draft: Draft, job: str) -> bool:
    return draft.engine(job) == "command" and (
        restarts_together(draft, job) or (job in CHIEFS and "ps" in draft.spec.jobs)
    )


def starts_held(draft: Draft, job: str) -> bool:
    """A direct TF_CONFIG can be written only once every slot has an address."""
    return draft.engine(job) == "command" and (restarts_together(draft, job) or not draft.spec.is_stable)


def restart_dependents(draft: Draft, lost: Slot, *, is_innocent: bool) -> None:
    """After the loss of a task that was running. `is_innocent`: the fault was not its own."""
    if lost.is_held or lost.is_leaving or not (restarts_together(draft, lost.job) or lost.job == "ps"):
        return
    if is_innocent or lost.job == "ps":
        for slot in _dependents(draft):
            if slot.task != lost.task:
                budgets.forgive(draft, slot.task, since=draft.now - draft.timeout)
    restart_all_dependents(draft, f"{lost.task} was lost")


def restart_all_dependents(draft: Draft, why: str) -> None:
    # Once the leader has finished, there is nothing to start again with.
    if draft.record.led_at is not None:
        return
    restarted = [slot for slot in _dependents(draft) if not slot.is_held and not slot.verdict]
    for slot in restarted:
        loss = slot.loss if slot.has_run and not slot.incarnation else f"restarted, since {why}"
        if slot.member and draft.members[slot.member].is_pinned:
            unseat(draft, slot, loss)
        draft.change(slot.task, attempt=slot.attempt + 1, is_held=True, incarnation=0, loss=loss)
    if running := [slot for slot in restarted if slot.has_run]:
        whom = running[0].task if len(running) == 1 else f"all {len(running)} commands"
        draft.note("Restarting", f"restarting {whom}, since {why}")


def _dependents(draft: Draft) -> list[Slot]:
    jobs = {job for job in draft.spec.jobs if depends_on_others(draft, job)}
    return [slot for slot in draft.active_slots() if slot.job in jobs]


def release_held(draft: Draft) -> None:
    """Commands start only when every process of the last attempt is known to be dead, and all peers are there."""
    active = draft.active_slots()
    held = [slot for slot in active if slot.is_held]
    if not held or any(slot.is_leaving or slot.verdict for slot in draft.slots.values()):
        return
    awaited = [slot for slot in active if draft.spec.is_listed(slot.job)]
    if not all(_is_poised(draft, slot) for slot in awaited):
        return
    if not draft.has_come(max(restart_budget.not_before(slot.failed_at) for slot in held)):
        return
    for slot in held:
        if _is_poised(draft, slot):
            draft.change(slot.task, is_held=False)


def _is_poised(draft: Draft, slot: Slot) -> bool:
    if not slot.is_held:
        return bool(slot.incarnation)
    report = draft.observed.report(slot.member)
    has_stopped = report and report.attempt == slot.attempt and not report.incarnation
    return bool(has_stopped and slot.address and draft.observed.is_warm(slot.member))
