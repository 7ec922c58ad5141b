"""TensorFlow's PreemptionCheckpointHandler, as it is."""

import signal
import sys

import pytest

from tests.support.training import SCRIPTS


@pytest.mark.slow
def test_no_step_is_redone_after_a_notice_to_either_worker(run, tmp_path):
    command = [sys.executable, str(SCRIPTS / "preemption_handler.py")]
    job = {"replicas": 2, "spares": 1, "command": command, "preload": ["tensorflow"], "env": {"WORK": str(tmp_path)}}
    cluster = run({"worker": job}, restartScope="Cluster", backoffLimit=0)

    def train(start):
        resumed = int(cluster.wait_for_line(r"worker/0\] RESUMED (\d+)", 240, count=start)[1])
        cluster.wait_for_line(rf"STEP {resumed + 5}$", count=2)

    for start, task in enumerate(("worker/1", "worker/0"), 1):
        train(start)
        cluster.kill(task, signal.SIGTERM)
    train(3)
    for index in (0, 1):
        steps = [int(match[1]) for match in cluster.matches(rf"worker/{index}\] STEP (\d+)")]
        assert steps == list(range(1, len(steps) + 1))
