"""Recovery from memory on real kubelets, in an image that has TensorFlow and nothing of eagerfleet."""

import os

import pytest

from tests.support.kube import PATIENCE, KubeCluster, cordoned, cut_off, shared_folder, with_files
from tests.support.memory import MEMORY, PARTS, await_step, job, resumption, undisturbed, weights_of


@pytest.mark.usefixtures("lab")
def test_fit_goes_through_a_move_and_a_cut_node_to_the_weights_of_an_undisturbed_run(namespace):
    parts = {"loop": "fit", "steps": 2000, "pause": 0}
    with shared_folder() as folder:
        (folder / "hold").touch()
        worker = job(folder, **parts) | {
            "command": ["python", f"/scripts/{PARTS.name}"],
            "image": os.environ["TENSORFLOW_IMAGE"],
        }
        worker = with_files(namespace, worker, [PARTS], folder)
        with cordoned("node3"):
            cluster = KubeCluster(namespace, {"worker": worker}, **MEMORY | {"failureTimeout": "10s"})
            cluster.ready()
        with cluster:
            cluster.follow_logs()
            await_step(cluster, 3)
            cluster.move("worker/0", "node3")
            assert resumption(cluster, 1)["resumedFrom"] == "Memory"
            with cut_off("node3"):
                failure = resumption(cluster, 2)
            assert (failure["reason"], failure["resumedFrom"], failure["stepsRedone"] <= 1) == (
                "NodeLost",
                "Memory",
                True,
            )
            (folder / "hold").unlink()
            cluster.stored(lambda status: status["phase"] == "Succeeded", PATIENCE)
            assert weights_of(cluster) == undisturbed(**parts)
