"""The decisions that need no network: the table, barriers, lineups and the choice of keepers."""

import pytest

from eagerfleet_proto import rpc
from eagerfleet_proto.control.coordination_rpc import MAX_GROUP_SIZE, MAX_KEY_BYTES, MAX_VALUE_BYTES
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs.coordination_pb2 import TableUpdate
from eagerfleet_worker.common.refusal import Refusal
from eagerfleet_worker.coordinator.coordination import keys as key_rules
from eagerfleet_worker.coordinator.coordination import receipts
from eagerfleet_worker.coordinator.coordination.barriers import MAX_OPEN_BARRIERS, Barriers, find_losses
from eagerfleet_worker.coordinator.coordination.keepers import choose_agents
from eagerfleet_worker.coordinator.coordination.lineups import Lineups
from eagerfleet_worker.coordinator.coordination.table import BARRIERS, BUDGETS, KEYS, RECEIPTS, Table
from tests.coordination.memberships import changed, workers

A, B, C = (Task("worker", number) for number in range(3))
ALL = frozenset([A, B, C])


def code_of(call, *arguments, **options):
    with pytest.raises(Refusal) as refusal:
        call(*arguments, **options)
    return refusal.value.code


def test_a_retry_that_is_older_than_all_receipts_is_refused_and_not_applied():
    table, applied = Table(), []
    for ticket in range(BUDGETS[RECEIPTS] // 80):
        receipts.apply_once(table, ticket, 0, 100.0, lambda: None)
    assert code_of(receipts.apply_once, table, 0, 11, 110.0, lambda: applied.append("old")) == Code.UNKNOWN
    for _ in range(2):
        receipts.apply_once(table, 2**63, 5, 110.0, lambda: applied.append("recent"))
    assert applied == ["recent"]


def test_deleting_a_directory_looks_at_few_other_keys_and_spares_its_neighbours():
    class Watched(str):
        looks = 0

        def __lt__(self, other):
            Watched.looks += 1
            return super().__lt__(other)

        def startswith(self, *arguments):
            Watched.looks += 1
            return super().startswith(*arguments)

    table = Table()
    for key in [*(f"b/{number}" for number in range(3000)), "a", "a/1", "a/1/2", "a.", "a0", "a-/1"]:
        table.put(KEYS, Watched(key), b"")
    Watched.looks = 0
    key_rules.delete(table, "a")
    assert 0 < Watched.looks < 100
    assert table.keys_below("")[:4] == ["a-/1", "a.", "a0", "b/0"]


def test_keys_and_values_have_limits():
    assert key_rules.normalize("//a//b/") == "a/b"
    assert key_rules.normalize("k" * MAX_KEY_BYTES)
    for key in ("", "//", "é" * (MAX_KEY_BYTES // 2 + 1)):
        assert code_of(key_rules.normalize, key) == Code.INVALID_ARGUMENT
    assert code_of(key_rules.insert, Table(), "a", bytes(MAX_VALUE_BYTES + 1), overwrite=False) == Code.INVALID_ARGUMENT


def test_a_full_table_refuses_loses_nothing_and_takes_more_after_a_delete():
    keys, value = Table(), bytes(MAX_VALUE_BYTES)
    for number in range(7):
        keys.put(KEYS, str(number), value)
    assert code_of(keys.put, KEYS, "more", value) == Code.RESOURCE_EXHAUSTED
    keys.put(KEYS, "0", value)
    keys.delete(KEYS, "1")
    keys.put(KEYS, "more", value)
    assert sorted(keys[KEYS]) == [*"023456", "more"]


def test_the_oldest_barriers_make_room():
    outcomes = Table()
    for name in "abc":
        outcomes.put(BARRIERS, name, bytes(BUDGETS[BARRIERS] // 3), evicts=True)
    assert list(outcomes[BARRIERS]) == ["b", "c"]


@pytest.mark.parametrize("value_size", [200, 100_000])
def test_a_full_table_fits_into_one_message(value_size):
    full = Table()
    for space, budget in BUDGETS.items():
        for number in range(budget // value_size):
            try:
                full.put(space, str(number), bytes(value_size))
            except Refusal:
                break
    assert sum(BUDGETS.values()) * 0.8 < TableUpdate(entries=full.entries()).ByteSize() < rpc.MAX_CONTROL_MESSAGE_BYTES


def test_a_barrier_passes_once_all_have_come_and_its_name_is_free_again():
    ended = []
    barriers = Barriers(ended.append)
    for ticket, task in enumerate([A, A, B]):
        assert barriers.arrive("b", ALL, task, ticket).outcome is None
    passed = barriers.arrive("b", ALL, C, 3)
    assert (ended, passed.outcome.code, sorted(passed.outcome.tickets)) == ([passed], Code.OK, [1, 2, 3])
    assert barriers.arrive("b", ALL, A, 4).outcome is None


def test_a_barrier_refuses_outsiders_other_tasks_and_too_many():
    barriers = Barriers(lambda _: None)
    assert code_of(barriers.arrive, "b", frozenset([A, B]), C, 1) == Code.INVALID_ARGUMENT
    for number in range(MAX_OPEN_BARRIERS):
        barriers.arrive(str(number), ALL, A, 1)
    assert code_of(barriers.arrive, "0", frozenset([A, B]), B, 1) == Code.INVALID_ARGUMENT
    assert code_of(barriers.arrive, "one more", ALL, A, 1) == Code.RESOURCE_EXHAUSTED
    assert len(barriers.arrive("0", ALL, B, 2).arrived) == 2


@pytest.mark.parametrize(
    ("change", "losses"),
    [
        ({"incarnation": 0, "loss": "evicted"}, {C: "evicted"}),
        ({"incarnation": 99}, {C: "it was restarted"}),
        ({"incarnation": 0, "is_finished": True}, {C: "it has finished"}),
        ({"is_leaving": True}, {}),
    ],
)
def test_what_counts_as_a_loss(change, losses):
    assert find_losses(workers(3), changed(workers(3), 2, **change)) == losses


def test_a_first_start_is_no_loss_and_scaling_down_is():
    assert find_losses(changed(workers(3), 2, incarnation=0), workers(3)) == {}
    assert find_losses(workers(3), workers(2)) == {C: "it was scaled away"}


def test_a_loss_fails_only_the_barriers_that_it_concerns():
    barriers = Barriers(lambda _: None)
    concerned, other = barriers.arrive("all", ALL, A, 1), barriers.arrive("two", frozenset([A, B]), A, 2)
    barriers.lose({C: "evicted"}, workers(3))
    assert (concerned.outcome.lost_task, other.outcome) == ("worker/2", None)
    assert concerned.outcome.untold == [workers(3).slots[B].incarnation]


def apply(lineups, tasks, membership):
    applicants = [lineups.apply(task, membership.epoch, f"host:{task.number}", membership) for task in tasks]
    for applicant in applicants:
        applicant.calls += 1
    lineups.form("worker", membership)
    return applicants


def test_a_group_waits_for_the_successor_of_an_applicant():
    lineups, later = Lineups(), changed(workers(3), 0, incarnation=99)
    apply(lineups, [A], workers(3))
    second, _ = apply(lineups, [B, C], later)
    assert (second.lineup, lineups.to_blame("worker", later)) == (None, [A])
    apply(lineups, [A], later)
    assert [peer.incarnation for peer in second.lineup.peers] == [99, 2, 3]


@pytest.mark.parametrize("flag", ["is_leaving", "is_finished"])
def test_a_group_leaves_out_those_who_are_going(flag):
    first, _ = apply(Lineups(), [A, C], changed(workers(3), 1, **{flag: True}))
    assert [peer.index for peer in first.lineup.peers] == [0, 2]
    assert first.lineup.has_finished_tasks == (flag == "is_finished")


def test_a_job_can_be_too_large_for_a_group():
    assert code_of(Lineups().apply, A, 1, "host:1", workers(MAX_GROUP_SIZE + 1)) == Code.RESOURCE_EXHAUSTED


def test_keepers_are_few_and_on_different_nodes():
    membership = changed(changed(workers(1000), 500, node="second"), 0, member="")
    assert [agent.member for agent in choose_agents(membership, 3)] == ["member-1", "member-500", "member-2"]
    assert choose_agents(membership, 8)[:3] == choose_agents(membership, 3)
