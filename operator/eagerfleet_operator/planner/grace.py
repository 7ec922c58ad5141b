"""Tells commands to stop, and learns when they have. A slot's next command never starts before that."""

from collections.abc import Iterable
from dataclasses import replace

from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.members import Grace, Slot
from eagerfleet_operator.state.reasons import Cause, Reason

# The shortest grace period of a deletion that still waits for the pod's node.
FORCED_SECONDS = 1
# For a kubelet to act.
KILL_SECONDS = 2.0
# For a kubelet to find that the sidecar of an entrypoint wants it ended.
LIVENESS_SECONDS = 4.0


def tell_to_stop(draft: Draft, slot: Slot, cause: Cause) -> None:
    """Begins the grace period of the slot's command, if it has one that has not been told."""
    if draft.launch_in(slot).is_command and not slot.has_stopped and not slot.grace:
        draft.put(replace(slot, grace=Grace(cause, draft.record.epoch + 1)))


def kill(draft: Draft, slot: Slot, cause: Cause) -> None:
    """Has the holder's pod deleted at once. For a command that its agent cannot be relied on to end."""
    if not slot.is_being_killed:
        grace = Grace(cause, draft.record.epoch + 1, is_forced=True)
        draft.put(replace(slot.stopped(cause.message), grace=grace))


def stop_in_order(draft: Draft, slots: Iterable[Slot], cause: Cause) -> bool:
    """Tells commands to stop, and servers only after the others, who need them to save. True once all have stopped."""
    jobs = {task.job for task in draft.slots}
    running = [slot for slot in slots if draft.launch_in(slot).is_command and not slot.has_stopped]
    for slot in [each for each in running if not roles.never_ends(each.job, jobs)] or running:
        tell_to_stop(draft, slot, cause)
    return not running


def follow(draft: Draft) -> None:
    """Ends the grace period of each command that has stopped."""
    for slot in list(draft.slots.values()):
        if not (grace := slot.grace) or grace.is_over:
            continue
        if grace.deadline is None and _is_delivered(draft, slot, grace):
            seconds = FORCED_SECONDS if grace.is_forced else draft.launch_in(slot).grace_seconds
            grace = replace(grace, deadline=draft.now + seconds)
        if _has_ended(draft, slot, grace):
            slot, grace = slot.stopped(grace.cause.message), replace(grace, is_over=True)
        draft.put(replace(slot, grace=grace))


def is_running_on(draft: Draft, slot: Slot) -> bool:
    """Whether the slot's agent says that its command runs, as it does for a moment after a forced deletion."""
    report, launch = draft.observed.report(slot.member), draft.launch_in(slot)
    pod = draft.observed.pods.get(slot.member)
    # Any other ending is that of its processes, and the report is merely older.
    if pod and pod.ending and pod.ending.reason not in (Reason.DELETED, Reason.EVICTED):
        return False
    return bool(report and report.incarnation) and launch.is_command and not launch.runs_entrypoint


def _is_delivered(draft: Draft, slot: Slot, grace: Grace) -> bool:
    report, pod = draft.observed.report(slot.member), draft.observed.pods.get(slot.member)
    if pod and (pod.is_stopped or pod.grace_seconds is not None):
        return not grace.is_forced or pod.is_stopped or (pod.grace_seconds or 0) <= FORCED_SECONDS
    is_agents_job = not grace.is_forced and not draft.launch_in(slot).runs_entrypoint
    return is_agents_job and report is not None and report.epoch >= grace.epoch


def _has_ended(draft: Draft, slot: Slot, grace: Grace) -> bool:
    sighting, pod = draft.observed.sightings.get(slot.member), draft.observed.pods.get(slot.member)
    is_entrypoint = draft.launch_in(slot).runs_entrypoint
    if sighting and sighting.report.stopped_epoch >= grace.epoch and not is_entrypoint:
        return True
    # In other cases a pod that ends before its agent has spoken is a loss, which planner/losses.py judges.
    goes_by_pod = is_entrypoint or grace.is_forced or not draft.record.is_active
    if goes_by_pod and (not pod or pod.ending) and not is_running_on(draft, slot):
        return True
    # Its kubelet may be cut off and know nothing of a deletion. Its agent then pauses it within the timeout.
    cut_off_seconds = 0.0 if slot.node in draft.record.lost_nodes else draft.timeout
    # An entrypoint cannot be paused. Its kubelet ends it, but with the pod's whole grace period.
    cut_off_seconds += LIVENESS_SECONDS + draft.launch_in(slot).grace_seconds if is_entrypoint else 0.0
    return grace.deadline is not None and draft.is_due_else_wake(grace.deadline + cut_off_seconds + KILL_SECONDS)
