"""Real PyTorch and JAX scripts through faults."""

import json
import signal
import subprocess

import pytest

from eagerfleet_operator.spec.documents import parse_documents
from tests.support import frameworks
from tests.support.frameworks import STEP, await_steps
from tests.support.local import EAGERFLEET

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("framework", "processes"), [("pytorch", 2), ("jax", 1)])
def test_a_script_finishes_through_a_killed_worker_and_a_notice(run, tmp_path, framework, processes):
    worker = frameworks.job(framework, tmp_path, replicas=2, spares=1, processesPerTask=processes)
    cluster, size = run({"worker": worker}, framework=framework, backoffLimit=1), 2 * processes
    await_steps(cluster, size, past=25)
    for task, number in (("worker/1", signal.SIGKILL), ("worker/0", signal.SIGTERM)):
        cluster.ready()
        cluster.recovered(cluster.kill(task, number))
        await_steps(cluster, size)
    (tmp_path / "stop").touch()
    assert cluster.end() == 0
    firsts = {each["pid"]: each for each in reversed(cluster.matches(STEP))}.values()
    assert sorted(int(each["step"]) > 20 for each in firsts) == [False] * size + [True] * 2 * size
    assert len({each["x"] for each in firsts}) == 3 * size, "forks share their random numbers"


def test_a_converted_pytorchjob_runs_under_torchrun(run, tmp_path):
    command = [str(frameworks.ENVIRONMENT / "bin/torchrun"), str(frameworks.SCRIPTS["pytorch"])]
    container = {
        "name": "pytorch",
        "image": "any",
        "command": command,
        "env": [{"name": "WORK", "value": str(tmp_path)}],
    }
    replica = {"template": {"spec": {"containers": [container]}}}
    spec = {"nprocPerNode": "1", "pytorchReplicaSpecs": {"Worker": replica, "Master": replica}}
    document = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "a"}, "spec": spec}
    (converted,) = parse_documents(
        subprocess.check_output([EAGERFLEET, "convert", "-"], input=json.dumps(document).encode())
    )
    cluster = run(**converted["spec"])
    await_steps(cluster, 2)
    assert cluster.matches(r"master/0\] STEP 1 rank 0")
    (tmp_path / "stop").touch()
    assert cluster.end() == 0
