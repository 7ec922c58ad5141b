"""The example in examples/elastic, under faults."""

import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support.local import EAGERFLEET, LocalCluster, find_task

ROOT = Path(__file__).parents[2]
PROGRESS = r"step (\d+) on (\d+) tasks"
STEPS = 60


class Training(LocalCluster):
    def __init__(self, directory, steps):
        self.steps, self._limit = steps, directory / "limit"
        self.allow(0)
        worker = {
            "replicas": 3,
            "spares": 1,
            "command": [sys.executable, str(Path(__file__).with_name("paced_training.py")), str(self._limit)],
            "preload": ["numpy", "eagerfleet._group.elastic"],
            "env": {"STEPS": str(steps), "STEP_SECONDS": "0.002"},
        }
        super().__init__(directory, {"worker": worker}, failureTimeout="60s", backoffLimit=1000)

    def allow(self, step):
        self._limit.with_suffix(".new").write_text(str(step))
        self._limit.with_suffix(".new").replace(self._limit)

    def run_to(self, step):
        """Returns how many tasks took the last step."""
        self.allow(step)
        return int(self.wait_for_line(rf"step {step} on (\d+) tasks", timeout=400)[1])

    def finish(self):
        self.allow(self.steps)
        assert self.end() == 0
        (digest,) = {match[1] for match in self.matches(r"digest (\w+)")}
        # Starting over would give the same weights too.
        assert max(Counter(match[1] for match in self.matches(PROGRESS)).values()) <= 2
        assert len(self.matches(r"step 1 on")) == 1
        return digest


def undisturbed(directory, steps):
    with Training(directory, steps) as training:
        return training.finish()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return undisturbed(tmp_path_factory.mktemp("undisturbed"), STEPS)


def with_kills(directory, steps, seed):
    """Kills a command or its agent every five steps, at a random moment, and each task about as often."""
    chance, victims = random.Random(seed), []
    with Training(directory, steps) as training:
        for step in range(5, steps, 5):
            training.run_to(step)
            victims = victims or chance.sample(range(3), 3)
            victim = find_task(training.ready(), f"worker/{victims.pop()}")
            training.allow(step + 3)
            time.sleep(chance.uniform(0, 0.01))
            os.kill(victim[chance.choice(["pid", "enginePid"])], signal.SIGKILL)
            training.recovered(victim, timeout=400)
        return training.finish()


@pytest.mark.slow
def test_kills_change_no_bit_of_the_weights(tmp_path, expected):
    assert with_kills(tmp_path, STEPS, seed=0) == expected


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_many_kills_change_no_bit_of_the_weights(tmp_path_factory):
    steps, seed = 125, random.randrange(1 << 32)
    print("seed", seed)
    expected = undisturbed(tmp_path_factory.mktemp("undisturbed"), steps)
    assert with_kills(tmp_path_factory.mktemp("disturbed"), steps, seed) == expected


@pytest.mark.slow
def test_resizing_and_a_lost_coordinator_change_no_bit_of_the_weights(tmp_path, expected):
    with Training(tmp_path, STEPS) as training:
        step = 1
        assert training.run_to(step) == 3
        for size in (5, 1, 2):
            training.coordinator().kill()
            training.scale("worker", size)
            training.wait(lambda status, size=size: status["phase"] == "Ready" and len(status["tasks"]) == size)
            # The tasks hear of it a moment after the status shows it.
            while training.run_to(step := step + 1) != size:
                assert step < STEPS - 1
                time.sleep(0.02 * step)
        assert training.finish() == expected


@pytest.mark.slow
def test_the_example_runs_as_its_manifest_says():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [EAGERFLEET, "run", "examples/elastic/cluster.yaml"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(set(re.findall(r"digest (\w+)", done.stderr))) == 1
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", done.stderr)]
    assert losses[-1] < losses[0] / 3
