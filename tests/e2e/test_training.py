"""The stock training scripts, in an image that holds TensorFlow and no eagerfleet."""

import os
import sys

import pytest

from tests.support.kube import ROOT, KubeCluster, cordoned, cut_off, with_files
from tests.support.local import LocalCluster, find_task
from tests.support.training import SCRIPTS, await_steps, finish_at_size, job, survive

pytestmark = pytest.mark.usefixtures("lab")


def training_job(namespace, script, folder):
    return with_files(
        namespace,
        job("python", f"/scripts/{script}", folder, image=os.environ["TENSORFLOW_IMAGE"]),
        [SCRIPTS / script],
        folder,
    )


def survive_a_cut_node(cluster, task, workers):
    cluster.move(task, "node3")
    await_steps(cluster, workers)
    old = find_task(cluster.status(), task)
    with cut_off("node3"):
        assert cluster.recovered(old, 240)["failures"][-1]["reason"] == "NodeLost"
        await_steps(cluster, workers)


def test_parameter_servers(namespace, tmp_path):
    each = training_job(namespace, "train_ps.py", tmp_path)
    with cordoned("node3"):
        cluster = KubeCluster(
            namespace, {"chief": each, "ps": each, "worker": each | {"replicas": 2}}, failureTimeout="5s"
        )
        cluster.ready()
        cluster.follow_logs()
    with cluster:
        with cordoned("node3"):
            await_steps(cluster, 2, at_least=110)
            assert survive(cluster, "worker/1", 2, "enginePid") == {"worker/1"}
            assert survive(cluster, "ps/0", 2) == {"ps/0", "chief/0"}
            assert survive(cluster, "chief/0", 2, "enginePid") == {"chief/0"}
        survive_a_cut_node(cluster, "worker/1", 2)
        finish_at_size(cluster, tmp_path, 3)
        cluster.stored(lambda status: status["phase"] == "Succeeded")


def test_mirrored_workers(namespace, tmp_path):
    jobs = {"worker": training_job(namespace, "train_mwms.py", tmp_path) | {"replicas": 2}}
    with cordoned("node3"):
        cluster = KubeCluster(namespace, jobs, restartScope="Cluster", failureTimeout="5s")
        cluster.ready()
        cluster.follow_logs()
    with cluster:
        await_steps(cluster, 2, at_least=20)
        assert survive(cluster, "worker/0", 2, "enginePid") == {"worker/0", "worker/1"}
        survive_a_cut_node(cluster, "worker/1", 2)
        finish_at_size(cluster, tmp_path, 3)
        cluster.stored(lambda status: status["phase"] == "Succeeded")


def test_the_elastic_example_ends_with_the_same_weights_through_a_cut_node(namespace, tmp_path):
    script = ROOT / "examples/elastic/train.py"
    with LocalCluster(
        tmp_path, {"worker": {"command": [sys.executable, str(script)], "env": {"STEPS": "300"}}}
    ) as undisturbed:
        expected = undisturbed.wait_for_line(r"digest (\w+)")[1]
    # Steps dawdle until the test lets them go, so that the run cannot end before its fault.
    paced = f"""
import os, runpy, time
pause = time.sleep
time.sleep = lambda seconds: pause(0 if seconds == 1.25 and os.path.exists({str(tmp_path / "go")!r}) else seconds)
runpy.run_path("/scripts/train.py", run_name="__main__")
"""
    tmp_path.chmod(0o755)
    worker = {"replicas": 3, "command": ["python", "-c", paced], "env": {"STEPS": "300", "STEP_SECONDS": "1.25"}}
    jobs = {"worker": with_files(namespace, worker, [script], tmp_path)}
    with cordoned("node3"):
        cluster = KubeCluster(namespace, jobs, failureTimeout="4s")
        cluster.ready()
        cluster.follow_logs()
    with cluster:
        cluster.move("worker/1", "node3")
        cluster.wait_for_line("on 3 tasks", count=len(cluster.matches("on 3 tasks")) + 3)
        old = find_task(cluster.status(), "worker/1")
        with cut_off("node3"):
            cluster.recovered(old)
            (tmp_path / "go").touch()
            assert cluster.wait_for_line(r"digest (\w+)")[1] == expected
            cluster.stored(lambda status: status["phase"] == "Succeeded")
