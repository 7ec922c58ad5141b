"""`minReplicas` with real processes. New members are kept from getting warm, as they would be without room."""

import sys

import pytest

from tests.support import recsys
from tests.support.local import find_task

# A member that has passed once has its room, and passes again when its server restarts.
GATE = """
import os, pathlib, time
passed = pathlib.Path(__file__).with_name(str(os.getppid()))
while passed.with_name("full").exists() and not passed.exists():
    time.sleep(0.02)
passed.touch()
"""
SHOW = """
import json, os, time
config = json.loads(os.environ["TF_CONFIG"])
print("is", config["task"]["index"], "of", len(config["cluster"]["worker"]))
time.sleep(600)
"""


@pytest.fixture
def full(tmp_path):
    """While this file exists, importing `gate` does not end."""
    (tmp_path / "gate.py").write_text(GATE)
    return tmp_path / "full"


def shrink(cluster, full):
    """Takes the first worker away, and waits until the last has its place."""
    *_, last = (task for task in cluster.ready()["tasks"] if task["job"] == "worker")
    full.touch()
    cluster.kill("worker/0")
    status = cluster.wait(lambda status: status["reason"] == "Shrunk")
    assert find_task(status, "worker/0")["pid"] == last["pid"]
    return status


def test_a_group_goes_on_with_fewer_and_grows_back_with_one_restart_each_way(run, full):
    job = {"command": [sys.executable, "-c", SHOW], "preload": ["gate"], "env": {"PYTHONPATH": str(full.parent)}}
    cluster = run({"worker": job | {"replicas": 3, "minReplicas": 2}}, restartScope="Cluster", resizeDelay="500ms")
    cluster.wait_for_line(r"is \d of 3", count=3)
    assert shrink(cluster, full)["jobs"]["worker"].items() >= {"replicas": 3, "size": 2}.items()
    cluster.wait_for_line(r"is \d of 2", count=2)
    full.unlink()
    cluster.wait_for_line(r"is \d of 3", count=6)
    assert [each[2] for each in cluster.matches(r"is (\d) of (\d)")] == list("33322333")
    assert sorted(each[1] for each in cluster.matches(r"is (\d) of 2")) == ["0", "1"]


@pytest.mark.slow
def test_a_server_that_moves_serves_as_its_new_task(run, full):
    job = {"replicas": 3, "minReplicas": 1, "kernels": ["gate"], "env": {"PYTHONPATH": str(full.parent)}}
    cluster = run({"worker": job}, resizeDelay="500ms")
    assert shrink(cluster, full)["ready"] == "2/3"
    with cluster.connect() as context:
        assert [int(context.constant(index, device=f"/job:worker/task:{index}") + 1) for index in (0, 1)] == [1, 2]


@pytest.mark.soak
def test_a_parameter_server_chief_lives_through_both(run, full):
    jobs = recsys.jobs(full.parent, "numpy", spares=0, PYTHONPATH=str(full.parent))
    jobs["worker"] |= {"replicas": 2, "minReplicas": 1, "preload": ["gate", *jobs["worker"]["preload"]]}
    cluster = run(jobs, recoverFrom="Memory", resizeDelay="1s")
    recsys.await_steps(cluster, 2)
    shrink(cluster, full)
    recsys.await_steps(cluster, 1)
    full.unlink()
    recsys.await_steps(cluster, 2)
    recsys.assert_one_chief(cluster)
