"""Which nodes count as lost. Kubernetes calls a dead node Ready for about 50 s, and would send new pods there."""

from dataclasses import replace

from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.members import Member, MemberState
from eagerfleet_operator.state.reasons import Reason
from eagerfleet_proto.stubs.control_pb2 import CONTACT_HEARD

AVOID_SECONDS = 600.0


def give_up(draft: Draft, node: str) -> None:
    """Keeps new pods off the node, unless some member there still answers."""
    lost = draft.record.lost_nodes
    if node and node not in lost and node not in live(draft):
        draft.record = replace(draft.record, lost_nodes=lost | {node: draft.now})
        draft.warn(Reason.AVOIDING_NODE, f"nothing on node {node} answers; new pods keep off it")


def trust(draft: Draft, nodes: set[str]) -> None:
    """Lets new pods go to these nodes again."""
    lost = {node: time for node, time in draft.record.lost_nodes.items() if node not in nodes}
    draft.record = replace(draft.record, lost_nodes=lost)


def trust_recovered(draft: Draft) -> None:
    """Trusts the lost nodes that answer again, and those that have been avoided for long enough."""
    if lost := draft.record.lost_nodes:
        expired = {node for node, time in lost.items() if draft.is_due_else_wake(time + AVOID_SECONDS)}
        trust(draft, expired | live(draft))


def follow_verdicts(draft: Draft) -> None:
    """Gives up the nodes whose kernel answers nobody, and notes those that take new pods despite a notice."""
    observed = draft.observed
    for node in sorted(observed.dead_nodes):
        give_up(draft, node)
    shunned = set(draft.record.shunned_nodes) & observed.notices.keys()
    if observed.notices:
        starting = (each for each in draft.members.values() if each.state is MemberState.STARTING)
        shunned |= {draft.node_of(each) for each in starting if observed.notice(each.name)}
    draft.record = replace(draft.record, shunned_nodes=tuple(sorted(shunned)))


def live(draft: Draft) -> set[str]:
    """The nodes from which something answers."""
    observed, in_office = draft.observed, draft.observed.record.coordinator

    def is_alive(member: Member) -> bool:
        contact = observed.coordinator if member == in_office else observed.contact(member.name)
        return contact == CONTACT_HEARD or member.name in observed.answering

    heard = {draft.node_of(member) for member in draft.members.values() if is_alive(member)}
    return (heard | observed.live_nodes) - observed.dead_nodes
