import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eagerfleet_proto.control.membership import Membership, MissedUpdateError, Task
from eagerfleet_proto.stubs.control_pb2 import Job, Slot
from eagerfleet_proto.tensorflow import serverdef
from eagerfleet_worker.agent.peers import neighbours


def membership(epoch, jobs):
    slots = {
        Task(job, n): Slot(job=job, index=n, incarnation=each)
        for job, held in jobs.items()
        for n, each in enumerate(held)
    }
    return Membership("uid", epoch, {job: Job(name=job, size=len(held)) for job, held in jobs.items()}, slots)


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.dictionaries(st.sampled_from("abc"), st.lists(st.integers(0, 2), min_size=1, max_size=3)), min_size=1)
)
def test_changes_bring_a_receiver_to_the_same_membership_and_old_epochs_are_dropped(history):
    sent = held = Membership()
    for epoch, jobs in enumerate(history, 1):
        current = membership(epoch, jobs)
        update = current.changes_since(sent)
        assert all(sent.slots.get(Task(slot.job, slot.index)) != slot for slot in update.slots)
        held = held.apply(update)
        assert held == current
        assert held.apply(membership(epoch - 1, {"z": [1]}).changes_since(Membership())) is held
        sent = current


def test_a_gap_is_noticed():
    with pytest.raises(MissedUpdateError):
        membership(1, {"a": [1]}).apply(membership(3, {"a": [2]}).changes_since(membership(2, {"a": [2]})))


def test_each_task_probes_three_and_is_probed_by_three():
    whole = membership(1, {"a": [1], "b": [1] * 100, "c": [1, 1]})
    assert sorted(peer for task in whole.slots for peer in neighbours(whole, task)) == sorted(3 * list(whole.slots))
    assert neighbours(membership(1, {"a": [1]}), Task("a", 0)) == []


def test_replacing_a_task_changes_its_address_alone_in_a_copy():
    addresses = {Task("ps", 0): "p:1", Task("worker", 0): "w:1", Task("worker", 2): "w:2"}
    original = serverdef.server_def(addresses, Task("ps", 0))
    replaced = serverdef.with_task_replaced(original, Task("worker", 2), "new:1")
    assert replaced == serverdef.server_def(addresses | {Task("worker", 2): "new:1"}, Task("ps", 0)) != original
    with pytest.raises(ValueError, match="worker/1"):
        serverdef.with_task_replaced(original, Task("worker", 1), "new:1")
