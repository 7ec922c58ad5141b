"""`recoverFrom: Memory`, with real TensorFlow and an unchanged script."""

import json
import random
import signal
import sys

import pytest

from tests.support.local import manifest
from tests.support.memory import MEMORY, Limit, await_step, job, resumption, strike, undisturbed, weights_of

pytestmark = pytest.mark.slow


@pytest.fixture
def limit(tmp_path):
    return Limit(tmp_path, 10)


def survive(run, limit, faults, seed, keras, **parts):
    cluster, chance, failures = (
        run({"worker": job(limit.folder, keras, **parts) | {"spares": 1}}, **MEMORY),
        random.Random(seed),
        0,
    )
    for _ in range(faults):
        failures += strike(cluster, chance, limit)
        failure = resumption(cluster, failures)
        assert failure["stepsRedone"] <= parts.get("per_call", 1)
        assert failure["resumedFrom"] == "Memory" or parts.get("restore", "never") != "never"
    status = cluster.status()
    assert (status["memory"]["reason"], 0 < status["progress"]["goodput"] < 1) == ("Holding", True)
    limit.lift()
    assert weights_of(cluster) == undisturbed(keras, **parts)
    assert not cluster.matches("FellBack|DataOrder")


@pytest.mark.parametrize(
    ("keras", "parts"),
    [
        ("keras 3", {"loop": "inside", "per_call": 2, "dropout": True}),
        ("keras 3", {"loop": "fit", "dropout": True}),
        pytest.param("tf_keras", {"loop": "fit", "restore": "all"}, marks=pytest.mark.soak),
        ("tensorflow 2.15", {"loop": "fit"}),
    ],
    ids=str,
)
def test_a_script_ends_with_the_weights_of_an_undisturbed_run(run, limit, keras, parts):
    survive(run, limit, 2, len(keras) + len(parts), keras, steps=60, **parts)


@pytest.mark.soak
@pytest.mark.parametrize(("keras", "loop"), [("keras 3", "outside"), ("tf_keras", "fit")])
def test_ten_faults_change_no_bit(run, limit, keras, loop):
    survive(run, limit, 10, 1, keras, loop=loop, steps=220)


@pytest.mark.parametrize(
    ("parts", "why"),
    [
        ({"reads_weights_at": 2}, "reads the variable .* before it has caught up"),
        ({"keras": "tf_keras", "dropout": True}, "seeded random numbers"),
    ],
    ids=str,
)
def test_what_a_replay_cannot_answer_falls_back_and_ends_right(run, limit, parts, why):
    cluster = run({"worker": job(limit.folder, steps=30, **parts)}, **MEMORY | {"backoffLimit": 0})
    await_step(cluster, 5)
    cluster.kill("worker/1")
    assert resumption(cluster, 1)["resumedFrom"] == "Nothing"
    limit.lift()
    assert weights_of(cluster) == undisturbed(steps=30, **parts)
    assert cluster.matches(f"FellBack.*{why}") and cluster.matches("StartedOver")
    assert len({match[0] for match in cluster.matches(r"norm .*")}) <= 1


def test_a_validation_since_the_last_step_is_made_again_since_each_worker_has_its_own_share_of_it(run, limit):
    cluster = run({"worker": job(limit.folder, steps=30, loop="fit")}, **MEMORY)
    await_step(cluster, 10)
    cluster.replace("worker/1")
    cluster.wait_for_line("sending SIGTERM to the group")
    limit.add(10)
    assert resumption(cluster, 1)["resumedFrom"] == "Memory"
    limit.lift()
    assert weights_of(cluster) == undisturbed(steps=30, loop="fit")


def test_a_state_that_the_script_crashes_from_or_that_is_not_finite_is_dropped(run, limit):
    cluster = run({"worker": job(limit.folder, steps=30, crashes_at=5, diverges_at=8)}, **MEMORY)
    cluster.wait_for_line("FellBack.*failed before from the state of step 5", 300)
    (limit.folder / "cured").touch()
    await_step(cluster, 10)
    (limit.folder / "diverged").touch()
    cluster.kill("worker/0")
    cluster.wait_for_line("FellBack.*is not finite")
    limit.lift()
    assert weights_of(cluster) == undisturbed(steps=30)


def test_the_state_outlasts_all_workers_going_at_once_and_a_suspension(run, limit):
    worker, spec = (
        job(limit.folder, steps=60) | {"preload": None, "gracePeriod": "1h"},
        MEMORY | {"stateFolder": str(limit.folder / "states")},
    )
    cluster = run({"worker": worker}, options=["--watch"], **spec)
    await_step(cluster, 3)
    for task in cluster.status()["tasks"]:
        cluster.kill(f"worker/{task['index']}", signal.SIGTERM)
    limit.add(10)
    assert (resumption(cluster, 2)["resumedFrom"], len(cluster.matches("fetched the state")) >= 2) == ("Memory", True)
    for is_suspended, phase in ((True, "Suspended"), (False, "Ready")):
        (draft := limit.folder / "draft").write_text(
            json.dumps(manifest({"worker": worker}, suspend=is_suspended, **spec))
        )
        draft.replace(limit.folder / "cluster.json")
        cluster.wait(lambda status: status["phase"] != "Ready")
        limit.add(10)
        cluster.wait(lambda status, phase=phase: status["phase"] == phase)
    cluster.wait_for_line("Resumed.*from memory", 300, count=2)
    limit.lift()
    assert weights_of(cluster) == undisturbed(steps=60)
    assert not list(limit.folder.glob("states/*/*"))


def test_a_script_that_leaves_its_optimizer_out_of_its_checkpoint_ends_right(run, limit):
    restore = "model"
    cluster = run({"worker": job(limit.folder, steps=30, restore=restore)}, **MEMORY)
    limit.add(5)
    await_step(cluster, 15)
    cluster.kill("worker/0")
    limit.add(5)
    assert resumption(cluster, 1)["resumedFrom"] == "Memory"
    limit.lift()
    assert weights_of(cluster) == undisturbed(steps=30, restore=restore)


def test_without_seeds_training_goes_on_and_the_data_order_is_said_to_be_lost(run, limit):
    cluster = run({"worker": job(limit.folder, steps=30, shuffle_seed=None)}, **MEMORY)
    await_step(cluster, 3)
    cluster.kill("worker/0")
    limit.add(10)
    assert resumption(cluster, 1)["resumedFrom"] == "Memory"
    limit.lift()
    assert weights_of(cluster) and cluster.matches("DataOrder")


@pytest.mark.parametrize("spec", [{"trackSteps": True}, MEMORY], ids=["trackSteps", "Memory"])
def test_steps_are_counted_and_workers_that_restore_differently_are_not_ready(run, limit, spec):
    cluster = run({"worker": job(limit.folder, steps=10_000, restore="chief")}, **spec | {"restartScope": "Cluster"})
    limit.lift()
    await_step(cluster, 15)
    assert cluster.wait(lambda status: status.get("progress", {}).get("stepSeconds"))["progress"]["step"] > 0
    cluster.kill("worker/1")
    assert cluster.wait(lambda status: status["reason"] == "WorkersDisagree")["phase"] == "Degraded"
    assert spec is not MEMORY or cluster.wait_for_line("FellBack.*another checkpoint")


def test_another_strategy_gets_the_default_recovery_and_says_so(run):
    program = (
        "import tensorflow as tf, time; w = tf.Variable(0.); tf.function(lambda: w.assign_add(1))(); time.sleep(600)"
    )
    cluster = run({"worker": {"command": [sys.executable, "-c", program]}}, **MEMORY)
    status = cluster.wait(lambda status: status["memory"]["reason"] == "Unable" and "progress" in status)
    assert ("no MultiWorkerMirroredStrategy" in status["memory"]["message"], status["progress"]["step"]) == (True, 1)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 40))])
def test_any_script_made_of_the_parts_ends_right_by_replay_or_by_falling_back(run, limit, seed):
    chance = random.Random(seed)
    keras, loop = chance.choice(["keras 3", "tf_keras", "tensorflow 2.15"]), chance.choice(["outside", "inside", "fit"])
    restore = chance.choice(["never", "all"])
    parts = {
        "loop": loop,
        "restore": restore,
        "per_call": 1 if loop == "outside" or (keras, loop) == ("keras 3", "fit") else chance.choice([1, 2, 5]),
        "dropout": restore == "never" and chance.random() < 0.4,
        "reads_weights_at": chance.choice([None, None, 10]),
        "steps": 60,
    }
    cluster, failures = run({"worker": job(limit.folder, keras, **parts) | {"spares": 1}}, **MEMORY), 0
    for _ in range(2):
        failures += strike(cluster, chance, limit)
        failure = resumption(cluster, failures)
        assert failure["stepsRedone"] <= parts["per_call"] or cluster.matches("FellBack")
    limit.lift()
    assert weights_of(cluster) == undisturbed(keras, **parts)
