"""Single situations, on simulated time."""

from dataclasses import replace

import pytest

from eagerfleet_operator.planner import plan
from eagerfleet_operator.planner.actions import Delete
from eagerfleet_operator.report.summary import summarise
from eagerfleet_operator.state.launch import COORDINATOR
from eagerfleet_operator.state.ledger import Ledger
from eagerfleet_operator.state.observed import Pod
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.view import membership_of
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_worker.coordinator.presence import Presence
from tests.planner.world import NODE_GRACE, STEP, TIMEOUT, World

COMMAND = {"command": ["train"]}
TRAINING = {"chief": COMMAND, "ps": COMMAND, "worker": COMMAND | {"replicas": 2}}


def workers(replicas=3, spares=0, **spec):
    return World({"worker": {"replicas": replicas, "spares": spares}}, **spec).until_ready()


def changed(before, world):
    return {task for task, member in world.holders().items() if before.get(task) != member}


def coordinator_of(world):
    return world.processes[world.record.coordinator.name]


def test_a_steady_cluster_plans_nothing():
    world = workers(spares=1).run(5)
    decided = plan(world.now + 3600, world.spec, world.observed)
    assert decided.record is world.record
    assert (decided.actions, decided.notes, decided.wake_at) == ((), (), None)


def test_a_spare_takes_a_dead_slot_in_the_same_epoch():
    world = workers(spares=1)
    epoch, before = world.record.epoch, world.holders()
    world.kill(world.holder("worker/1"))
    world.step()
    assert (world.record.epoch, changed(before, world)) == (epoch + 1, {"worker/1"})
    assert world.slot("worker/1").incarnation


def test_spares_serve_scaling_up():
    world = workers(spares=2)
    created = set(world.created)
    world.edit("worker", replicas=5)
    world.step()
    assert {world.slot("worker/3").member, world.slot("worker/4").member} < created


def test_scaling_down_removes_the_highest_and_is_no_failure_even_on_stale_pods():
    world = workers(10)
    before, world.is_watch_down = world.holders(), True
    world.edit("worker", replicas=9)
    world.until_ready().run(10)
    assert world.holders() == {task: member for task, member in before.items() if task != "worker/9"}
    assert (len(world.created), world.record.failures) == (11, ())


def test_a_leaving_task_stays_until_every_task_has_handed_over():
    world = workers()
    world.holder("worker/0").has_bad_link = True
    world.edit("worker", replicas=2)
    assert world.run(20).slot("worker/2").is_leaving
    world.holder("worker/0").has_bad_link = False
    assert len(world.until_ready().record.slots) == 2


def test_a_lost_node_is_left_after_the_timeout_and_avoided():
    world = workers(6)
    node = next(each for each in "abc" if each != coordinator_of(world).pod.node)
    before = world.holders()
    lost = {task for task in before if world.holder(task).pod.node == node}
    world.cut_nodes = {node}
    assert not changed(before, world.run(TIMEOUT - 1))
    assert changed(before, world.run(2).until_ready(5)) == lost
    assert all(process.pod.node != node for process in world.processes.values())
    assert all(not slot.failed_at for slot in world.record.slots)


def test_a_lost_coordinator_is_replaced_before_any_task_is_judged():
    world = workers(6)
    world.cut_nodes = {coordinator_of(world).pod.node}
    world.run(TIMEOUT + 1).until_ready(2 * TIMEOUT)
    reasons = world.reasons()
    assert reasons.index("CoordinatorLost") < reasons.index("NodeLost")


def test_a_suspected_node_is_used_again_if_there_is_no_other():
    world = workers(1)
    world.record = replace(world.record, lost_nodes=dict.fromkeys("abc", world.now))
    world.kill(coordinator_of(world))
    world.kill(world.holder("worker/0"))
    world.until_ready(4 * TIMEOUT)
    assert "Unschedulable" in world.reasons()


def test_a_task_that_others_reach_is_reported_and_not_replaced():
    world = workers()
    before = world.holders()
    world.holder("worker/1").has_bad_link = True
    assert (world.run(10 * TIMEOUT).status.reason, world.holders()) == ("BadLink", before)


def test_a_peer_can_vouch_for_a_task_that_neither_coordinator_nor_operator_reaches():
    world = workers()
    victim = next(task for task in world.holders() if world.holder(task).pod.node != coordinator_of(world).pod.node)
    witness = next(task for task in world.holders() if task != victim)
    world.holder(witness).report.reached.append(world.slot(victim).member)
    before, world.cut_nodes = world.holders(), {world.holder(victim).pod.node}
    assert world.run(10 * TIMEOUT).holders() == before


def test_the_brake_holds_for_a_bounded_time():
    world = workers(2)
    before, world.cut_nodes = world.holders(), {world.holder(task).pod.node for task in world.holders()}
    assert (world.run(3 * TIMEOUT).status.reason, world.holders()) == ("Braking", before)
    assert changed(before, world.run(2 * TIMEOUT).until_ready()) == set(before)


def test_five_restarts_are_immediate_and_the_rest_back_off_until_the_limit():
    world, waits = workers(1, backoffLimit=8), []
    for _ in range(8):
        world.exit_engine(world.holder("worker/0"))
        began = world.now
        waits.append(world.run(STEP).until(lambda: world.status.ready == "1/1").now - began)
    assert world.status.reason == "CrashLoop"
    assert len(set(waits[:5])) == 1
    assert waits[4] < waits[5] < waits[6] < waits[7]
    world.exit_engine(world.holder("worker/0"), code=137)
    status = world.run(1).status
    assert (status.phase, status.reason) == ("Failed", "BackoffLimitExceeded")
    assert "code 137" in status.message


def test_failures_are_forgotten_after_ten_minutes():
    world = workers(1, backoffLimit=1)
    for _ in range(3):
        world.exit_engine(world.holder("worker/0"))
        world.until_ready().now += 601
    assert world.slot("worker/0").restarts == 3


def test_own_failures_count_across_pods_and_preemption_never_does():
    world = workers(1, backoffLimit=1)
    for fault in 4 * (world.kill, world.evict):
        before = world.holders()
        fault(world.holder("worker/0"))
        assert changed(before, world.until_ready())
    world.kill(world.holder("worker/0"), Cause(Reason.OOM_KILLED, "oom"))
    world.until_ready().kill(world.holder("worker/0"), Cause(Reason.OOM_KILLED, "oom"))
    assert world.run(1).status.phase == "Failed"


def test_the_cause_of_a_death_is_filled_in_when_kubernetes_says_it():
    world = workers(1, spares=1)
    victim, world.is_watch_down = world.slot("worker/0").member, True
    world.kill(world.holder("worker/0"), Cause(Reason.OOM_KILLED, "oom"))
    assert world.run(1).slot("worker/0").member not in ("", victim)
    assert victim in world.processes
    world.is_watch_down = False
    assert [failure.reason for failure in world.run(1).status.failures] == ["OOMKilled"]
    assert len(world.slot("worker/0").failed_at) == 1
    assert victim not in world.processes


def test_an_evicted_task_serves_until_its_successor_is_warm():
    world = workers()
    before = world.holders()
    world.evict(world.holder("worker/0"))
    while not changed(before, world):
        world.step()
        assert world.slot("worker/0").incarnation


def test_a_roll_goes_task_by_task():
    world = workers(4, spares=1)
    first = world.holders()
    world.edit("worker", image="new")
    while world.status.jobs["worker"].updated < 4 or world.spec != world.record.spec:
        before = world.holders()
        world.step()
        assert len(changed(before, world)) <= 1
        assert all(slot.incarnation for slot in world.record.slots)
    assert changed(first, world) == set(first)


def test_a_roll_to_an_image_that_cannot_be_pulled_changes_nothing_and_keeps_the_spare():
    world = workers(spares=1)
    before, world.obstacles["worker"] = world.holders(), Cause(Reason.IMAGE_PULL, "no such image")
    world.edit("worker", image="typo")
    status = world.run(60).status
    assert (status.phase, world.holders()) == ("Ready", before)
    assert "no such image" in status.jobs["worker"].note
    world.kill(world.holder("worker/0"))
    assert world.run(1).slot("worker/0").incarnation


def test_a_pending_pod_is_named_and_times_out_without_churning_the_others():
    world = World({"ps": {}, "worker": {"replicas": 2}}, startTimeout="30s")
    world.obstacles["ps"] = Cause(Reason.UNSCHEDULABLE, "no room")
    status = world.run(25).status
    assert (status.phase, status.reason, status.message, len(world.created)) == (
        "Pending",
        "Unschedulable",
        "ps/0: no room",
        4,
    )
    status = world.run(6).status
    assert (status.phase, status.reason) == ("Failed", "StartTimeout")
    assert "no room" in status.message


def test_the_deadline_and_the_time_to_live_go_by_the_clock_across_an_operator_restart():
    world = workers(activeDeadline="30s", ttlAfterFinished="1m")
    world.restart_operator()
    assert plan(world.now, world.spec, world.observed).wake_at == world.record.state.started_at + 30
    assert (world.run(31).status.reason, world.is_expired) == ("DeadlineExceeded", False)
    assert world.run(60).is_expired


def test_suspending_frees_every_pod_and_resuming_raises_the_epoch():
    world = workers(spares=1)
    epoch = world.record.epoch
    world.edit(suspend=True)
    assert (world.run(1).status.phase, world.processes) == ("Suspended", {})
    world.edit(suspend=False)
    assert world.until_ready().record.epoch > epoch


def test_a_finished_task_never_runs_again():
    world = World({"worker": COMMAND | {"replicas": 2}}).until_ready()
    world.exit_engine(world.holder("worker/1"), code=0)
    world.run(2).kill(world.holder("worker/1"), Cause(Reason.DELETED, "deleted"))
    world.restart_operator()
    world.edit(suspend=True)
    world.run(2).edit(suspend=False)
    assert world.until_ready().status.jobs["worker"].succeeded == 1
    assert not world.slot("worker/1").member


@pytest.mark.parametrize(("policy", "kept"), [("None", 4), ("Running", 1), ("All", 0)])
@pytest.mark.parametrize(("code", "phase"), [(0, "Succeeded"), (1, "Failed")])
def test_the_clean_up_policy_holds_on_success_and_on_failure(policy, kept, code, phase):
    world = World(TRAINING, cleanPodPolicy=policy, backoffLimit=0).until_ready()
    world.exit_engine(world.holder("chief/0"), code)
    assert (world.run(15).status.phase, len(world.processes)) == (phase, kept)
    assert all(process.pod.is_stopped and process.job != COORDINATOR for process in world.processes.values())


def test_success_waits_for_the_evaluator_but_not_for_ever():
    world = World(TRAINING | {"evaluator": COMMAND}, evaluatorTimeout="20s").until_ready()
    world.exit_engine(world.holder("chief/0"), 0)
    assert world.run(19).status.phase == "Ready"
    assert world.run(2).status.phase == "Succeeded"


def test_all_workers_can_be_asked_to_finish():
    world = World({"worker": COMMAND | {"replicas": 2}}, successPolicy="AllWorkers").until_ready()
    world.exit_engine(world.holder("worker/0"), 0)
    assert world.run(60).status.phase == "Ready"
    world.exit_engine(world.holder("worker/1"), 0)
    assert world.run(1).status.phase == "Succeeded"


def test_a_chief_that_dies_of_a_ps_loss_before_it_is_known_pays_nothing():
    world = World(TRAINING, backoffLimit=0).until_ready()
    world.exit_engine(world.holder("chief/0"))
    world.step()
    world.kill(world.holder("ps/0"))
    assert world.until_ready().slot("chief/0").failed_at == ()
    assert [slot.restarts for slot in world.record.slots] == [1, 1, 0, 0]


def test_in_a_joint_restart_only_the_first_to_fail_pays():
    world = World({"worker": COMMAND | {"replicas": 3}}, restartScope="Cluster").until_ready()
    for task in ("worker/2", "worker/0"):
        world.exit_engine(world.holder(task))
        world.now += 0.01
    world.until_ready()
    assert [(len(slot.failed_at), slot.restarts) for slot in world.record.slots] == [(0, 1), (0, 1), (1, 1)]


def test_a_joint_restart_waits_for_a_member_of_the_old_attempt_that_lags():
    world = World({"worker": COMMAND | {"replicas": 3}}, restartScope="Cluster").until_ready()
    world.holder("worker/1").has_bad_link = True
    world.exit_engine(world.holder("worker/0"))
    assert not any(world.run(20).holder(task).report.incarnation for task in ("worker/0", "worker/2"))
    world.holder("worker/1").has_bad_link = False
    world.until_ready()


def test_an_operator_with_an_old_record_leaves_newer_pods_alone():
    world = workers()
    newer, stray = f"sim-worker-ab12-{world.record.next_serial}", "sim-worker-ffff-99"
    observed = replace(world.observed, pods=world.observed.pods | {newer: Pod(), stray: Pod()})
    assert plan(world.now, world.spec, observed).actions == (Delete(stray, is_forced=False),)


def test_the_longest_names_still_fit_a_label():
    world = World({"W" * 63: {}, "w" * 62 + "_": {}})
    world.record = replace(world.record, name="n" * 51, next_serial=10**9)
    assert len(set(world.until_ready().created)) == 3
    assert max(map(len, world.created)) <= 63


def test_a_cluster_is_pending_until_it_is_first_ready_and_degraded_only_after():
    world = World({"worker": {"replicas": 3}})
    while world.status.phase != "Ready":
        assert world.status.phase == "Pending"
        world.step()
    world.kill(world.holder("worker/0"))
    assert world.run(0.5).status.phase == "Degraded"


def test_an_operator_that_reaches_no_pod_says_so_and_replaces_nothing():
    world = workers(6)
    before, world.is_operator_cut = world.record, True
    assert (world.run(100 * TIMEOUT).status.phase, world.status.reason) == ("Degraded", "CoordinatorUnreachable")
    assert (world.record.members, world.record.lost_nodes) == (before.members, {})
    world.is_operator_cut = False
    assert world.until_ready(TIMEOUT).record.members == before.members


def test_a_coordinator_that_nobody_can_vouch_against_is_replaced_once_kubernetes_gives_its_node_up():
    world = workers(1)
    old = world.record.coordinator.name
    world.cut_nodes = {coordinator_of(world).pod.node, world.holder("worker/0").pod.node}
    assert world.run(NODE_GRACE - 1).record.coordinator.name == old
    assert world.run(2).until_ready().record.coordinator.name != old


def test_a_cluster_has_no_pods_until_it_is_admitted_and_none_after_it_has_lost_its_admission():
    world = World({"worker": {"replicas": 2}}, activeDeadline="1m")
    world.is_admitted = False
    assert (world.run(120).status.phase, world.status.reason, world.created) == ("Pending", "Queued", [])
    world.is_admitted = True
    world.until_ready().is_admitted = False
    assert (world.run(3).status.reason, world.processes, world.record.failures) == ("Queued", {}, ())


def test_an_edit_that_never_rolls_changes_nothing_for_the_tasks_that_run():
    world = World({"ps": {}, "worker": COMMAND | {"replicas": 2}}).until_ready()
    before = membership_of(world.record)
    world.obstacles = dict.fromkeys(("ps", "worker"), Cause(Reason.IMAGE_PULL, "no such image"))
    world.edit("ps", engine="tensorflow")
    world.edit(addressing="Direct")
    after = membership_of(world.run(30).record)
    assert [(after.engine(task), slot.address, slot.stable_port) for task, slot in after.slots.items()] == [
        (before.engine(task), slot.address, slot.stable_port) for task, slot in before.slots.items()
    ]
    assert all(slot.stable_port and slot.incarnation for slot in after.slots.values())


def test_a_task_that_has_missed_two_heartbeats_is_not_ready_but_is_not_replaced_for_that():
    presence, stream = Presence(), object()
    world = workers()
    before, late = world.holders(), world.slot("worker/1").member
    presence.admit(pb.Roster(members=[late]))
    presence.hear(late, world.observed.report(late), stream)

    def phase_after(seconds):
        presence.pass_time(seconds, timeout=10, node_timeout=10)
        (sighting,) = presence.take_news(everything=True)
        observed = replace(world.observed, record=world.record, sightings={**world.observed.sightings, late: sighting})
        decided = plan(world.now, world.spec, observed)
        assert not decided.actions and [slot.member for slot in decided.record.slots] == list(before.values())
        status = summarise(world.now, observed)
        return status.phase, status.reason, status.ready

    assert phase_after(2.5) == ("Ready", "Ready", "3/3")
    assert phase_after(0.625) == ("Degraded", "OutOfTouch", "2/3")
    presence.hear(late, pb.AgentReport(), stream)
    assert presence.has_news
    assert phase_after(0.625) == ("Ready", "Ready", "3/3")


@pytest.mark.parametrize("change", ["replace", "scale"])
def test_a_planned_change_waits_until_the_keys_can_do_without_the_holder(change):
    world = World({"worker": {"engine": "tensorflow", "replicas": 3, "spares": 1}}).until_ready()
    member = world.slot("worker/2").member
    if change == "scale":
        world.edit("worker", replicas=2)
    unwanted = frozenset([member] if change == "replace" else [])
    observed = replace(world.observed, record=world.record, unwanted=unwanted, ledger=Ledger(has_keys=True))

    def decide(keepers):
        decided = plan(world.now, world.spec, replace(observed, keepers=keepers))
        return decided, member in {slot.member for slot in decided.record.slots}

    for keepers in (None, frozenset([member])):
        decided, stays = decide(keepers)
        assert stays and decided.departing == {member}
    assert not decide(frozenset())[1]
