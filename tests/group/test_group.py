"""`ef.join()` in the tasks of a local Cluster."""

import signal

import numpy as np
import pytest

import eagerfleet as ef
from tests.coordination.pages import examples_in
from tests.coordination.puppets import puppets

SUM = "group.all_reduce(np.full(1 << 20, group.rank + 1.0))[-1]"


def joined(troupe, size, new=None):
    """Has the `new` tasks join and the others regroup, and checks that the group works."""
    new = range(size) if new is None else new
    for index in range(size):
        troupe[index].start("(group := ef.join()).check()" if index in new else "group.regroup()")
    assert [troupe[index].result() for index in range(size)] == [None] * size
    expected = [(rank, size, size * (size + 1) / 2) for rank in range(size)]
    assert troupe.each(range(size), f"group.rank, group.size, {SUM}") == expected


def assert_changed(*outcomes):
    assert all(isinstance(outcome, ef.MembershipChanged) for outcome in outcomes), outcomes


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with puppets(tmp_path_factory.mktemp("group"), 3, {"ps": {}}) as troupe:
        joined(troupe, 3)
        yield troupe


def test_the_calls_of_a_group(shared):
    calls = "group.all_gather(group.rank), group.broadcast(group.rank, 2), group.all_reduce(group.rank / 1, 'mean')"
    for gathered, broadcast, mean in shared.each(range(3), calls):
        assert (gathered.tolist(), broadcast, mean) == ([0, 1, 2], 2, 1)
    ring = "group.send([group.rank], (group.rank + 1) % 3), group.barrier(), group.receive((group.rank - 1) % 3)"
    assert np.concatenate([got for *_, got in shared.each(range(3), ring)]).tolist() == [2, 0, 1]


def test_an_integer_loss_on_one_rank_does_not_shift_later_means(shared):
    for error in shared.each(range(3), "group.all_reduce(0 if group.rank == 1 else 0.0, 'mean')"):
        assert isinstance(error, ef.CollectiveError)
    assert shared.each(range(3), "group.all_reduce(100.0, 'mean')") == [100] * 3


@pytest.mark.parametrize("process", ["enginePid", "pid"])
def test_survivors_of_a_death_regroup_with_the_successor(shared, process):
    shared[1].start(SUM)
    shared.cluster.kill("worker/0", process=process)
    shared.meet(0)
    assert_changed(shared[1].result(), shared[2](SUM))
    joined(shared, 3, new=[0])


def test_abort_reaches_all(shared):
    shared[1].start("group.receive(0)")
    assert_changed(shared[0]("group.abort('the loss is NaN'), group.barrier()"), shared[2]("group.barrier()"))
    assert str(shared[1].result()) == "worker/0 aborted the group: the loss is NaN"
    joined(shared, 3, new=[])


def test_a_group_outlives_the_coordinator_and_changes_to_other_jobs(shared):
    shared.cluster.coordinator().kill()
    assert shared.each(range(3), SUM) == [6] * 3
    epoch = shared.cluster.recovered(shared.cluster.kill("ps/0"))["epoch"]
    assert all(shared.each(range(3), f"bool(group._follower.wait(lambda seen: seen.epoch >= {epoch}, 60))"))
    assert shared.each(range(3), SUM) == [6] * 3


def test_a_group_follows_scaling(shared):
    shared[0].start("group.barrier()")
    shared.cluster.scale("worker", 4)
    assert_changed(shared[0].result())
    shared.meet(3)
    joined(shared, 4, new=[3])
    shared[0].start("group.barrier()")
    shared.cluster.scale("worker", 3)
    assert_changed(shared[0].result())
    joined(shared, 3, new=[])


def test_regrouping_names_those_who_do_not_come(shared):
    error = shared[1]("group.regroup(timeout=0.1)")
    assert isinstance(error, ef.DeadlineExceededError)
    assert "worker/0, worker/2 did not join" in str(error)
    joined(shared, 3, new=[])


def test_the_examples_in_the_docs(shared):
    shared.each(range(3), "group.close()")
    plain, elastic = examples_in("collectives.md")
    assert shared.each(range(3), f"exec({plain!r}, own := {{}}) or own['total'].tolist()") == [[3] * 4] * 3
    assert shared.each(range(3), f"exec({elastic!r}, own := {{}}) or own['elastic'].step") == [100] * 3
    joined(shared, 3)


def test_only_a_task_can_join(shared, monkeypatch):
    for name, value in shared.cluster.env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ef.Error, match="only inside a `command` task"):
        ef.join()


@pytest.mark.slow
def test_a_frozen_member_does_not_hang_the_others(tmp_path):
    with puppets(tmp_path, 2, failureTimeout="8s") as troupe:
        joined(troupe, 2)
        troupe[1].kill(signal.SIGSTOP)
        assert_changed(troupe[0](SUM))
        troupe.meet(1)
        joined(troupe, 2, new=[1])
