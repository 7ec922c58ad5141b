"""Unmodified TensorFlow programs under faults, on the newest and the oldest TensorFlow that we claim."""

import sys
from pathlib import Path

import pytest

from tests.support.training import SCRIPTS, await_steps, finish_at_size, job, survive

pytestmark = pytest.mark.slow
PYTHONS = pytest.mark.parametrize(
    "python", [sys.executable, Path(__file__).parents[2] / ".venv-oldest/bin/python"], ids=["newest", "oldest"]
)


@PYTHONS
def test_parameter_servers(run, tmp_path, python):
    each = job(python, SCRIPTS / "train_ps.py", tmp_path)
    cluster = run({"chief": each, "ps": each, "worker": each | {"replicas": 2}})
    await_steps(cluster, 2, at_least=110)
    assert survive(cluster, "worker/1", 2) == {"worker/1"}
    assert survive(cluster, "ps/0", 2, "enginePid") == {"ps/0", "chief/0"}
    assert survive(cluster, "chief/0", 2, "enginePid") == {"chief/0"}
    finish_at_size(cluster, tmp_path, 3)
    assert cluster.end() == 0


@PYTHONS
def test_mirrored_workers(run, tmp_path, python):
    cluster = run({"worker": job(python, SCRIPTS / "train_mwms.py", tmp_path, replicas=2)}, restartScope="Cluster")
    await_steps(cluster, 2, at_least=20)
    assert survive(cluster, "worker/1", 2, "enginePid") == {"worker/0", "worker/1"}
    assert survive(cluster, "worker/0", 2) == {"worker/0", "worker/1"}
    finish_at_size(cluster, tmp_path, 3)
    assert cluster.end() == 0
