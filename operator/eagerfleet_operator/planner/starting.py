"""Starts a Cluster once it may run, and stops it gracefully when it is suspended or halted, or meets a deadline."""

from dataclasses import replace

from eagerfleet_operator.planner import ending, grace, progress, restarts, rolls
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.state.lifecycle import Queued, Starting, Stopping, Suspended
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.training import Resume
from eagerfleet_proto.control.version import PROTOCOL

SUSPENDED = Cause(Reason.SUSPENDED, "the Cluster was suspended")


def start_or_stop(draft: Draft) -> None:
    """Takes every step between the states `Queued`, `Starting`, `Stopping` and `Suspended` that is due."""
    is_suspended = draft.spec.suspend
    halt = SUSPENDED if is_suspended else draft.observed.halt
    may_run = not halt
    if draft.record.is_active and halt:
        ending.begin_stopping(draft, Stopping(halt))
    if isinstance(draft.record.state, Stopping):
        _stop(draft, draft.record.state)
    state = draft.record.state
    is_idle = isinstance(state, Queued | Suspended) or (isinstance(state, Stopping) and _has_stopped(draft, may_run))
    if is_idle and may_run:
        _start(draft)
    elif is_idle:
        draft.enter(Suspended() if is_suspended else Queued())


def _start(draft: Draft) -> None:
    # No old pod is left, so this is the one moment at which a Cluster can move to another image and protocol.
    record = draft.record
    image = draft.observed.image or record.default_image
    if (record.default_image, record.protocol) != (image, PROTOCOL):
        draft.note(Reason.UPGRADED, f"coordinators and agents now come from {image}")
    draft.record = replace(record, state=Starting(draft.now), default_image=image, protocol=PROTOCOL)
    draft.record = replace(draft.record, resume=Resume(), goodput=None)
    rolls.adopt_all(draft)
    for slot in draft.active_slots():
        draft.put(replace(slot, address="", vacant_since=draft.now, has_had_state=False))
    restarts.begin_first_attempt(draft)


def _stop(draft: Draft, state: Stopping) -> None:
    """Servers and the coordinator stay until all commands have stopped, since a save can need them."""
    cause = state.cause
    for member in draft.standbys():
        retire(draft, member.name, cause)
    if not grace.stop_in_order(draft, list(draft.slots.values()), cause):
        return
    progress.remember_last_step(draft)
    if state.is_final:
        ending.end(draft, "Failed", cause)
        return
    for member in list(draft.members.values()):
        if not (member.is_coordinator and draft.observed.is_local):
            retire(draft, member.name, cause)
    if not draft.observed.is_local:
        # Every program starts afresh, and inserts its keys again. A variable's value cannot be made again so.
        if draft.record.ledger.has_keys:
            draft.warn(cause.reason, "the Cluster's keys go with its tasks")
        draft.record = replace(draft.record, ledger=draft.record.ledger.without_keys())


def _has_stopped(draft: Draft, may_run: bool) -> bool:
    # A pod that cannot be deleted keeps the Cluster from being called suspended, but not from starting again.
    is_empty = not draft.stopping and not any(slot.member for slot in draft.slots.values())
    return is_empty and (may_run or draft.observed.pods.keys() <= draft.members.keys())
