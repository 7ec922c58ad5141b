"""The TensorFlow examples, run as their headers say."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from eagerfleet_runtime.reservation import Reservation
from tests.support.local import EAGERFLEET

pytestmark = pytest.mark.slow


def output_of(example, **env):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **env}
    command = [EAGERFLEET, "run", f"examples/{example}/cluster.yaml"]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_keras_under_the_mirrored_strategy(tmp_path):
    errors = re.findall(r"largest error of a weight (\S+)", output_of("mirrored", CHECKPOINT_DIR=str(tmp_path)))
    assert errors
    assert max(map(float, errors)) < 0.01


def test_parameter_servers_with_a_sidecar_evaluator(tmp_path):
    output = output_of("parameter-server", CHECKPOINT_DIR=str(tmp_path))
    assert float(re.search(r"\[evaluator/0\] evaluated step 2\d\d loss (\S+)", output)[1]) < 0.001


def test_a_data_service():
    output = output_of("data-service")
    for target in ("AUTO", "ANY", "LOCAL"):
        assert f"{target} read {[n * n for n in range(10)]}" in output


@pytest.mark.slow
def test_tasks_reach_each_other_although_the_image_names_a_proxy(run):
    with Reservation("127.0.0.1") as refusing:
        env = {"http_proxy": f"http://127.0.0.1:{refusing.port}", "no_proxy": ".svc", "STEPS": "2"}
        script = Path(__file__).parents[2] / "examples/mirrored/train.py"
        cluster = run(
            {"worker": {"replicas": 2, "command": [sys.executable, str(script)], "env": env}}, restartScope="Cluster"
        )
        assert cluster.end() == 0
