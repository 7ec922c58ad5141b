"""Recovery from memory on real kubelets, in an image that has TensorFlow and nothing of eagerfleet."""

import os
import random

import pytest

from tests.support.kube import PATIENCE, KubeCluster, cordoned, cut_off, kubectl, shared_folder, with_files
from tests.support.local import find_task
from tests.support.memory import MEMORY, PARTS, Limit, await_step, job, resumption, strike, undisturbed, weights_of


@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize("more_faults", [0, pytest.param(10, marks=pytest.mark.soak)])
@pytest.mark.parametrize("loop", [pytest.param("fit", marks=pytest.mark.soak), "outside"])
def test_a_move_and_a_cut_node_change_no_bit_of_the_weights(namespace, loop, more_faults):
    parts, chance, failures = {"loop": loop, "steps": 60 + 20 * more_faults}, random.Random(loop), 2
    with shared_folder() as folder:
        limit = Limit(folder)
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
            worker_0 = find_task(cluster.status(), "worker/0")
            with cordoned("node1", "node2"):
                cluster.replace("worker/0")
                cluster.event("Stopping")
                limit.add(10)
                cluster.recovered(worker_0, PATIENCE)
            assert resumption(cluster, 1)["resumedFrom"] == "Memory"
            with cut_off("node3"):
                limit.add(10)
                failure = resumption(cluster, 2)
            assert (failure["reason"], failure["resumedFrom"], failure["stepsRedone"] <= 1) == (
                "NodeLost",
                "Memory",
                True,
            )
            kubectl("wait", "--for=condition=Ready", "nodes", "--all", f"--timeout={PATIENCE}s")
            cluster.edit(jobs={"worker": {"spares": min(more_faults, 1)}})
            for _ in range(more_faults):
                failures += strike(cluster, chance, limit)
                assert resumption(cluster, failures)["resumedFrom"] == "Memory"
            limit.lift()
            cluster.stored(lambda status: status["phase"] == "Succeeded", PATIENCE)
            assert weights_of(cluster) == undisturbed(**parts)
