"""The library against `eagerfleet run`: real agents, a real coordinator, real signals."""

import os
import random
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import eagerfleet as ef
from eagerfleet_proto.control.restart_budget import FREE_RESTARTS
from tests.client.support import T0, T2, adding
from tests.support.local import LocalCluster

ROOT = Path(__file__).parents[2]
KILLS = [(signal.SIGKILL, ["pid"]), (signal.SIGKILL, ["enginePid"])]
FREEZES = [(signal.SIGSTOP, ["pid", "enginePid"]), (signal.SIGSTOP, ["enginePid"])]


def resize(cluster, replicas):
    cluster.scale("worker", replicas)
    cluster.wait(lambda status: len(status["tasks"]) == replicas)
    cluster.ready()


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("faults", "failure_timeout"),
    [
        pytest.param(KILLS * 2, "60s", marks=pytest.mark.slow, id="short"),
        pytest.param(KILLS * 36 + FREEZES * 14, "4s", marks=pytest.mark.soak, id="hundred"),
    ],
)
def test_a_variable_with_two_copies_outlives_one_holder_at_a_time(tmp_path, faults, failure_timeout):
    chance = random.Random(3)
    jobs = {"worker": {"replicas": 4, "spares": 1}}
    with LocalCluster(tmp_path, jobs, failureTimeout=failure_timeout) as cluster:
        cluster.ready()
        with adding(cluster.connect, T2) as wait_for_progress:
            for count, (number, processes) in enumerate(chance.sample(faults, len(faults)), 1):
                task = cluster.kill(f"worker/{chance.choice([2, 3])}", number, processes[0])
                for process in processes[1:]:
                    with suppress(ProcessLookupError):
                        os.kill(task[process], number)
                cluster.recovered(task)
                wait_for_progress()
                # New slots have no failures to back off from.
                if count % FREE_RESTARTS == 0:
                    resize(cluster, 2)
                    resize(cluster, 4)
            resize(cluster, 1)
            wait_for_progress()


@pytest.mark.slow
def test_a_tensorflow_task_works_with_ours_and_is_followed(tmp_path):
    jobs = {"worker": {"engine": "numpy"}, "stock": {"engine": "tensorflow"}}
    with LocalCluster(tmp_path, jobs, failureTimeout="60s") as cluster, cluster.connect(timeout=300) as ctx:
        text = ctx.variable("eager", device=T0)

        def shout():
            with ctx.device("/job:stock/task:0"):
                return ctx.execute("StaticRegexReplace", text, pattern="e", rewrite="E")

        first = shout()
        assert ctx.constant(first, device=T0).numpy() == b"EagEr"
        cluster.recovered(cluster.kill("stock/0", process="enginePid"), timeout=300)
        with pytest.raises(ef.TaskLostError, match="stock"):
            first.numpy()
        assert ctx.constant(shout(), device=T0).numpy() == b"EagEr"


def test_the_examples_run(tmp_path):
    jobs = {"worker": {"replicas": 2}, "ps": {"replicas": 2}}
    pages = [(ROOT / "docs" / page).read_text() for page in ("client.md", "copies.md")]
    programs = ["\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)) for page in pages]
    with LocalCluster(tmp_path, jobs, failureTimeout="60s") as cluster:
        cluster.ready()
        for arguments in ([ROOT / "examples" / "client.py"], *(["-c", program] for program in programs)):
            subprocess.run([sys.executable, *arguments], env=os.environ | cluster.env, cwd=tmp_path, check=True)
