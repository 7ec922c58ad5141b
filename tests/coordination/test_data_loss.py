"""Keys and variables with copies are kept, or their loss is an error. With real processes."""

import json
import signal

import psutil
import pytest

import eagerfleet as ef
from tests.support.local import find_task, is_ready, manifest

HOME = "/job:ps/task:0"


def coordinate(cluster):
    return ef.coordinate(address=cluster.address, token=cluster.token)


def lose_at_once(cluster, *names, process="pid", coordinator=False):
    status = cluster.status()
    tasks = [find_task(status, name) for name in names]
    victims = [psutil.Process(task[process]) for task in tasks] + ([cluster.coordinator()] if coordinator else [])
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for victim in victims:
            victim.send_signal(number)
    for task in tasks:
        name = f"{task['job']}/{task['index']}"
        cluster.wait(lambda now: find_task(now, name).get("incarnation") not in (None, task["incarnation"]))  # noqa: B023
    cluster.wait(is_ready)


def open_variable(context, name, initial=0, device=HOME):
    return context.variable(initial, name=name, device=device, copies=2)


def test_after_the_loss_of_everything_keys_and_variables_are_errors_until_they_are_reset(run):
    cluster = run({"ps": {"replicas": 2}})
    cluster.ready()
    with cluster.connect() as context, coordinate(cluster) as keys:
        open_variable(context, "total").assign_add(5)
        keys.insert("done", "yes")
        lose_at_once(cluster, "ps/0", "ps/1", coordinator=True)
        for call in (keys.list, lambda: keys.get("done"), lambda: keys.insert("done", ""), lambda: keys.delete("done")):
            with pytest.raises(ef.CoordinationError, match="reset") as caught:
                call()
            assert caught.value.code == ef.Code.DATA_LOSS
        for _ in range(2):
            with pytest.raises(ef.VariableLostError, match="reset"):
                open_variable(context, "total")
        assert "the keys" in cluster.wait(lambda status: status["reason"] == "DataLost")["message"]
        cluster.wait_for_line("DataLost")

        assert cluster.cli("reset-lost").returncode == 0
        assert (keys.list(), open_variable(context, "total", 1).numpy()) == ({}, 1)
        cluster.wait(lambda status: status["reason"] == "Ready")


@pytest.mark.slow
def test_a_lost_variable_is_made_anew_only_by_a_client_that_knows_of_the_loss(run):
    cluster = run({"ps": {"replicas": 4}})
    cluster.ready()
    with cluster.connect() as first, cluster.connect() as newcomer, coordinate(cluster) as keys:
        known, dropped, *_ = (open_variable(first, name, 5) for name in ("known", "dropped", "unnoticed"))
        open_variable(first, "spared", 5, "/job:ps/task:2")
        keys.insert("kept", "")
        lose_at_once(cluster, "ps/0", "ps/1", process="enginePid")
        with pytest.raises(ef.VariableLostError, match="reset"):
            open_variable(newcomer, "known")
        assert "known on ps/0" in cluster.wait(lambda status: status["reason"] == "DataLost")["message"]
        assert open_variable(newcomer, "another").numpy() == 0

        with pytest.raises(ef.VariableLostError, match="all copies"):
            known.numpy()
        open_variable(first, "known", 6)
        dropped.delete()
        assert [open_variable(newcomer, name).numpy() for name in ("known", "dropped")] == [6, 0]
        epoch = cluster.wait(lambda status: status["reason"] == "Ready")["epoch"]

        keys.reset_lost()
        assert (open_variable(newcomer, "unnoticed").numpy(), list(keys.list())) == (0, ["kept"])
        cluster.wait(lambda status: is_ready(status) and status["epoch"] > epoch)
        lose_at_once(cluster, "ps/2", "ps/3", process="enginePid")
        with pytest.raises(ef.VariableLostError):
            open_variable(newcomer, "spared", 0, "/job:ps/task:2")


@pytest.mark.slow
def test_a_variable_does_not_come_back_from_a_suspension_as_new(run):
    jobs = {"ps": {"replicas": 2}}
    cluster = run(jobs, options=["--watch"])
    cluster.ready()
    with cluster.connect() as context:
        open_variable(context, "total").assign_add(5)
        for is_suspended, phase in ((True, "Suspended"), (False, "Ready")):
            (cluster.directory / "edited").write_text(json.dumps(manifest(jobs, suspend=is_suspended)))
            (cluster.directory / "edited").replace(cluster.directory / "cluster.json")
            cluster.wait(lambda status, phase=phase: status["phase"] == phase)
        with pytest.raises(ef.VariableLostError):
            open_variable(context, "total")


def test_keys_outlive_the_coordinator_and_the_last_task_that_has_not_finished(run):
    cluster = run({"chief": {"command": ["sleep", "600"]}, "worker": {"command": ["true"]}})
    cluster.wait(lambda status: status["jobs"]["worker"]["succeeded"] == status["jobs"]["chief"]["ready"] == 1)
    with coordinate(cluster) as keys:
        keys.insert("done", "yes")
        chief = psutil.Process(find_task(cluster.status(), "chief/0")["pid"])
        chief.suspend()
        cluster.coordinator().kill()
        chief.kill()
        assert keys.list() == {"done": b"yes"}


@pytest.mark.slow
def test_scaling_takes_no_keeper_from_a_coordinator_that_is_frozen(run):
    job = {"command": ["sleep", "600"], "replicas": 3}
    cluster = run({"worker": job}, options=["--watch"])
    victim = psutil.Process(find_task(cluster.ready(), "worker/0")["pid"])
    with coordinate(cluster) as keys:
        keys.insert("done", "yes")
        coordinator = cluster.coordinator()
        coordinator.suspend()
        (cluster.directory / "edited").write_text(json.dumps(manifest({"worker": job | {"replicas": 2}})))
        (cluster.directory / "edited").replace(cluster.directory / "cluster.json")
        cluster.wait_for_line("goes from 3 to 2")
        victim.kill()
        coordinator.kill()
        assert keys.list() == {"done": b"yes"}
        cluster.wait(lambda status: is_ready(status) and len(status["tasks"]) == 2)


@pytest.mark.parametrize("replicas", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_keepers_of_a_small_cluster_can_be_replaced(run, replicas):
    cluster = run({"worker": {"command": ["sleep", "600"], "replicas": replicas}})
    old = find_task(cluster.ready(), "worker/0")
    with coordinate(cluster) as keys:
        keys.insert("done", "yes")
        cluster.replace("worker/0")
        cluster.recovered(old)
        cluster.coordinator().kill()
        assert keys.list() == {"done": b"yes"}


@pytest.mark.parametrize("are_keepers_lost", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_first_writes_that_the_operator_never_heard_of_are_not_lost_silently(run, are_keepers_lost):
    cluster = run({"ps": {"replicas": 2}})
    status, operator = cluster.ready(), psutil.Process(cluster.process.pid)
    tasks = [find_task(status, name) for name in ("ps/0", "ps/1")] if are_keepers_lost else []
    with cluster.connect() as context, coordinate(cluster) as keys:
        coordinator = cluster.coordinator()
        operator.suspend()
        try:
            keys.insert("done", "yes")
            open_variable(context, "total").assign_add(5)
            for victim in (coordinator, *(psutil.Process(task["pid"]) for task in tasks)):
                victim.kill()
        finally:
            operator.resume()
        for task in tasks:
            cluster.recovered(task)
        if not are_keepers_lost:
            assert (keys.list(), open_variable(context, "total").numpy()) == ({"done": b"yes"}, 5)
            return
        with pytest.raises(ef.CoordinationError, match="reset"):
            keys.list()
        with pytest.raises(ef.VariableLostError, match="reset"):
            open_variable(context, "total")
        keys.reset_lost()
        assert (keys.list(), open_variable(context, "total", 1).numpy()) == ({}, 1)


def test_a_cluster_that_is_known_to_have_no_data_loses_none(run):
    cluster = run({"ps": {"replicas": 2}})
    cluster.ready()
    lose_at_once(cluster, "ps/0", "ps/1", coordinator=True)
    with cluster.connect() as context, coordinate(cluster) as keys:
        assert (keys.list(), open_variable(context, "total", 1).numpy()) == ({}, 1)
