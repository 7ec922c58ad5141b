"""Replaces holders that have to go although they live: for an eviction, a notice, `replace` or a roll.

Where the moment is ours to choose, nothing is stopped before its successor is warm.
"""

from dataclasses import dataclass, replace

from eagerfleet_operator.planner import copies, drains, grace, losses, memory, restarts, seating
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.planner.rolls import ROLLED
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.members import Member, Slot
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import RestartPhase
from eagerfleet_proto.control.membership import Task


@dataclass(frozen=True, slots=True)
class _Move:
    task: Task
    cause: Cause
    successor: Member | None
    # It has a successor, or there can be none before the holder has gone.
    is_possible: bool


def reason_to_go(draft: Draft, slot: Slot) -> Cause | None:
    """Why the slot's holder should be replaced although it lives."""
    if not slot.member or slot.fatal_failure:
        return None
    if cause := _imposed(draft, slot) or draft.observed.notice(slot.member):
        return cause
    if slot.is_replacement_asked:
        return Cause(Reason.REPLACED, "a user asked for its replacement")
    return ROLLED if draft.is_outdated(draft.members[slot.member]) else None


def leaving(draft: Draft) -> set[str]:
    """The holders that have to go, while the group restarts."""
    if draft.record.restart.phase is RestartPhase.RUNNING:
        return set()
    return {slot.member for slot in draft.active_slots() if reason_to_go(draft, slot)}


def follow_evictions(draft: Draft) -> None:
    """Begins the stop of each holder that has had SIGTERM from someone else, and of the group that needs it."""
    disturbed = draft.observed.disturbed
    for task in [task for task, slot in draft.slots.items() if slot.member in disturbed and slot.is_active]:
        slot = draft.slots[task]
        if slot.grace or slot.fatal_failure or not (cause := _imposed(draft, slot)) or not drains.drain(draft, slot):
            continue
        is_shared = restarts.involves_group(draft, slot)
        if not is_shared or not roles.stops_last(draft.spec, slot.job) or draft.record.restart.is_between_attempts:
            grace.tell_to_stop(draft, slot, cause)
        if is_shared:
            restarts.after_eviction(draft, slot, cause)


def release_stopped(draft: Draft) -> None:
    """Retires the holders whose command has stopped, apart from those that are to start it again with the group."""
    for slot in [each for each in draft.slots.values() if each.grace and each.grace.is_over]:
        assert slot.grace
        cause, is_bystander = slot.grace.cause, slot.grace.cause.reason in (Reason.RESTARTING, Reason.SCALED)
        is_saving = draft.is_in_group(slot) and draft.record.restart.phase is RestartPhase.SAVING
        if slot.is_being_killed or (is_bystander and draft.launch_in(slot).runs_entrypoint):
            retire(draft, slot.member, cause)
        elif (
            slot.is_active
            and ((imposed := _imposed(draft, slot)) or not is_saving)
            and not _has_only_state(draft, slot)
        ):
            losses.release(draft, slot, imposed or cause if is_bystander else cause)


def advance(draft: Draft) -> None:
    """Takes the next step of each move. Those that involve the group wait for its restart, and share it."""
    for slot in draft.active_slots():
        if slot.member in draft.observed.unwanted:
            draft.put(replace(slot, is_replacement_asked=True))
    _review_successors(draft)
    moves = _moves(draft)
    slots = [(draft.slots[move.task], move.is_possible) for move in moves]
    drains.review(draft, {slot.member for slot, is_possible in slots if is_possible or _imposed(draft, slot)})
    shared = [move for move in moves if restarts.involves_group(draft, draft.slots[move.task])]
    is_group_down = draft.record.restart.phase is RestartPhase.WAITING
    if first := _worth_a_restart(draft, shared):
        restarts.begin_saving(draft, Cause(first.cause.reason, f"{first.task} has to move: {first.cause.message}"))
    for move in moves:
        if move in shared:
            before = draft.slots[move.task]
            if is_group_down:
                _step(draft, move)
            if draft.slots[move.task] != before:
                restarts.wait_for_successors(draft)
        elif not _goes_in_turn(draft, move) or draft.slots[move.task].drain or _may_roll(draft):
            _step(draft, move)
    # Or the keys would come back to them.
    draft.departing |= {slot.member for slot in (draft.slots[move.task] for move in moves) if slot.grace}


def holds_group(draft: Draft) -> bool:
    """Whether the group should wait with its start, since a move that is under way would restart it again."""
    restart = draft.record.restart
    if restart.phase is not RestartPhase.WAITING:
        return False
    due = [slot for slot in draft.active_slots() if reason_to_go(draft, slot) and restarts.involves_group(draft, slot)]
    is_mixed = any(draft.is_in_group(slot) and draft.is_outdated(draft.members[slot.member]) for slot in due)
    if is_mixed or any(slot.grace or _imposed(draft, slot) for slot in due):
        return True
    is_coming = any(not draft.observed.obstacle(slot.job, draft.versions[slot.job].digest) for slot in due)
    return is_coming and not draft.is_due_else_wake(restart.deadline or 0)


def _imposed(draft: Draft, slot: Slot) -> Cause | None:
    if slot.member not in draft.observed.disturbed:
        return None
    pod, sighting = draft.observed.pods.get(slot.member), draft.observed.sightings.get(slot.member)
    if pod and pod.eviction:
        return pod.eviction
    if pod and pod.ending and grace.is_running_on(draft, slot):
        return pod.ending
    if sighting and sighting.report.is_leaving and not draft.launch_in(slot).runs_entrypoint:
        return Cause(Reason.TERMINATED, "its agent was told to stop")
    return None


def _moves(draft: Draft) -> list[_Move]:
    """Each with a successor of its own. A roll can wait longest, and goes from the highest index as scaling does."""
    due = [(slot, cause) for slot in draft.active_slots() if (cause := reason_to_go(draft, slot))]
    due.sort(key=lambda pair: (not pair[0].grace, pair[1].reason is Reason.ROLLED, -pair[0].index))
    warm, moves = seating.warm_standbys(draft) if due else {}, []
    for slot, cause in due:
        successor = next((each for each in warm.get(slot.job, ()) if _may_succeed(draft, each, slot)), None)
        if successor:
            warm[slot.job].remove(successor)
        moves.append(_Move(slot.task, cause, successor, bool(successor) or draft.is_tight(slot.job)))
    return moves


def _may_succeed(draft: Draft, member: Member, slot: Slot) -> bool:
    if draft.launch(member).runs_entrypoint:
        return member.target_index == slot.index
    if slot.successor:
        return member.name == slot.successor
    return member.name not in draft.successions and not draft.observed.notice(member.name)


def _worth_a_restart(draft: Draft, moves: list[_Move]) -> _Move | None:
    """A move that can be made now. Leaving a node is worth nothing until all that are on it can leave."""
    is_stranded = any(move.cause.reason is Reason.NODE_NOTICE and not move.is_possible for move in moves)
    # In a queue, the next successor has room only when the last move is made.
    is_stranded = is_stranded and not draft.record.is_queued
    ready = (move for move in moves if move.is_possible and copies.may_move(draft, draft.slots[move.task]))
    return next((move for move in ready if move.cause.reason is not Reason.NODE_NOTICE or not is_stranded), None)


def _step(draft: Draft, move: _Move) -> None:
    slot = draft.slots[move.task]
    launch = draft.launch_in(slot)
    has_stopped = draft.is_in_group(slot) and not launch.runs_entrypoint and draft.record.restart.is_between_attempts
    # A whole group cannot wait for successors, and neither can a roll to an entrypoint, which has no spares.
    needs_none = (has_stopped or draft.versions[slot.job].runs_entrypoint) and draft.is_outdated(
        draft.members[slot.member]
    )
    if slot.grace or not (move.is_possible or needs_none) or not copies.may_move(draft, slot):
        return
    if launch.is_command and (_state_would_be_lost(draft, slot) or _has_only_state(draft, slot)):
        return
    if move.successor and not copies.hand_to(draft, slot, move.successor):
        return
    # One at a time, since the next in line may be about to get the keys.
    if draft.departing or not copies.have_keys_moved(draft, [slot]) or not drains.drain(draft, slot):
        return
    if launch.is_command and not has_stopped:
        grace.tell_to_stop(draft, slot, move.cause)
        return
    losses.release(draft, slot, move.cause)
    if move.successor:
        seating.seat(draft, draft.slots[move.task], move.successor)


def _has_only_state(draft: Draft, slot: Slot) -> bool:
    """Whether the holder has to stay until its script's state is elsewhere. A pod that has ended stays for nothing."""
    pod, going = draft.observed.pods.get(slot.member), leaving(draft)
    # With no room for a successor and no peer gone yet, waiting would hold the group up for ever.
    if draft.is_tight(slot.job) and all(each.member in going for each in draft.active_slots(slot.job)):
        return False
    return bool(pod and not pod.ending) and memory.is_only_holder(draft, slot, going | {slot.member})


def _state_would_be_lost(draft: Draft, slot: Slot) -> bool:
    """A holder of an `Elastic` state goes only while all its peers hold it too."""
    report = draft.observed.report(slot.member)
    return bool(report and report.has_state and (draft.observed.lacking_state() or draft.has_changed_membership()))


def _review_successors(draft: Draft) -> None:
    """The holder does not settle until its successor has the copies, so one that cannot take them must not stay."""
    for name, task in list(draft.successions.items()):
        slot, report = draft.slots[task], draft.observed.report(name)
        is_needed = slot.is_active and (not slot.member or reason_to_go(draft, slot))
        if not is_needed or draft.is_outdated(draft.members[name]) or draft.observed.notice(name):
            # It would miss later writes, so it cannot go back to being a spare.
            retire(draft, name, Cause(Reason.UNNEEDED, "it was a successor that is no longer needed"))
        elif report and report.incarnation != slot.successor_incarnation:
            draft.end_succession(name)


def _goes_in_turn(draft: Draft, move: _Move) -> bool:
    """Moves without a successor would otherwise all be made at once."""
    is_chosen = not _imposed(draft, draft.slots[move.task])
    return move.cause.reason is Reason.ROLLED or (is_chosen and draft.is_tight(move.task.job))


def _may_roll(draft: Draft) -> bool:
    """A roll waits while any task is down or stopping, apart from outdated ones, which the roll itself may cure."""
    slots = draft.active_slots()
    is_blocked = any(
        slot.grace or slot.drain or (not slot.incarnation and reason_to_go(draft, slot) != ROLLED) for slot in slots
    )
    return not is_blocked and not draft.has_changed_membership()
