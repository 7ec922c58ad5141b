"""Who should keep the table, and whether those that were found have all of it. No I/O."""

import heapq
from collections.abc import Container, Mapping
from typing import NamedTuple

from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs.control_pb2 import Slot
from eagerfleet_proto.stubs.coordination_pb2 import Keepers, Kept, TableUpdate
from eagerfleet_worker.coordinator.coordination.table import NOTES

KEEPERS = 3
COPIES = 2
PLACE = (NOTES, "keepers")


class Agent(NamedTuple):
    """A member's agent, as a possible keeper of the table."""

    member: str
    address: str


OPERATOR = Agent(tokens.OPERATOR, "")


def choose_agents(membership: Membership, count: int, apart_from: Container[str] = ()) -> list[Agent]:
    """The agents best suited to keep the table: on different nodes, and with low indices, which scaling spares."""

    def preference(slot: Slot) -> tuple[bool, int, str]:
        return slot.is_leaving, slot.index, slot.job

    held = [slot for slot in membership.slots.values() if slot.member and slot.agent_address]
    running = [slot for slot in held if not slot.is_finished] or held
    running = [slot for slot in running if slot.member not in apart_from]
    first_on_node: dict[str, Slot] = {}
    for slot in sorted(running, key=preference):
        first_on_node.setdefault(slot.node, slot)
        if len(first_on_node) == KEEPERS:
            break
    slots = [*first_on_node.values(), *heapq.nsmallest(count, running, key=preference)]
    return list(dict.fromkeys(Agent(slot.member, slot.agent_address) for slot in slots))[:count]


def copies_needed(membership: Membership) -> int:
    """How many keepers must hold a write. A vacant slot counts, so writes wait for its next holder."""
    return max(min(COPIES, sum(not slot.is_leaving for slot in membership.slots.values())), 1)


def choose_keepers(membership: Membership) -> list[Agent]:
    """The best agents. A finished task has none, so the operator stands in where too few tasks are left."""
    unfinished = sum(not slot.is_finished for slot in membership.slots.values())
    return choose_agents(membership, KEEPERS) + ([OPERATOR] if unfinished < copies_needed(membership) else [])


def choose_without(membership: Membership, departing: Container[str]) -> list[Agent]:
    """Keepers who can do without those members, the operator among them if need be. Empty if there are too few."""
    chosen, needed = choose_agents(membership, KEEPERS, departing), copies_needed(membership)
    chosen += [OPERATOR] if len(chosen) < needed else []
    return chosen if len(chosen) >= needed else []


def newest(answers: Mapping[Agent, Kept]) -> TableUpdate:
    """The latest table among the answers to a claim."""
    tables = (kept.table for kept in answers.values())
    return max(tables, key=lambda table: (table.term, table.version), default=TableUpdate())


def listed_in(table: TableUpdate) -> Keepers:
    """The keepers that a table names. No table names none."""
    return Keepers.FromString(next((each.value for each in table.entries if (each.space, each.key) == PLACE), b""))


def have_all_writes(answers: Mapping[Agent, Kept]) -> bool:
    """Whether the keepers that did not answer are too few to have acknowledged a write by themselves."""
    listed = listed_in(newest(answers))
    # An agent keeps its copy for life. An operator without one may have restarted.
    found = {agent.member for agent, kept in answers.items() if agent != OPERATOR or kept.table.term}
    return len(set(listed.members) - found) < listed.needed
