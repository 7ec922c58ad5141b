"""Progress, stacks, logs and history of local Clusters whose program is plain Python."""

import json
import os
import re
import subprocess
import sys
import urllib.request

import pytest

from eagerfleet_runtime.reservation import Reservation
from tests.support.local import EAGERFLEET, find_task, manifest
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

# It goes on from the step in the file `saved`, if there is one.
STEPPER = """
import itertools, os, pathlib, sys, time, eagerfleet
saved = pathlib.Path(sys.argv[1], "saved")
print("started as", os.getpid())
for step in itertools.count(int(saved.read_text()) + 1 if saved.exists() else 1):
    time.sleep(0.02)
    eagerfleet.beat(step)
"""


@pytest.fixture(autouse=True)
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/eagerfleet"


def python(code, *arguments, **more):
    return {"command": [sys.executable, "-c", code, *map(str, arguments)], "gracePeriod": "1s", **more}


def cli(*arguments):
    return subprocess.run([EAGERFLEET, *arguments], capture_output=True, text=True, timeout=120)


def run_to_end(folder, job, **spec):
    (file := folder / "cluster.json").write_text(json.dumps(manifest({"worker": job}, **spec)))
    return cli("run", file)


def past_step(cluster, step):
    return cluster.wait(lambda status: status.get("progress", {}).get("step", 0) > step)


def resumed(cluster, count, kind="failures"):
    def has_resumed(status):
        return len(status.get(kind, ())) == count and "resumedFrom" in status[kind][-1]

    return cluster.wait(has_resumed)[kind][-1]


def test_beats_show_progress_what_a_fault_cost_and_a_start_from_nothing(run, tmp_path):
    with Reservation("127.0.0.1") as port:
        cluster = run({"worker": python(STEPPER, tmp_path)}, options=["--metrics-port", str(port.port)])
    progress = past_step(cluster, 50)["progress"]
    assert (progress["goodput"], progress["secondsLost"]) == (1, 0)
    assert progress["stepSeconds"] >= 0.02

    cluster.kill("worker/0", process="enginePid")
    assert resumed(cluster, 1)["resumedFrom"] == "Nothing"
    cluster.wait_for_line("StartedOver")
    assert "went back to step 0" in cluster.cli("explain").stdout

    (tmp_path / "saved").write_text("10")
    past_step(cluster, 50)
    cluster.kill("worker/0")
    failure = resumed(cluster, 2)
    assert (failure["resumedFrom"], failure["stepsRedone"] > 40) == ("Checkpoint", True)
    assert "went back to step 0" not in cluster.cli("explain").stdout
    progress = cluster.status()["progress"]
    assert progress["goodput"] < 0.9
    assert progress["secondsLostByCause"].keys() == {each["reason"] for each in cluster.status()["failures"]}
    assert re.search(r"step \d+, \S+ s each; goodput \S+%; \S+ s lost \(Signalled", cluster.cli("status").stdout)
    assert re.search(r"(?s)TO FIRST STEP.*Nothing.*Checkpoint", cluster.cli("timeline").stdout)
    metrics = urllib.request.urlopen(f"http://127.0.0.1:{port.port}/metrics", timeout=30).read().decode()
    for series in ("cluster_step{", "cluster_step_seconds{", "cluster_goodput{", "cluster_lost_seconds{"):
        assert f"eagerfleet_{series}" in metrics
    assert re.search(r'warnings_total\{.*reason="StartedOver"\} 1', metrics)


def test_the_timeline_lists_a_resize_and_a_roll(run, tmp_path):
    # The new task, which knows of no earlier step, is the first to make one.
    late = "import json, os, time; time.sleep(json.loads(os.environ['TF_CONFIG'])['task']['index'] == 0)"
    job = python(late + STEPPER, tmp_path)
    (tmp_path / "saved").write_text("10")
    cluster = run({"worker": job}, restartScope="Cluster", options=["--watch"])
    past_step(cluster, 10)
    for count, edit in enumerate([{"replicas": 2}, {"replicas": 2, "env": {"A": "b"}}], 1):
        (tmp_path / "cluster.json").write_text(json.dumps(manifest({"worker": job | edit}, restartScope="Cluster")))
        assert resumed(cluster, count, "changes")["firstStepSeconds"] > 0
    assert re.search(r"(?s)Scaled .* from 1 to 2 tasks.*Rolled .* new template", cluster.cli("timeline").stdout)


def test_progress_is_still_shown_during_the_grace_period(run, tmp_path):
    deaf = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    cluster = run({"worker": python(deaf + STEPPER, tmp_path, gracePeriod="5m")})
    past_step(cluster, 0)
    cluster.process.terminate()
    cluster.wait_for_line("sending SIGTERM to the command")
    past_step(cluster, cluster.status()["progress"]["step"])


def test_watching_shows_each_tasks_activity(run):
    cluster = run({"busy": python("while True: pass"), "idle": python("import time; time.sleep(600)")})

    def measured():
        status = json.loads(cluster.cli("status", "-o", "json").stdout)
        busy, idle = find_task(status, "busy/0"), find_task(status, "idle/0")
        return busy.get("cpu", 0) > 0.05 and idle.get("cpu") == 0 and idle["idleSeconds"] > 1 and idle

    assert eventually(measured)["memoryBytes"] > 1 << 20
    command = [EAGERFLEET, "status", "--watch"]
    with subprocess.Popen(command, env=os.environ | cluster.env, stdout=subprocess.PIPE, text=True) as watch:
        _, head, _, idle = (watch.stdout.readline() for _ in range(4))
        watch.kill()
    assert head.split()[-3:] == ["CPU", "MEMORY", "IDLE"]
    assert re.search(r"0% +\d+ MiB +\d+ s", idle)


def test_stacks_need_no_hooks_and_see_through_a_shell(run, tmp_path):
    (script := tmp_path / "wait.py").write_text(
        "import threading, time\n"
        "def aside(): time.sleep(600)\n"
        "threading.Thread(target=aside, daemon=True).start()\n"
        "def nap(): print('napping'); time.sleep(600)\n"
        "nap()\n"
    )
    shell = {"command": ["sh", "-c", f"{sys.executable} {script}; true"], "replicas": 2}
    cluster = run({"worker": shell, "plain": {"command": ["sleep", "600"]}})
    cluster.wait_for_line("napping", count=2)
    cluster.ready()
    eventually(
        lambda: (
            cluster.cli("stacks").stdout.splitlines()
            == [
                "plain/0:",
                "  it runs no Python",
                "worker/0, worker/1:",
                f"  {script}:5 in <module>",
                f"  {script}:4 in nap",
            ]
        )
    )
    assert f"{script}:2 in aside" in cluster.cli("stacks", "--task", "worker/1", "--threads").stdout
    assert cluster.cli("stacks", "--task", "worker/7").returncode == 2
    assert {task["restarts"] for task in cluster.status()["tasks"]} == {0}


def test_a_program_that_prints_and_waits_is_not_blamed(run):
    cluster = run({"worker": python("import time\nwhile True: print('step'); time.sleep(0.1)", replicas=2)})
    cluster.ready()
    assert cluster.cli("explain").stdout == "test is Ready: all 2 tasks are ready\n"


def test_logs_answer_during_a_run_and_for_the_last_holder(run, tmp_path):
    cluster = run({"worker": python(STEPPER, tmp_path, replicas=2)})
    cluster.wait_for_line("started as", count=2)
    assert cluster.cli("logs", "--previous").returncode == 1
    old = cluster.kill("worker/1")
    new = find_task(cluster.recovered(old), "worker/1")
    eventually(lambda: f"[worker/1] started as {new['enginePid']}" in cluster.cli("logs").stdout)
    assert "worker/1" not in cluster.cli("logs", "--task", "worker/0").stdout
    for options in ([], ["--task", "worker/1"]):
        previous = cluster.cli("logs", "--previous", *options).stdout
        assert re.findall(r"\[worker/1\] started as (\d+)", previous) == [str(old["enginePid"])]


def test_a_run_ends_with_a_summary_and_can_be_read_afterwards(tmp_path):
    code = "import eagerfleet, time\nfor step in range(1, 8): eagerfleet.beat(step); time.sleep(0.05)\nprint('the end')"
    done = run_to_end(tmp_path, python(code))
    assert "test has succeeded: 7 steps, goodput 100%, no time lost, no restarts" in done.stderr.splitlines()[-1]
    status = json.loads(cli("status", "-o", "json").stdout)
    assert (status["phase"], status["progress"]["step"]) == ("Succeeded", 7)
    assert "[worker/0] the end" in cli("logs").stdout
    assert cli("timeline").stdout == "no failures, resizes or rolls\n"
    assert "is over" in cli("stacks").stderr


def test_a_run_that_was_killed_is_not_said_to_be_ready(run):
    cluster = run({"worker": {}})
    cluster.ready()
    eventually(lambda: "Ready" in cli("status").stdout)
    cluster.process.kill()
    cluster.end()
    assert json.loads(cli("status", "-o", "json").stdout)["phase"] == "Stopped"


def test_the_last_line_of_a_failed_run_is_the_programs_own_error(tmp_path):
    done = run_to_end(tmp_path, python("import sys; sys.exit('no data in /data')"), backoffLimit=0)
    assert (done.returncode, done.stderr.endswith("worker/0: no data in /data\n")) == (1, True)
    assert "Exited" in cli("timeline").stdout


def test_the_history_is_bounded_and_private(tmp_path, history):
    for number in range(12):
        (history / f"{number:020}-old").mkdir(parents=True)
    run_to_end(tmp_path, python("for n in range(6000): print(n, 'x' * 1000)"))
    *_, latest = runs = sorted(history.iterdir())
    assert (len(runs), latest.stat().st_mode & 0o077) == (10, 0)
    assert sum(file.stat().st_size for file in latest.iterdir()) < 4.2 * 2**20
    assert "[worker/0] 5999 x" in cli("logs").stdout


def test_a_history_that_cannot_be_written_costs_only_itself(tmp_path, history):
    history.parent.write_text("a file")
    done = run_to_end(tmp_path, python("pass"))
    assert (done.returncode, "will not be kept" in done.stderr) == (0, True)


def test_a_progress_bar_shows_while_it_is_drawn(run):
    code = "import time\nfor n in range(9999): print(f'\\rbatch {n}', end='', flush=True); time.sleep(0.05)"
    cluster = run({"worker": python(code)})
    cluster.wait_for_line(r"^\[worker/0\] batch \d+$", count=2)
