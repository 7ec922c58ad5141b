"""A ParameterServerStrategy job on real kubelets, in an image that has TensorFlow and nothing of eagerfleet."""

import os

import pytest

from tests.support import recsys
from tests.support.kube import PATIENCE, KubeCluster, cordoned, cut_off, shared_folder, with_files
from tests.support.local import find_task
from tests.support.waiting import eventually

STEP = r'worker/(\d)\] AT "(\S+)"'


def steps_a_second(cluster, workers):
    """Over the latest forty steps, once every worker takes part."""
    cluster.ready()
    recsys.await_steps(cluster, workers)
    known = len(cluster.matches(STEP))
    eventually(lambda: len(cluster.matches(STEP)) >= known + 40, PATIENCE)
    steps = cluster.matches(STEP)[known:]
    assert len({each[1] for each in steps}) == workers
    times = sorted(float(each[2]) for each in steps)
    return (len(times) - 1) / (times[-1] - times[0])


@pytest.mark.usefixtures("lab")
def test_one_chief_trains_through_kubectl_scale_and_a_cut_ps_node(namespace):
    with shared_folder() as folder:
        # The lab's nodes share their processors, so only a step that waits gets quicker with more workers.
        jobs = recsys.jobs(folder, spares=0, TIMES="1", INPUT_SECONDS="0.1")
        ours = {"command": ["python", f"/scripts/{recsys.RECSYS.name}"], "image": os.environ["TENSORFLOW_IMAGE"]}
        jobs = {name: with_files(namespace, job | ours, [recsys.RECSYS], folder) for name, job in jobs.items()}
        jobs["worker"]["replicas"] = 1
        with cordoned("node3"), KubeCluster(namespace, jobs, recoverFrom="Memory", nodeTimeout="4s") as cluster:
            cluster.follow_logs()
            alone = steps_a_second(cluster, 1)
            cluster.kubectl("scale", "efc/test", "--replicas=2")
            eventually(lambda: steps_a_second(cluster, 2) > 1.2 * alone, PATIENCE)
            assert {task["restarts"] for task in cluster.status()["tasks"]} == {0}

        with KubeCluster(namespace) as cluster:
            cluster.follow_logs()
            cluster.move("ps/0", "node3")
            old = find_task(cluster.ready(), "ps/0")
            recsys.await_steps(cluster)
            with cut_off("node3"):
                cluster.recovered(old, PATIENCE)
                recsys.await_steps(cluster)
            status = cluster.stored(lambda status: "resumedFrom" in status["failures"][-1])
            moved, cut = status["failures"]
            assert (moved["secondsRolledBack"], cut["reason"], cut["resumedFrom"]) == (0, "NodeLost", "Memory")
            recsys.assert_one_chief(cluster)
            recsys.finish(cluster, folder)
            cluster.stored(lambda status: status["phase"] == "Succeeded")
