"""The stock training scripts, in an image that holds TensorFlow and no eagerfleet."""

import os

import pytest

from tests.support.kube import KubeCluster, cordoned, cut_off, with_files
from tests.support.local import find_task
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
