"""Decides when an edited template becomes a job's version. Until then, slots are filled with the one that worked."""

from eagerfleet_operator.planner import restarts
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.lifecycle import Starting
from eagerfleet_operator.state.reasons import Cause, Reason

ROLLED = Cause(Reason.ROLLED, "its job's template changed")


def adopt_all(draft: Draft) -> None:
    """For a Cluster that has no members, and so nothing to protect."""
    draft.versions = dict(draft.wanted)


def advance(draft: Draft) -> None:
    """Takes up each edit that has proved to start. The group and the tasks that it needs do so in one restart."""
    edited = [job for job in draft.spec.jobs if draft.versions[job] != draft.wanted[job]]
    together = [job for job in edited if _rolls_with_group(draft, job)]
    adopted = [job for job in edited if job not in together and _is_proved(draft, job)]
    if together and all(_is_proved(draft, job) for job in together):
        is_running = any(slot.member and draft.is_in_group(slot) for slot in draft.active_slots())
        if draft.record.restart.is_between_attempts or not is_running:
            adopted += together
        else:
            restarts.begin_saving(draft, Cause(Reason.ROLLED, f"the template of {', '.join(together)} changed"))
    for job in adopted:
        draft.note_change(Reason.ROLLED, f"{job} takes up its new template")
    draft.versions |= {job: draft.wanted[job] for job in adopted}


def _rolls_with_group(draft: Draft, job: str) -> bool:
    # A chief that restarts anyway may need the new template of its `ps`.
    is_group_edited = any(draft.versions[each] != draft.wanted[each] for each in roles.CHIEFS if each in draft.wanted)
    is_needed = roles.is_needed_by_group(draft.spec, job) if is_group_edited else restarts.is_needed(draft, job)
    is_involved = roles.is_in_group(draft.spec, job) or is_needed
    return is_involved and restarts.can_restart(draft)


def _is_proved(draft: Draft, job: str) -> bool:
    """Whether one member has got warm with the job's new template, or none can or need do so."""
    wanted, slots = draft.wanted[job], draft.active_slots(job)
    has_never_run = isinstance(draft.record.state, Starting) and not any(slot.incarnation for slot in slots)
    # The kubelet pulls an entrypoint's image only when the program may start.
    if wanted.runs_entrypoint or has_never_run or not slots or draft.is_tight(job):
        return True
    members = (each for each in draft.members.values() if (each.job, each.launch) == (job, wanted.digest))
    return any(draft.observed.is_warm(each.name) for each in members)
