"""Adds and removes slots. Those that go are first marked as leaving, so that they can hand their variables over."""

from eagerfleet_operator.planner import restarts
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.seating import have_copies_settled
from eagerfleet_operator.state.record import Slot
from eagerfleet_proto.control.membership import Task


def resize(draft: Draft) -> None:
    spec, old = draft.spec, draft.observed.record
    if draft.record.started_at is None:
        draft.amend(started_at=draft.now)
        for slot in draft.active_slots():
            draft.change(slot.task, vacant_since=draft.now)
    for name in sorted(spec.jobs.keys() | old.spec.jobs.keys()):
        before, after = (each.jobs[name].replicas if name in each.jobs else 0 for each in (old.spec, spec))
        if before != after and old.slots:
            draft.note("Scaled", f"{name} goes from {before} to {after} tasks")
            if name not in spec.jobs or spec.is_listed(name):
                restarts.restart_all_dependents(draft, f"{name} was resized")
    _add_slots(draft)
    _remove_slots(draft)
    _assign_ports(draft)


def _add_slots(draft: Draft) -> None:
    for name, job in draft.spec.jobs.items():
        is_held = restarts.starts_held(draft, name)
        for task in (Task(name, index) for index in range(job.replicas)):
            if task not in draft.slots:
                draft.slots[task] = Slot(*task, attempt=1, is_held=is_held, vacant_since=draft.now)


def _remove_slots(draft: Draft) -> None:
    for task, slot in list(draft.slots.items()):
        job = draft.spec.jobs.get(task.job)
        is_surplus = not job or task.number >= job.replicas
        if slot.is_leaving != is_surplus:
            draft.change(task, is_leaving=is_surplus)
    leaving = [slot for slot in draft.slots.values() if slot.is_leaving]
    could_hold_copies = any(slot.incarnation and draft.engine(slot.job) == "numpy" for slot in leaving)
    if leaving and (not could_hold_copies or have_copies_settled(draft)):
        for slot in leaving:
            draft.members.pop(slot.member, None)
            del draft.slots[slot.task]


def _assign_ports(draft: Draft) -> None:
    is_stable = draft.spec.is_stable
    wrong = [slot for slot in draft.slots.values() if bool(slot.stable_port) != is_stable]
    taken = {slot.stable_port for slot in draft.slots.values()} if wrong else set()
    free = (port for port in draft.observed.ports if port not in taken)
    for slot in wrong:
        draft.change(slot.task, stable_port=next(free) if is_stable else 0)
