"""`run` on a machine that is short of something, whose clock is set, or where it is killed."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from tests.support.local import EAGERFLEET, is_alive, manifest
from tests.support.waiting import eventually

SET_BACK = """
import os, time
real, flag = time.time, os.path.join(os.path.dirname(__file__), "back")
time.time = lambda: real() - 3600 * os.path.exists(flag)
"""


def run_limited(jobs, limit):
    return subprocess.run(
        # Not a preexec_fn, which would run the fork handlers of this process's gRPC.
        ["prlimit", limit, EAGERFLEET, "run", "-"],
        input=json.dumps(manifest(jobs)),
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_too_few_descriptors_are_named_in_one_line():
    result = run_limited({"worker": {"replicas": 14}}, "--nofile=40")
    assert (result.returncode, len(result.stderr.splitlines()), "ulimit -n" in result.stderr) == (1, 1, True)


def test_a_temp_folder_without_room_is_named_in_one_line():
    result = run_limited({"worker": {}}, "--fsize=8")
    assert (result.returncode, result.stderr) == (1, "cannot run the Cluster: [Errno 27] File too large\n")


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["Task", "Cluster"])
def test_a_clock_that_is_set_back_does_not_prolong_a_back_off(run, tmp_path, monkeypatch, scope):
    (tmp_path / "sitecustomize.py").write_text(SET_BACK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    cluster = run({"worker": {"command": ["sh", "-c", "echo started; exit 1"]}}, restartScope=scope)
    cluster.wait_for_line("Exited: worker/0", count=8)
    (tmp_path / "back").touch()
    cluster.wait_for_line(r"\] started", count=9)


def test_an_unchanged_file_is_not_parsed_again(run):
    cluster = run({"worker": {"command": ["sleep", "600"]}}, options=["--watch"])
    file = cluster.directory / "cluster.json"
    for count, text in enumerate(("{", "[", "{"), 1):
        file.with_suffix(".new").write_text(text)
        file.with_suffix(".new").rename(file)
        cluster.wait_for_line("InvalidSpec", count=count)
        cluster.cli("status")
    assert len(cluster.matches("InvalidSpec")) == 3


@pytest.mark.parametrize("how", ["with its agents", "while all are stopped"])
def test_nothing_outlives_a_killed_run_not_even_its_clients_children(tmp_path, how):
    (tmp_path / "c.json").write_text(
        json.dumps(manifest({"worker": {"command": ["sh", "-c", "setsid sleep 601 & sleep 602"]}}))
    )
    command = [EAGERFLEET, "run", tmp_path / "c.json", "--", "sh", "-c", "sleep 603; true"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, start_new_session=True) as process:
        try:
            root = psutil.Process(process.pid)
            eventually(
                lambda: sum(is_alive(each) and each.name() == "sleep" for each in root.children(recursive=True)) == 3
            )
            everyone = root.children(recursive=True)
            for each in everyone if how == "while all are stopped" else ():
                each.suspend()
            agents = [each for each in everyone if "eagerfleet_worker.agent" in each.cmdline()]
            root.suspend()
            for each in agents if how == "with its agents" else ():
                each.send_signal(signal.SIGKILL)
        finally:
            process.kill()
    eventually(lambda: not any(map(is_alive, everyone)) and not list(tmp_path.glob("eagerfleet-*")))
