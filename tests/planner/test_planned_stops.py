"""Grace periods, notices, rolls and dead nodes, on simulated time."""

from dataclasses import replace

import pytest

from eagerfleet_operator.planner import plan
from eagerfleet_operator.state.reasons import Cause, Reason
from tests.planner.world import TIMEOUT, World

COMMAND = {"command": ["train"]}
NO_ROOM = Cause(Reason.UNSCHEDULABLE, "no room")


def group(replicas=3, **spec):
    return World({"worker": COMMAND | {"replicas": replicas}}, restartScope="Cluster", **spec).until_ready()


def restarts(world):
    return {slot.restarts for slot in world.record.slots}


def until_rolled(world):
    world.step()
    return world.until(lambda: all(job.updated == job.replicas for job in world.status.jobs.values())).until_ready()


def test_a_group_rolls_with_one_pod_more_than_it_has_tasks():
    world, most = group(6), 0
    world.edit("worker", image="new")
    while restarts(world) != {1}:
        most = max(most, sum(not each.is_stopping and not each.is_coordinator for each in world.record.members))
        world.step()
    assert (most, len(world.until_ready().saves), restarts(world)) == (7, 6, {1})


def test_a_chief_restarts_once_for_a_roll_of_all_its_parameter_servers():
    world = World({"chief": COMMAND, "ps": {"replicas": 4}}).until_ready()
    world.has_copies = True
    world.edit("ps", image="new")
    assert (restarts(until_rolled(world)), world.saves) == ({1}, ["chief/0"])


def test_no_job_of_a_group_rolls_until_all_have_proved_their_templates():
    world = World({"chief": COMMAND, "worker": COMMAND}, restartScope="Cluster").until_ready()
    world.obstacles["typo"] = Cause(Reason.IMAGE_PULL, "no such image")
    world.edit("chief", image="new")
    world.edit("worker", image="typo")
    world.run(20).edit("worker", replicas=2)
    world.run(5).kill(world.holder("chief/0"))
    status = world.until_ready().status
    assert {world.holder(task).launch.image for task in world.holders()} == {None}
    assert (status.jobs["chief"].roll_stuck, status.jobs["worker"].roll_stuck) == (None, "ImagePull")


def test_a_trial_that_lacks_room_gets_that_of_a_deleted_pod_but_not_for_ever():
    world = World({"worker": {"replicas": 2}}).until_ready()
    world.obstacles["new"] = NO_ROOM
    world.edit("worker", image="new")
    created = len(world.run(5).created)
    world.kill(world.holder("worker/0"))
    assert len(world.run(12).created) == created
    assert world.until_ready(10).holder("worker/0").launch.image is None


def test_a_cluster_that_has_never_run_takes_an_edit_without_a_trial():
    world = World({"worker": COMMAND | {"replicas": 2, "image": "typo"}}, restartScope="Cluster")
    world.obstacles = {"typo": NO_ROOM}
    world.run(5).edit("worker", image="good")
    assert restarts(world.until_ready(5)) == {0}


def test_a_replacement_with_no_room_stops_nothing():
    world = group()
    world.obstacles["worker"], world.unwanted = NO_ROOM, {world.slot("worker/1").member}
    assert (world.run(60).saves, restarts(world)) == ([], {0})


def test_a_task_with_a_bad_link_is_replaced_on_request_and_then_blocks_no_other():
    world = World({"ps": {"replicas": 3}}).until_ready()
    world.has_copies, world.holder("ps/1").has_bad_link = True, True
    world.unwanted = {world.slot(task).member for task in ("ps/1", "ps/2")}
    assert not world.unwanted & set(world.run(2 * TIMEOUT).until_ready().holders().values())


def test_a_command_with_a_bad_link_gets_its_sigterm_from_the_kubelet():
    world = World({"worker": COMMAND}).until_ready()
    world.holder("worker/0").has_bad_link, world.unwanted = True, {world.slot("worker/0").member}
    assert world.run(2 * TIMEOUT).until_ready().saves == ["worker/0"]


def test_pods_keep_off_a_node_whose_notice_does_not_stop_the_scheduler():
    world = group(6)
    world.edit("worker", spares=2)
    world.until_ready().notices = {"a": "the condition VMEventScheduled"}
    world.run(30).until_ready()
    assert ("a" in {each.pod.node for each in world.processes.values()}, restarts(world)) == (False, {1})


def test_a_peer_that_dies_of_an_evicted_tasks_exit_pays_nothing():
    world = group(backoffLimit=0)
    world.evict(world.holder("worker/0"))
    world.exit_engine(world.holder("worker/1"))
    assert ({slot.failed_at for slot in world.run(5).until_ready().record.slots}, restarts(world)) == ({()}, {1})


@pytest.mark.parametrize("has_coordinator", [False, True])
def test_a_dead_node_takes_the_node_timeout_once(has_coordinator):
    world = group(6, failureTimeout="1m", nodeTimeout="2s")
    world.edit("worker", spares=3)
    home = world.until_ready().processes[world.record.coordinator.name].pod.node
    world.cut_nodes = {home if has_coordinator else next(node for node in "abc" if node != home)}
    assert restarts(world.run(1.5)) == {0}
    world.until(lambda: restarts(world) == {1}, seconds=3)


@pytest.mark.parametrize(("reason", "phase"), [(Reason.KILLED, "Stopping"), (Reason.DELETED, "Saving")])
def test_a_pod_that_ends_while_its_agent_is_still_heard_is_a_loss_unless_it_was_deleted_by_force(reason, phase):
    world = group()
    member, pods = world.slot("worker/0").member, dict(world.observed.pods)
    pods[member] = replace(pods[member], ending=Cause(reason, ""))
    assert (
        plan(world.now, world.spec, replace(world.observed, record=world.record, pods=pods)).record.restart.phase
        == phase
    )


@pytest.mark.parametrize("head_start", [0, 1, 2, 4])
def test_entrypoints_that_finish_their_saves_at_different_times_restart_once(head_start):
    world = World({"worker": {"engine": "command", "replicas": 2}}, restartScope="Cluster").until_ready()
    world.save_seconds = 3
    world.evict(world.holder("worker/0"))
    world.run(1).save_seconds += head_start
    world.holder("worker/1").ends_at = world.now + world.save_seconds
    created = len(world.created)
    assert restarts(world.until(lambda: restarts(world) != {0}).until_ready()) == {1}
    assert len(world.created) - created <= 2
