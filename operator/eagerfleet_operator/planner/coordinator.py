"""Decides when the coordinator has to be replaced."""

from eagerfleet_operator.planner import budgets, losses, nodes
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.state.members import Member, MemberState
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_proto.stubs.control_pb2 import CONTACT_SILENT


def judge(draft: Draft) -> None:
    """Retires a coordinator that is lost, or whose template has changed."""
    member = draft.record.coordinator
    if not member:
        return
    if cause := _reason_for_loss(draft, member):
        retire(draft, member.name, cause)
        draft.warn(Reason.COORDINATOR_LOST, f"the coordinator ({member.name}): {cause.message}")
        budgets.count_start_failure(draft, member, cause)
    elif draft.is_outdated(member):
        retire(draft, member.name, Cause(Reason.ROLLED, "its template changed"))
        draft.note(Reason.ROLLED, "replacing the coordinator, whose template changed")


def _reason_for_loss(draft: Draft, member: Member) -> Cause | None:
    observed = draft.observed
    if cause := losses.judge_pod(draft, member):
        return cause
    if member.state is MemberState.HOLDING and member.name in observed.refusing:
        return Cause(Reason.GONE, "its port refuses connections")
    if observed.coordinator == CONTACT_SILENT and _is_silence_confirmed(draft, member):
        nodes.give_up(draft, draft.node_of(member))
        return Cause(Reason.SILENT, f"silent for {draft.spec.failure_timeout}")
    return None


def _is_silence_confirmed(draft: Draft, member: Member) -> bool:
    """Whether the fault is the coordinator's. An operator that cannot reach any pod hears the same silence."""
    observed, pod = draft.observed, draft.observed.pods.get(member.name)
    if observed.is_local or (pod and pod.is_node_unready):
        return True
    # We have never reached this one, although its kubelet has just started it. Another would fare no better.
    if member.state is MemberState.STARTING:
        return False
    # With all members on one node there is nobody else to ask. A mistake costs one coordinator, by the rule above.
    places = {draft.node_of(each) for each in draft.members.values() if each.state is not MemberState.STARTING}
    return bool(observed.answering) or len(places) == 1
