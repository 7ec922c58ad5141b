"""Decides which members are lost, and on what evidence."""

from dataclasses import replace

from eagerfleet_operator.planner import budgets, grace, nodes, restarts
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.state.members import Member, MemberState, Slot
from eagerfleet_operator.state.observed import Pod
from eagerfleet_operator.state.reasons import CUT_OFF, Cause, Reason
from eagerfleet_operator.state.record import Failure
from eagerfleet_proto.stubs.control_pb2 import CONTACT_HEARD, CONTACT_QUIET, CONTACT_SILENT

BRAKE_TIMEOUTS = 3
# For a kubelet to take up a pod, and for a running agent to register.
MIN_CLAIM_SECONDS = 15.0
REGISTER_SECONDS = 300.0

GONE = Cause(Reason.GONE, "its agent's stream closed and its port refuses connections")


def judge_members(draft: Draft) -> None:
    """Retires every holder and standby that is lost."""
    done = {
        slot.member for slot in draft.slots.values() if slot.has_stopped or slot.fatal_failure or slot.is_being_killed
    }
    members = [member for member in draft.members.values() if not member.is_coordinator and member.name not in done]
    is_braking = _brake(draft, [member for member in members if member.state is not MemberState.STARTING])
    for member in members:
        cause = judge_pod(draft, member) or _judge_agent(draft, member, is_braking)
        # A restart of the group may have retired it in the meantime.
        if not cause or member.name not in draft.members:
            continue
        if slot := draft.slot_of(member.name):
            vacate(draft, slot, cause)
        else:
            retire(draft, member.name, cause)
            draft.warn(cause.reason, f"a standby of {member.job} ({member.name}): {cause.message}")
            budgets.count_start_failure(draft, member, cause)


def vacate(draft: Draft, slot: Slot, cause: Cause) -> None:
    """Retires the slot's holder, lists that as a failure, and restarts the tasks that depend on it."""
    failure = _log(draft, slot, cause)
    if _may_still_run(draft, slot, cause):
        grace.kill(draft, slot, cause)
    else:
        retire(draft, slot.member, cause)
    if cause.is_own and not slot.grace:
        budgets.charge(draft, failure)
    restarts.after_loss(draft, slot, cause)


def release(draft: Draft, slot: Slot, cause: Cause) -> None:
    """Retires the holder at the end of a planned stop, which has seen to the tasks that depend on it."""
    _log(draft, slot, cause)
    retire(draft, slot.member, cause)


def _log(draft: Draft, slot: Slot, cause: Cause) -> Failure:
    # An agent that is dead, or has had SIGTERM, cannot say why. Its pod's status will.
    is_vague = cause.reason is Reason.GONE or (cause.reason is Reason.TERMINATED and not draft.observed.is_local)
    return draft.log_failure(slot, cause, is_unexplained=is_vague)


def _may_still_run(draft: Draft, slot: Slot, cause: Cause) -> bool:
    """A frozen agent does not pause its command, and an entrypoint that is cut off is ended only by its kubelet."""
    launch, pod = draft.launch_in(slot), draft.observed.pods.get(slot.member)
    if not launch.is_command or not pod or pod.ending:
        return False
    return launch.runs_entrypoint or cause.reason is Reason.SILENT


def judge_pod(draft: Draft, member: Member) -> Cause | None:
    """Why the member is lost, going by its pod alone."""
    pod = draft.observed.pods.get(member.name)
    if not pod:
        return None
    sighting = draft.observed.sightings.get(member.name) if draft.launch(member).runs_entrypoint else None
    if sighting and sighting.report.pauses:
        return CUT_OFF
    if pod.node in draft.observed.dead_nodes:
        return Cause(Reason.NODE_LOST, f"nothing on node {pod.node} answers, not even its kernel")
    slot = draft.slot_of(member.name) if pod.eviction or pod.ending else None
    if slot and grace.is_running_on(draft, slot):
        return None
    if pod.eviction and (pod.ending or not slot):
        return pod.eviction
    if pod.ending or member.state is not MemberState.STARTING:
        return pod.ending
    return _judge_start(draft, member, pod)


def _runs_its_engine(draft: Draft, member: Member) -> bool:
    """Whether the member holds a slot, and its agent runs the engine itself."""
    return draft.slot_of(member.name) is not None and not draft.launch(member).runs_entrypoint


def _should_try_anywhere(draft: Draft, member: Member) -> bool:
    """A node whose end is announced stays shunned, unless a slot is empty."""
    if set(member.avoids) - set(draft.record.shunned_nodes):
        return True
    return bool(member.avoids) and any(not slot.member for slot in draft.active_slots(member.job))


def _judge_start(draft: Draft, member: Member, pod: Pod) -> Cause | None:
    if pod.obstacle and pod.obstacle.reason is Reason.UNSCHEDULABLE and _should_try_anywhere(draft, member):
        if not draft.is_due_else_wake(member.created_at + draft.timeout):
            return None
        # A node that we merely suspect is better than none, and Karpenter adds no node for a pod that names any.
        nodes.trust(draft, set(member.avoids))
        return Cause(Reason.UNSCHEDULABLE, f"it fits nowhere while it keeps off {', '.join(member.avoids)}")
    if member.created_at < draft.record.lost_nodes.get(pod.node, 0):
        return Cause(Reason.NODE_LOST, f"it was sent to the lost node {pod.node}")
    if pod.unclaimed_since and draft.is_due_else_wake(pod.unclaimed_since + max(draft.timeout, MIN_CLAIM_SECONDS)):
        nodes.give_up(draft, pod.node)
        return Cause(Reason.NODE_LOST, f"node {pod.node} has not taken it up")
    coordinator = draft.record.coordinator
    can_register = coordinator and not member.is_coordinator and draft.observed.coordinator == CONTACT_HEARD
    if coordinator and can_register and pod.running_since:
        since = max(pod.running_since, coordinator.created_at)
        if draft.is_due_else_wake(since + REGISTER_SECONDS):
            return Cause(Reason.NEVER_REGISTERED, f"it runs, but has not been heard in {REGISTER_SECONDS:g} s")
    return None


def _judge_agent(draft: Draft, member: Member, is_braking: bool) -> Cause | None:
    observed = draft.observed
    contact = observed.contact(member.name)
    if contact == CONTACT_HEARD or observed.coordinator != CONTACT_HEARD:
        return None
    # Only the pod's status tells whether an entrypoint succeeded, or why a standby died, so wait for it a while.
    if member.name in observed.refusing and (contact == CONTACT_SILENT or _runs_its_engine(draft, member)):
        return GONE
    node = draft.node_of(member)
    # A new coordinator need not wait out the whole timeout on a node that was lost before it started.
    lost_at = draft.record.lost_nodes.get(node)
    is_long_lost = lost_at is not None and draft.is_due_else_wake(lost_at + draft.timeout / 2)
    if contact != CONTACT_SILENT and not (is_long_lost and contact == CONTACT_QUIET):
        return None
    if is_braking or member.name not in observed.unanswering or _is_reached_by_a_peer(draft, member):
        return None
    # Only after knocking: it may have been out of touch before its node was cut off, and not be paused yet.
    if node in observed.silent_nodes:
        nodes.give_up(draft, node)
    if node in draft.record.lost_nodes:
        return Cause(Reason.NODE_LOST, f"it fell silent, with all else on node {node}")
    is_alone = not node or node in nodes.live(draft)
    return Cause(Reason.SILENT, f"silent for {draft.spec.failure_timeout}") if is_alone else None


def _is_reached_by_a_peer(draft: Draft, member: Member) -> bool:
    sightings = draft.observed.sightings.values()
    return any(each.contact == CONTACT_HEARD and member.name in each.report.reached for each in sightings)


def _brake(draft: Draft, members: list[Member]) -> bool:
    """Whether to judge nobody by silence for now. When all fall silent at once, the fault is probably our own."""
    observed, until = draft.observed, draft.record.brake_until
    contacts = {observed.contact(member.name) for member in members}
    # All that share one node can well be lost together.
    places = {draft.node_of(member) or member.name for member in members}
    is_all_silent = len(places) > 1 and CONTACT_SILENT in contacts and CONTACT_HEARD not in contacts
    if until is None and not is_all_silent:
        return False
    if until is None:
        until = draft.now + BRAKE_TIMEOUTS * draft.timeout
        draft.warn(Reason.BRAKING, f"all tasks fell silent at once; none is replaced for {until - draft.now:g} s")
    elif CONTACT_HEARD in contacts:
        # They do not all come back in the same instant.
        until = min(until, draft.now + draft.timeout)
    is_over = draft.is_due_else_wake(until)
    is_released = (is_over and not is_all_silent) or contacts == {CONTACT_HEARD}
    draft.record = replace(draft.record, brake_until=None if is_released else until)
    return not is_over
