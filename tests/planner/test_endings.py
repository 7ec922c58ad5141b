"""When a Cluster has succeeded or failed, on simulated time."""

from dataclasses import replace

import pytest

from eagerfleet_operator.planner import plan
from eagerfleet_operator.state.reasons import Cause, Reason
from tests.planner.world import World

COMMAND = {"command": ["train"]}
TWO = COMMAND | {"replicas": 2}


def finish(world, *tasks):
    for task in tasks:
        world.exit_engine(world.holder(task), 0)
    return world.run(120).status


@pytest.mark.parametrize(
    ("jobs", "needed"),
    [
        ({"worker": TWO}, ["worker/0", "worker/1"]),
        ({"chief": COMMAND, "worker": TWO}, ["chief/0", "worker/0", "worker/1"]),
        ({"ps": COMMAND, "worker": TWO}, ["worker/0", "worker/1"]),
        ({"chief": COMMAND, "ps": {"replicas": 0}, "worker": COMMAND}, ["chief/0", "worker/0"]),
        ({"master": COMMAND, "ps": {}, "worker": TWO}, ["master/0"]),
        ({"chief": COMMAND, "worker": {"replicas": 2}}, ["chief/0"]),
    ],
)
def test_success_waits_for_every_chief_and_worker_that_is_no_server(jobs, needed):
    world = World(jobs).until_ready()
    assert finish(world, *needed[:-1]).phase == "Ready"
    assert (finish(world, needed[-1]).phase, "CutShort" in world.reasons()) == ("Succeeded", False)


def test_a_worker_that_fails_after_worker_0_has_finished_fails_the_cluster():
    world = World({"worker": TWO}, backoffLimit=0).until_ready()
    finish(world, "worker/0")
    world.exit_engine(world.holder("worker/1"))
    assert world.run(1).status.phase == "Failed"


def test_status_names_what_the_leader_and_the_evaluators_timeout_cut_short():
    world = World({"worker": COMMAND | {"replicas": 3}, "evaluator": COMMAND}, successPolicy="Leader", backoffLimit=0)
    world.until_ready().exit_engine(world.holder("worker/0"), 0)
    world.run(1).exit_engine(world.holder("worker/2"))
    status = world.run(120).status
    assert status.phase == "Succeeded"
    assert status.message == "worker/0 finished; failed: worker/2; stopped before finishing: evaluator/0, worker/1"


@pytest.mark.parametrize("fault", ["a loss", "a loss at the same moment", "a resize", "a suspension"])
def test_a_joint_restart_runs_finished_peers_again(fault):
    world = World({"worker": TWO}, restartScope="Cluster").until_ready()
    if fault == "a loss at the same moment":
        world.exit_engine(world.holder("worker/0"))
        world.now += 0.01
    world.exit_engine(world.holder("worker/1"), 0)
    world.run(2)
    if fault == "a loss":
        world.kill(world.holder("worker/0"))
    elif fault == "a resize":
        world.edit("worker", replicas=3)
    elif fault == "a suspension":
        world.edit(suspend=True)
        world.run(5).edit(suspend=False)
    assert all(slot.incarnation and not slot.is_finished for slot in world.run(5).until_ready().record.slots)


def test_commands_that_restart_together_share_one_budget_and_pay_once_an_attempt():
    world = World({"worker": COMMAND | {"replicas": 4}}, restartScope="Cluster", backoffLimit=2).until_ready()
    for task in ("worker/0", "worker/1"):
        world.kill(world.holder(task), Cause(Reason.OOM_KILLED, "oom"))
    world.until_ready().exit_engine(world.holder("worker/2"))
    world.until_ready().exit_engine(world.holder("worker/3"))
    assert world.run(5).status.reason == "BackoffLimitExceeded"
    assert "failed 3 times" in world.status.message


@pytest.mark.parametrize("scope", ["Task", "Cluster"])
def test_restart_policy_never_replaces_a_lost_pod_and_ends_on_the_programs_own_failure(scope):
    world = World({"worker": TWO | {"restartPolicy": "Never"}}, restartScope=scope).until_ready()
    world.kill(world.holder("worker/0"))
    world.until_ready().exit_engine(world.holder("worker/1"))
    assert not world.run(1).holder("worker/1").report.incarnation
    assert (world.run(3).status.phase, world.status.reason) == ("Failed", "TaskFailed")


@pytest.mark.parametrize("step", [3600, -3600])
def test_setting_the_clock_neither_uses_up_a_deadline_nor_extends_it(step):
    world = World({"worker": COMMAND}, activeDeadline="1m").until_ready()
    left = plan(world.now, world.spec, world.observed).wake_at - world.now
    decided = plan(world.now + step, world.spec, replace(world.observed, clock_step=step))
    assert (decided.record.is_active, decided.wake_at) == (True, world.now + step + left)
