"""Adds and removes slots. Those that go are first marked as leaving, and get time to save or hand over."""

from dataclasses import replace

from eagerfleet_operator.planner import capacity, copies, drains, grace, restarts
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import RestartPhase
from eagerfleet_proto.control.membership import Task

SCALED_AWAY = Cause(Reason.SCALED, "its slot was scaled away")


def resize(draft: Draft) -> None:
    """Makes the slots match the spec, and restarts the group if its TF_CONFIG changes by that."""
    spec, old = draft.spec, draft.observed.record
    capacity.choose_sizes(draft)
    _add_slots(draft)
    _mark_surplus(draft)
    for name in sorted(spec.jobs.keys() | old.spec.jobs.keys()):
        before, after = old.size_of(name), draft.record.size_of(name)
        if before != after and old.slots:
            why = (
                ", since no more can start"
                if after < before and name in spec.jobs and capacity.missing(draft, name)
                else ""
            )
            draft.note_change(Reason.SCALED, f"{name} goes from {before} to {after} tasks{why}")
            if old.is_active and (name not in spec.jobs or spec.is_listed(name)):
                restarts.after_resize(draft, name)
    _remove_slots(draft)
    _assign_ports(draft)


def _add_slots(draft: Draft) -> None:
    for name in draft.spec.jobs:
        for index in range(draft.record.size_of(name)):
            if Task(name, index) not in draft.slots:
                draft.put(Slot(name, index, vacant_since=draft.now))


def _mark_surplus(draft: Draft) -> None:
    sizes = {job: draft.record.size_of(job) for job in draft.spec.jobs}
    for slot in list(draft.slots.values()):
        is_surplus = slot.index >= sizes.get(slot.job, 0)
        if slot.is_leaving != is_surplus:
            draft.put(replace(slot, is_leaving=is_surplus))


def _remove_slots(draft: Draft) -> None:
    """All at once, so that indexes have no gaps, and not while the group may need them for its save."""
    leaving = [slot for slot in draft.slots.values() if slot.is_leaving]
    is_saving = draft.record.restart.phase is RestartPhase.SAVING
    if is_saving and any(restarts.involves_group(draft, slot) for slot in leaving):
        return
    have_keys_moved = copies.have_keys_moved(draft, leaving)
    undrained = [slot for slot in leaving if not drains.drain(draft, slot)]
    if undrained or not grace.stop_in_order(draft, leaving, SCALED_AWAY):
        return
    could_hold_copies = any(slot.incarnation and draft.launch_in(slot).engine == "numpy" for slot in leaving)
    if leaving and (not could_hold_copies or copies.have_settled(draft)) and have_keys_moved:
        for slot in leaving:
            going = {slot.successor} if capacity.unseat(draft, slot) else {slot.member, slot.successor}
            for member in going & draft.members.keys():
                retire(draft, member, SCALED_AWAY)
            draft.remove(slot.task)


def _assign_ports(draft: Draft) -> None:
    # A member that was started with stable addresses needs them until it is gone, whatever the spec says now.
    is_stable = draft.spec.is_stable or any(launch.is_stable for launch in draft.record.launches.values())
    wrong = [slot for slot in draft.slots.values() if bool(slot.stable_port) != is_stable]
    taken = {slot.stable_port for slot in draft.slots.values()} if wrong else set()
    free = (port for port in draft.observed.ports if port not in taken)
    for slot in wrong:
        draft.put(replace(slot, stable_port=next(free) if is_stable else 0))
