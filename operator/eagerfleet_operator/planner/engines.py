"""Takes what agents say of their engines into the record."""

from dataclasses import replace

from eagerfleet_operator.planner import budgets, restarts
from eagerfleet_operator.planner.actions import Note
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.record import Cause, Slot
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs.control_pb2 import CONTACT_HEARD, AgentReport, Exit


def follow_reports(draft: Draft) -> None:
    _register(draft)
    # In order of time: the first to fail is the cause, and the others merely follow it.
    for end, task, member in sorted(_new_exits(draft), key=lambda entry: entry[0].time):
        if draft.slots[task].member == member:
            _count_exit(draft, draft.slots[task], end)
    for slot in list(draft.slots.values()):
        if not slot.is_finished and (report := draft.observed.report(slot.member)):
            adopt(draft, slot, report)


def _register(draft: Draft) -> None:
    for member in list(draft.members.values()):
        if not member.agent_address and (report := draft.observed.report(member.name)):
            draft.members[member.name] = replace(member, agent_address=report.agent_address)
    # From then on, a coordinator's death is no failure to start.
    coordinator = draft.record.coordinator
    if coordinator and not coordinator.agent_address and draft.observed.coordinator == CONTACT_HEARD:
        pod = draft.observed.pods.get(coordinator.name)
        if pod and coordinator.name in draft.members:
            draft.members[coordinator.name] = replace(coordinator, agent_address=pod.address)


def _new_exits(draft: Draft) -> list[tuple[Exit, Task, str]]:
    found = []
    for task, slot in draft.slots.items():
        if slot.is_finished or not slot.member:
            continue
        sighting, pod = draft.observed.sightings.get(slot.member), draft.observed.pods.get(slot.member)
        exits = list(sighting.report.exits) if sighting else []
        if pod and pod.program_exit and not pod.eviction:
            exits = [pod.program_exit]
        found += [(end, task, slot.member) for end in exits if end.number > slot.exits_counted]
    return found


def _count_exit(draft: Draft, slot: Slot, end: Exit) -> None:
    task, is_pinned = slot.task, draft.members[slot.member].is_pinned
    draft.change(task, exits_counted=end.number)
    is_command = draft.engine(slot.job) == "command"
    is_current = not is_command or is_pinned or end.attempt == slot.attempt
    if is_current and not slot.incarnation:
        # It ended before its start was even heard of.
        draft.change(task, has_run=True, restarts=slot.restarts + slot.has_run)
    if is_command and end.code == 0:
        draft.change(task, is_finished=True, is_held=False, incarnation=0, loss="its command finished")
        draft.note("Finished", f"{task} finished")
        return
    # It belongs to an attempt that had been given up already.
    if not is_current:
        return
    cause = Cause(end.reason, end.message, is_own=True, last_lines=end.last_lines)
    job = draft.spec.jobs.get(slot.job)
    is_final = bool(job and end.code in (job.final_exit_codes or ()))
    draft.log_failure(slot, cause)
    draft.change(task, incarnation=0, loss=cause.message)
    budgets.charge(draft, task, cause, is_final=is_final)
    # A pod that ends the Cluster stays, for its log.
    if is_pinned and not draft.slots[task].verdict:
        restarts.unseat(draft, draft.slots[task], cause.message)
    restarts.restart_dependents(draft, slot, is_innocent=False)


def adopt(draft: Draft, slot: Slot, report: AgentReport) -> None:
    """Takes the holder's address and incarnation, unless they are those of an earlier attempt."""
    is_command = draft.engine(slot.job) == "command"
    if is_command and (report.attempt != slot.attempt or (draft.members[slot.member].is_pinned and slot.exits_counted)):
        return
    address = report.address
    if is_command and slot.stable_port:
        address = f"{report.agent_address.rpartition(':')[0]}:{slot.stable_port}"
    if address != slot.address:
        draft.change(slot.task, address=address)
    if report.incarnation == slot.incarnation:
        return
    draft.change(slot.task, incarnation=report.incarnation)
    if report.incarnation:
        draft.change(
            slot.task, has_run=True, restarts=slot.restarts + slot.has_run, started_epoch=draft.record.epoch + 1
        )
        _note_recovery(draft, slot)


def _note_recovery(draft: Draft, slot: Slot) -> None:
    for number, failure in enumerate(draft.failures):
        if failure.recovery_seconds is None and failure.task == str(slot.task):
            seconds = round(draft.now - failure.time, 3)
            draft.failures[number] = replace(failure, recovery_seconds=seconds)
            message = f"{slot.task} runs again on {slot.member}, {seconds:.2f} s after its loss was known"
            draft.notes.append(Note("Recovered", message, recovery_seconds=seconds))
