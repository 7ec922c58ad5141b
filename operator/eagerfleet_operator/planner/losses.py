"""Decides which members are lost, and on what evidence."""

from eagerfleet_operator.planner import budgets, restarts
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.record import COORDINATOR, Cause, Member, Slot
from eagerfleet_proto.stubs.control_pb2 import CONTACT_HEARD, CONTACT_QUIET, CONTACT_SILENT

BRAKE_TIMEOUTS = 3
AVOID_NODE_SECONDS = 600.0
# For a kubelet to take up a pod, and for a running agent to register.
MIN_CLAIM_SECONDS = 15.0
REGISTER_SECONDS = 300.0

GONE = Cause("Gone", "its agent's stream closed and its port refuses connections")
TOLD_TO_STOP = Cause("Terminated", "its agent was told to stop")


def judge_coordinator(draft: Draft) -> None:
    member, observed = draft.record.coordinator, draft.observed
    if not member:
        return
    pod = observed.pods.get(member.name)
    cause = (pod and pod.eviction) or _judge_pod(draft, member)
    if not cause and member.agent_address and member.name in observed.refusing:
        cause = Cause("Gone", "its port refuses connections")
    if not cause and observed.coordinator == CONTACT_SILENT:
        cause = Cause("Silent", f"silent for {draft.spec.failure_timeout}")
        _give_up_node(draft, member)
    if not cause and member.template != draft.templates[COORDINATOR]:
        del draft.members[member.name]
        draft.note("Rolled", "replacing the coordinator, whose template changed")
    if cause:
        del draft.members[member.name]
        draft.warn("CoordinatorLost", f"the coordinator ({member.name}): {cause.message}")
        budgets.count_setback(draft, member, cause)


def judge_members(draft: Draft) -> None:
    holdings = draft.holdings()
    done = {name for name, slot in holdings.items() if slot.is_finished or slot.verdict}
    members = [member for member in draft.members.values() if member.job != COORDINATOR and member.name not in done]
    _trust_nodes_again(draft)
    is_braking = _brake(draft, [member for member in members if member.agent_address])
    for member in members:
        cause = _judge_pod(draft, member) or _judge_agent(draft, member, is_braking)
        # A joint restart may have retired it in the meantime.
        if not cause or member.name not in draft.members:
            continue
        if member.name in holdings:
            vacate(draft, draft.slots[holdings[member.name].task], cause)
        else:
            del draft.members[member.name]
            draft.warn(cause.reason, f"a standby of {member.job} ({member.name}): {cause.message}")
            budgets.count_setback(draft, member, cause)


def vacate(draft: Draft, slot: Slot, cause: Cause) -> None:
    """Takes the slot from its holder, which is thereby fenced."""
    draft.log_failure(
        slot, cause, is_unexplained=cause is GONE or (cause is TOLD_TO_STOP and not draft.observed.is_local)
    )
    restarts.unseat(draft, slot, cause.message)
    if cause.is_own:
        budgets.charge(draft, slot.task, cause)
    restarts.restart_dependents(draft, slot, is_innocent=not cause.is_own)


def _judge_pod(draft: Draft, member: Member) -> Cause | None:
    pod = draft.observed.pods.get(member.name)
    if not pod:
        return None
    # Any other holder that is evicted serves on until its successor is warm.
    if pod.eviction and (pod.ending or member.is_pinned or not _holds_slot(draft, member)):
        return pod.eviction
    if pod.ending or member.agent_address:
        return pod.ending
    if pod.obstacle and pod.obstacle.reason == "Unschedulable" and member.avoids:
        return _judge_avoidance(draft, member)
    if pod.node in draft.record.lost_nodes and member.created_at < draft.record.lost_nodes[pod.node]:
        return Cause("NodeLost", f"it was sent to the lost node {pod.node}")
    if pod.unclaimed_since and draft.has_come(pod.unclaimed_since + max(draft.timeout, MIN_CLAIM_SECONDS)):
        _give_up_node(draft, member)
        return Cause("NodeLost", f"node {pod.node} has not taken it up")
    is_awaited = pod.running_since and (member.job == COORDINATOR or draft.observed.coordinator == CONTACT_HEARD)
    if is_awaited and draft.has_come(max(pod.running_since or 0, _coordinator_since(draft)) + REGISTER_SECONDS):
        return Cause("NeverRegistered", f"it runs, but has not been heard in {REGISTER_SECONDS:g} s")
    return None


def _holds_slot(draft: Draft, member: Member) -> bool:
    return any(slot.member == member.name for slot in draft.slots.values())


def _coordinator_since(draft: Draft) -> float:
    return draft.record.coordinator.created_at if draft.record.coordinator else draft.now


def _judge_avoidance(draft: Draft, member: Member) -> Cause | None:
    """A node that we merely suspect is better than none."""
    if not draft.has_come(member.created_at + draft.timeout):
        return None
    draft.amend(lost_nodes={node: time for node, time in draft.record.lost_nodes.items() if node not in member.avoids})
    return Cause("Unschedulable", f"it fits nowhere while it keeps off {', '.join(member.avoids)}")


def _judge_agent(draft: Draft, member: Member, is_braking: bool) -> Cause | None:
    observed = draft.observed
    contact = observed.contact(member.name)
    if contact == CONTACT_HEARD or observed.coordinator != CONTACT_HEARD:
        return None
    # Only the pod's status tells whether an entrypoint succeeded, or why a standby died, so it gets the time to.
    if member.name in observed.refusing and (
        contact == CONTACT_SILENT or (not member.is_pinned and _holds_slot(draft, member))
    ):
        return GONE
    node = _node_of(draft, member)
    is_on_lost_node = node in draft.record.lost_nodes
    if contact != CONTACT_SILENT and not (is_on_lost_node and contact == CONTACT_QUIET):
        return None
    if is_braking or member.name not in observed.unanswering or _is_vouched_for(draft, member):
        return None
    _give_up_node(draft, member)
    if node in draft.record.lost_nodes:
        return Cause("NodeLost", f"it fell silent, with all else on node {node}")
    return Cause("Silent", f"silent for {draft.spec.failure_timeout}")


def _is_vouched_for(draft: Draft, member: Member) -> bool:
    sightings = draft.observed.sightings.values()
    return any(each.contact == CONTACT_HEARD and member.name in each.report.reached for each in sightings)


def _node_of(draft: Draft, member: Member) -> str:
    pod = draft.observed.pods.get(member.name)
    return pod.node if pod else ""


def _live_nodes(draft: Draft) -> set[str]:
    observed = draft.observed

    def is_heard(member: Member) -> bool:
        return (observed.coordinator if member.job == COORDINATOR else observed.contact(member.name)) == CONTACT_HEARD

    return {_node_of(draft, member) for member in draft.members.values() if is_heard(member)}


def _give_up_node(draft: Draft, member: Member) -> None:
    node = _node_of(draft, member)
    if node and node not in draft.record.lost_nodes and node not in _live_nodes(draft):
        draft.amend(lost_nodes=draft.record.lost_nodes | {node: draft.now})
        draft.warn("AvoidingNode", f"nothing on node {node} answers; new pods keep off it")


def _trust_nodes_again(draft: Draft) -> None:
    if lost := draft.record.lost_nodes:
        live = _live_nodes(draft)
        kept = {
            node: at for node, at in lost.items() if node not in live and not draft.has_come(at + AVOID_NODE_SECONDS)
        }
        draft.amend(lost_nodes=kept)


def _brake(draft: Draft, members: list[Member]) -> bool:
    """When everything falls silent at once, the fault is more likely the observer's."""
    observed, until = draft.observed, draft.record.brake_until
    contacts = {observed.contact(member.name) for member in members}
    # All that share one node can well be lost together.
    places = {_node_of(draft, member) or member.name for member in members}
    is_all_silent = len(places) > 1 and CONTACT_SILENT in contacts and CONTACT_HEARD not in contacts
    if until is None and not is_all_silent:
        return False
    if until is None:
        until = draft.now + BRAKE_TIMEOUTS * draft.timeout
        draft.warn("Braking", f"all tasks fell silent at once; none is replaced for {until - draft.now:g} s")
    elif CONTACT_HEARD in contacts:
        # They do not all come back in the same instant.
        until = min(until, draft.now + draft.timeout)
    is_over = draft.has_come(until)
    draft.amend(brake_until=None if (is_over and not is_all_silent) or contacts == {CONTACT_HEARD} else until)
    return not is_over
