"""What the planner leaves to a ParameterServerStrategy's chief that repairs and resizes its own job."""

import pytest

from eagerfleet_operator.planner.drains import COPY_SECONDS
from eagerfleet_operator.state.reasons import Reason
from tests.planner.world import World

TASK = {"command": ["train"]}


def started(drain_seconds=3, ps=TASK):
    jobs = {"chief": TASK, "ps": ps | {"replicas": 2}, "worker": TASK | {"replicas": 2}}
    world = World(jobs, recoverFrom="Memory")
    world.drain_seconds = drain_seconds
    return world.until_ready().run(1)


def chief_restarts(world):
    return world.until_ready(2 * COPY_SECONDS).slot("chief/0").starts - 1


@pytest.mark.parametrize(("drain_seconds", "restarts"), [(3, 0), (None, 1)])
@pytest.mark.parametrize(
    "disturb",
    [
        lambda world: world.kill(world.holder("ps/1")),
        lambda world: world.exit_engine(world.holder("ps/1")),
        lambda world: world.evict(world.holder("ps/1")),
        lambda world: world.edit("worker", replicas=3),
        lambda world: world.edit("worker", replicas=1),
    ],
)
def test_only_a_chief_that_does_not_follow_is_restarted(disturb, drain_seconds, restarts):
    world = started(drain_seconds)
    disturb(world)
    assert chief_restarts(world.run(20)) == restarts


def test_a_new_number_of_ps_restarts_it():
    world = started()
    world.edit("ps", replicas=3)
    assert chief_restarts(world.run(20)) == 1


@pytest.mark.parametrize("ps", [TASK, {}])
def test_a_roll_stops_each_ps_only_once_it_is_copied(ps):
    world = started(10, ps)
    world.edit("ps", env={"NEW": "1"})
    for _ in range(2):
        draining = world.until(lambda: any(slot.drain for slot in world.record.slots)).record.slots
        (old,) = (slot for slot in draining if slot.drain)
        assert world.run(9).slot(str(old.task)).incarnation == old.incarnation
        world.until(lambda old=old: world.slot(str(old.task)).member != old.member)
    assert (chief_restarts(world), world.cut_saves) == (0, [])


def test_a_copy_that_never_ends_gives_way_to_a_save():
    world = started(10 * COPY_SECONDS)
    world.edit("ps", env={"NEW": "1"})
    world.run(COPY_SECONDS + 30)
    assert "chief/0" in world.saves
    assert chief_restarts(world) >= 1


def test_a_chief_without_a_copy_is_restarted_at_no_cost_to_its_budget():
    world = started()
    training = world.holder("chief/0").report.training
    training.fell_back, training.fell_back_in = "no whole copy", world.record.restart.attempt
    assert (chief_restarts(world.run(5)), world.reasons().count(Reason.FELL_BACK)) == (1, 1)
    assert not world.status.failures
