"""Keeps one coordinator. Where its replacement is planned, the successor runs before it goes."""

from eagerfleet_operator.planner import budgets, losses, nodes
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.planner.retiring import retire
from eagerfleet_operator.state.launch import COORDINATOR
from eagerfleet_operator.state.members import Member, MemberState
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_proto.stubs.control_pb2 import CONTACT_SILENT


def judge(draft: Draft) -> None:
    """Retires a coordinator, or the successor of one, that is lost."""
    for number, member in enumerate(_coordinators(draft)):
        if cause := losses.judge_pod(draft, member) or (None if number else _reason_for_loss(draft, member)):
            retire(draft, member.name, cause)
            draft.warn(Reason.COORDINATOR_LOST, f"the coordinator ({member.name}): {cause.message}")
            budgets.count_start_failure(draft, member, cause)


def keep(draft: Draft) -> None:
    """Adds a coordinator if there is none, or a successor for one that has to go."""
    for member in _coordinators(draft):
        # Locally, two cannot share the port, and a queue admits one.
        needs_no_successor = member.state is MemberState.STARTING or draft.observed.is_local or draft.record.is_queued
        if needs_no_successor and (cause := _reason_to_go(draft, member)):
            retire(draft, member.name, cause)
    current, successor, *_ = *_coordinators(draft), None, None
    cause = _reason_to_go(draft, current) if current else None
    pod = draft.observed.pods.get(successor.name) if successor else None
    if successor and not cause:
        retire(draft, successor.name, Cause(Reason.UNNEEDED, "it was a successor that is no longer needed"))
    elif current and cause and pod and pod.address:
        retire(draft, current.name, cause)
        draft.note(cause.reason, f"replacing the coordinator: {cause.message}")
    elif (not current or (cause and not successor)) and budgets.may_enlist(
        draft, COORDINATOR, draft.wanted[COORDINATOR]
    ):
        draft.enlist(COORDINATOR, draft.wanted[COORDINATOR], is_urgent=not current)


def _coordinators(draft: Draft) -> list[Member]:
    """The one in office, and then any successor."""
    return [member for member in draft.members.values() if member.is_coordinator]


def _reason_to_go(draft: Draft, member: Member) -> Cause | None:
    if draft.is_outdated(member):
        return Cause(Reason.ROLLED, "its template changed")
    is_only_hope = member.state is MemberState.STARTING and _coordinators(draft) == [member]
    return None if is_only_hope else draft.observed.notice(member.name)


def _reason_for_loss(draft: Draft, member: Member) -> Cause | None:
    observed = draft.observed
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
