"""Chooses the state from which the group's next attempt goes on, and sees it into every member's hands."""

from dataclasses import replace

from eagerfleet_operator.planner import restarts
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.reasons import Reason
from eagerfleet_operator.state.record import RestartPhase
from eagerfleet_operator.state.training import Held, Resume

FETCH_SECONDS = 300.0
# Attempts that may start from one state without making a step, if it is not the script that ends them.
MAX_TRIES = 4


def follow_replays(draft: Draft) -> None:
    """Restarts the group, at no cost to its budget, if a worker's replay has been given up."""
    restart = draft.record.restart
    for slot in _group(draft) if draft.record.resume.state or draft.spec.state_folder else ():
        report = draft.observed.report(slot.member)
        if report and report.training.fell_back_in == restart.attempt and not restart.is_between_attempts:
            _set(draft, replace(draft.record.resume, fell_back=f"{slot.task}: {report.training.fell_back}"))
            restarts.after_fall_back(draft, slot)
            return


def advance(draft: Draft, leaving: set[str]) -> bool:
    """Whether the next attempt may start, as far as its state goes. `leaving` are the holders that have to go."""
    phase, lineage, old = draft.record.restart.phase, draft.lineage(), draft.record.resume
    if not lineage:
        _set(draft, Resume())
    if not lineage or phase is RestartPhase.RUNNING:
        return True
    states = _states(draft)
    newest = max((each for each in states.values() if each.lineage == lineage), default=None)
    blank = Resume(tried=old.tried, tries=old.tries, fell_back=old.fell_back)
    if why_not := _why_not(draft, newest, bool(states)):
        _set(draft, replace(blank, why_not=why_not))
        return True
    holders = sorted(
        (name for name, each in states.items() if each == newest), key=lambda name: (name != old.donor, name)
    )
    resume = replace(blank, state=newest, donor=holders[0], is_for_all=phase is RestartPhase.WAITING)
    if leaving.issuperset(holders):
        resume = replace(resume, relay=_relay(draft, leaving))
    group = _group(draft)
    if resume.is_for_all and all(slot.member for slot in group):
        resume = replace(resume, deadline=old.deadline or draft.now + FETCH_SECONDS)
        if draft.is_due_else_wake(resume.deadline or 0):
            resume = replace(
                resume, tried=newest, fell_back=f"the state did not reach all workers in {FETCH_SECONDS:g} s"
            )
    _set(draft, resume)
    return all(states.get(slot.member) == newest for slot in group)


def note_start(draft: Draft) -> None:
    """For an attempt that has just been released."""
    resume = draft.record.resume
    if resume.state:
        tries = resume.tries + 1 if resume.state == resume.tried else 1
        _set(draft, replace(resume, tried=resume.state, tries=tries, fell_back="", deadline=None))
    elif resume.why_not and draft.record.goodput and not (draft.spec.state_folder and not resume.fell_back):
        draft.warn(Reason.FELL_BACK, f"the script starts from its own checkpoint: {resume.why_not}")


def is_only_holder(draft: Draft, slot: Slot, leaving: set[str]) -> bool:
    """Whether the newest state would be lost with the slot's holder."""
    states = _states(draft) if draft.launch_in(slot).holds_state else {}
    own = states.get(slot.member)
    if not own or own.lineage != draft.lineage() or _why_not(draft, own, True):
        return False
    return not any(each >= own for name, each in states.items() if name not in leaving and each.lineage == own.lineage)


def _group(draft: Draft) -> list[Slot]:
    return [slot for slot in draft.active_slots() if draft.is_in_group(slot)]


def _set(draft: Draft, resume: Resume) -> None:
    draft.record = replace(draft.record, resume=resume)


def _states(draft: Draft) -> dict[str, Held]:
    """By member."""
    reports = ((name, draft.observed.report(name)) for name in draft.members)
    return {name: Held.of(each.training.held) for name, each in reports if each and each.training.held.position}


def _why_not(draft: Draft, newest: Held | None, is_any_held: bool) -> str:
    resume, cause = draft.record.resume, draft.record.restart.cause
    if not newest:
        said = (report.training for slot in _group(draft) if (report := draft.observed.report(slot.member)))
        trouble = next(filter(None, (each.trouble or each.unable for each in said)), "")
        has_changed = is_any_held or cause.reason in (Reason.SCALED, Reason.ROLLED)
        return (
            "the group's size or template has changed"
            if has_changed
            else trouble or "no worker that is left holds a state"
        )
    if resume.fell_back and resume.tried in (None, newest):
        return resume.fell_back
    if newest == resume.tried and (cause.reason in (Reason.EXITED, Reason.OOM_KILLED) or resume.tries >= MAX_TRIES):
        return f"it has failed before from the state of step {newest.step}"
    return ""


def _relay(draft: Draft, leaving: set[str]) -> str:
    """A standby that will be in the group."""
    jobs, observed = {slot.job for slot in _group(draft) if slot.member in leaving}, draft.observed
    fit = [
        each.name
        for each in draft.standbys()
        if each.job in jobs and observed.is_warm(each.name) and not observed.notice(each.name)
    ]
    return min(fit, key=lambda name: (name != draft.record.resume.relay, name), default="")
