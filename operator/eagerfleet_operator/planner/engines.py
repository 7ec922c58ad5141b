"""Takes what agents say of their engines into the record."""

from collections.abc import Sequence
from dataclasses import replace

from eagerfleet_operator.planner import budgets, hangs, progress, restarts
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.state.members import MemberState, Slot
from eagerfleet_operator.state.reasons import Cause, Note, Reason
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs.control_pb2 import CONTACT_HEARD, AgentReport, Exit

REASONS = {
    Exit.SIGNALLED: Reason.SIGNALLED,
    Exit.HUNG: Reason.HUNG,
    Exit.UNHEALTHY: Reason.UNHEALTHY,
    Exit.OUT_OF_MEMORY: Reason.OOM_KILLED,
}


def follow_reports(draft: Draft) -> None:
    """Registers new members, counts new exits, and takes note of new starts."""
    _register(draft)
    # In order of time: the first to fail is the cause, and the others merely follow it.
    for end, task, member in sorted(_new_exits(draft), key=lambda entry: entry[0].time):
        if draft.slots[task].member == member:
            _count_exit(draft, draft.slots[task], end)
    for slot in list(draft.slots.values()):
        if not slot.has_stopped and not slot.is_being_killed and (report := draft.observed.report(slot.member)):
            adopt(draft, slot, report)
            if report.has_state and not slot.has_had_state:
                draft.put(replace(draft.slots[slot.task], has_had_state=True))
            if report.pauses > slot.pauses_lifted and not draft.launch_in(slot).runs_entrypoint:
                draft.put(replace(draft.slots[slot.task], pauses_lifted=report.pauses))
                draft.warn(Reason.CUT_OFF, f"{slot.task} was cut off and had paused its engine, which now goes on")


def adopt(draft: Draft, slot: Slot, report: AgentReport) -> None:
    """Takes the holder's address and incarnation into its slot, unless they are those of an earlier attempt."""
    launch = draft.launch_in(slot)
    address = report.address
    if launch.is_stable:
        address = f"{report.agent_address.rpartition(':')[0]}:{slot.stable_port}"
    if (address, report.incarnation) == (slot.address, slot.incarnation):
        return
    if restarts.is_superseded(draft, slot, report.attempt) or (launch.runs_entrypoint and slot.exits_counted):
        return
    if report.incarnation not in (0, slot.incarnation):
        slot = slot.started(report.incarnation, draft.record.epoch + 1)
        _note_recovery(draft, slot)
    draft.put(replace(slot, address=address, incarnation=report.incarnation))


def _register(draft: Draft) -> None:
    observed = draft.observed
    for member in [each for each in draft.members.values() if each.state is MemberState.STARTING]:
        if report := observed.report(member.name):
            draft.members[member.name] = member.registered(report.agent_address)
        elif (
            member == observed.record.coordinator
            and observed.coordinator == CONTACT_HEARD
            and member.name in observed.pods
        ):
            draft.members[member.name] = member.registered(observed.pods[member.name].address)


def _new_exits(draft: Draft) -> list[tuple[Exit, Task, str]]:
    found = []
    for task, slot in draft.slots.items():
        if slot.is_finished or not slot.member:
            continue
        sighting, pod = draft.observed.sightings.get(slot.member), draft.observed.pods.get(slot.member)
        exits: Sequence[Exit] = sighting.report.exits if sighting else ()
        # A sidecar that was cut off has had its program ended.
        if (
            pod
            and pod.program_exit
            and not pod.eviction
            and not slot.grace
            and not (sighting and sighting.report.pauses)
        ):
            exits = [pod.program_exit]
        if exits:
            found += [(end, task, slot.member) for end in exits if end.number > slot.exits_counted]
    return found


def _count_exit(draft: Draft, slot: Slot, end: Exit) -> None:
    launch = draft.launch_in(slot)
    is_current = launch.runs_entrypoint or not restarts.is_superseded(draft, slot, end.attempt)
    # It may have ended because a peer had SIGTERM first.
    if slot.is_being_killed or (slot.grace and draft.is_in_group(slot) and not end.is_unprompted):
        is_current = False
    # It can end before we hear of its start.
    starts = slot.starts + 1 if is_current and not slot.incarnation else slot.starts
    slot = replace(slot, exits_counted=end.number, starts=starts)
    # An exit 0 in an attempt that was given up finishes nothing: the next attempt needs all its tasks.
    if launch.is_command and end.code == 0 and is_current:
        progress.remember_last_step(draft)
        draft.put(slot.finished())
        draft.note(Reason.FINISHED, f"{slot.task} finished")
    elif is_current:
        cause = Cause(REASONS.get(end.kind, Reason.EXITED), end.message, end.last_lines, end.exception)
        failure = hangs.log(draft, slot, cause) if end.kind == Exit.HUNG else draft.log_failure(slot, cause)
        cause = failure.cause
        draft.put(slot.stopped(cause.message))
        budgets.charge(draft, failure, is_final=end.code in (launch.final_exit_codes or ()))
        # An entrypoint cannot run again in the same pod. But a pod that ends the Cluster stays, for its log.
        if launch.runs_entrypoint and not draft.slots[slot.task].fatal_failure:
            retire(draft, slot.member, cause)
        restarts.after_loss(draft, slot, cause)
    else:
        draft.put(slot)


def _note_recovery(draft: Draft, slot: Slot) -> None:
    for number, failure in enumerate(draft.failures):
        if failure.recovery_seconds is None and failure.task == str(slot.task):
            seconds = round(draft.now - failure.time, 3)
            draft.failures[number] = replace(failure, recovery_seconds=seconds)
            message = f"{slot.task} runs again on {slot.member}, {seconds:.2f} s after its loss was known"
            draft.notes.append(Note(Reason.RECOVERED, message, recovery_seconds=seconds))
