"""Jobs with `minReplicas`, and Clusters that a queue has admitted."""

import pytest

from eagerfleet_operator.state.reasons import Cause, Reason
from tests.planner.world import World

NO_ROOM = Cause(Reason.UNSCHEDULABLE, "no node")
COMMAND = {"command": ["train"], "gracePeriod": "5s"}


def group(**worker):
    jobs = {"worker": COMMAND | {"replicas": 4, "minReplicas": 2} | worker}
    return World(jobs, restartScope="Cluster", resizeDelay="10s")


def lose(world, *tasks):
    world.obstacles["worker"] = NO_ROOM
    for task in tasks:
        world.kill(world.holder(task))


def until_shrunk(world):
    return world.until(lambda: world.status.reason == "Shrunk")


def test_a_group_shrinks_after_the_delay_and_grows_with_one_restart_each_way():
    world = group().until_ready()
    before = world.holders()
    lose(world, "worker/0", "worker/1")
    assert len(world.run(9).holders()) == 4
    status = until_shrunk(world).status
    assert (status.phase, status.ready, status.jobs["worker"].size) == ("Degraded", "2/4", 2)
    assert "runs with 2 of 4 tasks; another cannot start: no node" in status.message
    assert set(world.holders().values()) == {before["worker/2"], before["worker/3"]}
    assert world.slot("worker/0").starts == 2
    world.make_room()
    assert (len(world.until_ready().holders()), world.slot("worker/0").starts) == (4, 3)


def test_it_waits_where_fewer_than_the_minimum_are_left():
    world = group().until_ready()
    lose(world, "worker/0", "worker/1", "worker/2")
    assert (world.run(60).status.reason, len(world.holders())) == ("Unschedulable", 4)
    world.make_room(1)
    assert len(until_shrunk(world).holders()) == 2


def test_growths_keep_their_distance():
    world = group().until_ready()
    lose(world, "worker/2", "worker/3")
    until_shrunk(world).run(20).make_room(1)
    first = world.until(lambda: len(world.holders()) == 3).now
    world.make_room()
    assert world.until(lambda: len(world.holders()) == 4).now - first >= 10


def test_scaling_up_without_room_stops_nothing_and_resuming_asks_for_all_again():
    world = group().until_ready()
    world.obstacles["worker"] = NO_ROOM
    world.edit("worker", replicas=6)
    assert (until_shrunk(world).run(60).slot("worker/0").starts, len(world.holders())) == (1, 4)
    world.edit(suspend=True)
    world.until(lambda: world.status.phase == "Suspended").make_room()
    world.edit(suspend=False)
    assert (len(world.until_ready().holders()), world.slot("worker/0").starts) == (6, 2)


@pytest.mark.parametrize("worker", [COMMAND, {"engine": "tensorflow"}, {}])
def test_a_living_chief_is_not_restarted_for_either(worker):
    jobs = {"chief": COMMAND, "ps": {}, "worker": worker | {"replicas": 3, "minReplicas": 1}}
    world = World(jobs, recoverFrom="Memory", resizeDelay="3s")
    world.drain_seconds = 1
    highest = world.until_ready().run(2).slot("worker/2")
    lose(world, "worker/0")
    moved = until_shrunk(world).slot("worker/0")
    assert (len(world.holders()), moved.member, moved.incarnation != highest.incarnation) == (4, highest.member, True)
    world.make_room()
    assert (len(world.until_ready().holders()), world.slot("chief/0").starts) == (5, 1)


def test_an_empty_slot_has_its_pod_ask_for_any_node_in_the_end():
    """Karpenter adds no node for a pod whose affinity names one."""
    world = World({"worker": COMMAND | {"replicas": 3}}).until_ready()
    world.obstacles["worker"], world.cut_nodes = NO_ROOM, {world.holder("worker/1").pod.node}

    def waiting():
        return [each.avoids for each in world.record.members if each.is_standby]

    world.until(lambda: any(waiting())).until(lambda: waiting() and not any(waiting()), 30)


def test_a_gang_gets_its_spares_only_once_its_tasks_run():
    world = World({"worker": {"replicas": 2, "spares": 1}}, gang={"scheduler": "volcano"})
    world.obstacles["worker"] = NO_ROOM
    assert len(world.run(20).processes) == 3
    world.make_room()
    assert len(world.until_ready().processes) == 4


def test_a_job_starts_with_those_that_have_room():
    world = group()
    world.obstacles["worker"] = NO_ROOM
    world.run(1).make_room(3)
    assert (until_shrunk(world).status.ready, world.slot("worker/0").starts) == ("3/4", 1)
