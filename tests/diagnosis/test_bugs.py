"""For each bug of a mirrored script, one command names the task, and the line or the slowness."""

import re
import sys
from pathlib import Path

import pytest

from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

BUGGY = Path(__file__).with_name("scripts") / "buggy.py"


def line_of(text):
    number = next(at for at, line in enumerate(BUGGY.read_text().splitlines(), 1) if text in line)
    return f"buggy.py:{number} in load_batch"


def start(run, bug, **more):
    env = {"BUG": bug, "TF_CPP_MIN_LOG_LEVEL": "2"}
    job = {"replicas": 3, "command": [sys.executable, str(BUGGY)], "env": env, "preload": ["tensorflow"], **more}
    cluster = run({"worker": job}, restartScope="Cluster", backoffLimit=2)
    cluster.wait_for_line(r"worker/1\] STEP 29")
    return cluster


def explained(cluster, pattern):
    def check():
        print(text := cluster.cli("explain").stdout)
        return re.search(pattern, text) and text

    return eventually(check, 90, pattern)


def test_an_exception_is_a_crash_loop_and_the_last_line_of_the_run(run):
    cluster = start(run, "exception")
    text = explained(cluster, "Degraded: worker/1 has failed")
    assert "KeyError: 'lable'" in text.splitlines()[0]
    assert line_of("lable") in text.splitlines()[0]
    assert cluster.end(300) == 1
    assert re.search(rf"worker/1: KeyError: 'lable' \(at .*{line_of('lable')}\)$", cluster.lines[-1])
    # There is no resource to delete.
    assert "apply it again" not in cluster.cli("explain").stdout


def test_a_hang_stands_out_among_the_stacks(run):
    cluster = start(run, "hang")
    assert line_of("1e6") in explained(cluster, "worker/1 hangs")
    odd, others = re.split(r"(?m)^(?=worker)", cluster.cli("stacks").stdout)[1:]
    assert (odd.splitlines()[0], others.splitlines()[0]) == ("worker/1:", "worker/0, worker/2:")
    assert odd.rstrip().endswith(line_of("1e6"))


def test_a_progress_timeout_records_who_was_waited_for(run):
    cluster = start(run, "hang", progressTimeout="12s")
    failure = cluster.wait(lambda status: status["failures"])["failures"][0]
    assert failure["reason"] == "Hung"
    assert re.search(rf"waited for worker/1, at .*{line_of('1e6')}", failure["message"])
    assert failure["stacks"].startswith("worker/1:")


def test_a_straggler_is_named(run):
    assert line_of("1e6") in explained(start(run, "slow"), "worker/1 is slow")
