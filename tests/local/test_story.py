"""The main job, as local processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from google.protobuf import text_format

from eagerfleet_proto.stubs.tf_server_pb2 import ServerDef
from tests.support.local import EAGERFLEET, find_task, is_alive, is_ready, manifest
from tests.support.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples/cluster.yaml"
MATRIX = np.arange(9.0).reshape(3, 3)
# A program with a daemon that has left its session.
DAEMONISING = [
    sys.executable,
    "-c",
    "import os, time\nif not os.fork(): os.setsid(); os.fork() and os._exit(0); print('daemon')\ntime.sleep(600)",
]


def pids(status):
    return {task["index"]: task["pid"] for task in status["tasks"]}


def test_a_cluster_repairs_and_resizes_itself_under_one_client(run):
    cluster = run({"worker": {"replicas": 3}})
    first = cluster.ready()
    with cluster.connect() as context:
        kept = context.variable(MATRIX, name="kept", device="/job:worker/task:0")

        def compute_on(index):
            with context.device(f"/job:worker/task:{index}"):
                np.testing.assert_array_equal((kept @ kept).numpy(), MATRIX @ MATRIX)

        compute_on(1)
        second = cluster.recovered(cluster.kill("worker/1"))
        assert second["epoch"] > first["epoch"]
        assert [index for index, pid in pids(second).items() if pid != pids(first)[index]] == [1]
        definition = text_format.Parse(cluster.cli("serverdef", "--task", "worker/2").stdout, ServerDef())
        assert dict(definition.cluster.job[0].tasks) == {task["index"]: task["address"] for task in second["tasks"]}
        context.wait_for_epoch(second["epoch"], timeout=60)
        compute_on(1)
        for size in (5, 2):
            assert cluster.cli("scale", f"worker={size}").returncode == 0
            status = cluster.ready()
            assert sorted(pids(status)) == list(range(size))
            assert all(pids(second).get(index, pid) == pid for index, pid in pids(status).items())
            context.wait_for_epoch(status["epoch"], timeout=60)
            compute_on(size - 1)
    eventually(
        lambda: len(cluster.processes()) == 6, what="the janitor, the coordinator, and two agents with their engines"
    )


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_process_outlives_run(run, number, code):
    cluster = run({"worker": {"spares": 1}, "chief": {"command": DAEMONISING}})
    cluster.ready()
    cluster.wait_for_line("daemon")
    processes = cluster.processes()
    assert len(processes) >= 8
    cluster.kill("worker/0", signal.SIGSTOP)
    cluster.process.send_signal(number)
    assert cluster.end() == code
    eventually(lambda: not any(map(is_alive, processes)))


def test_a_client_command_gets_the_cluster_and_gives_its_exit_code():
    script = "import eagerfleet as ef\nwith ef.connect() as c: print(c.check_alive('/job:worker/task:2'))\nexit(7)"
    result = subprocess.run(
        [EAGERFLEET, "run", EXAMPLE, "--", sys.executable, "-c", script], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (7, "True\n")
    assert "Traceback" not in result.stderr


def test_a_client_command_dies_with_run(tmp_path):
    (file := tmp_path / "cluster.json").write_text(json.dumps(manifest({"worker": {"replicas": 0}})))
    client = [sys.executable, "-uc", "import os, time; print(os.getpid()); time.sleep(600)"]
    with subprocess.Popen(
        [EAGERFLEET, "run", file, "--", *client], stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as runner:
        process = psutil.Process(int(runner.stdout.readline()))
        runner.kill()
    eventually(lambda: not is_alive(process))


def test_the_demo_trains_kills_recovers_and_resizes():
    result = subprocess.run([EAGERFLEET, "demo"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for sign in ("Killing worker/1", "Recovered", "on 5 workers; largest error of a weight 0.000", "worker/4"):
        assert sign in result.stdout


def test_edits_roll_suspend_and_resume_and_a_bad_one_changes_nothing(run):
    cluster = run({"worker": {"replicas": 2}}, options=["--watch"])
    first = cluster.ready()

    def edit(job, **spec):
        (draft := cluster.directory / "draft").write_text(json.dumps(manifest({"worker": job}, **spec)))
        draft.replace(cluster.directory / "cluster.json")

    edit({"replicas": -1})
    cluster.wait_for_line("stays as it was.*replicas")
    edit({"replicas": 2, "kernels": ["no_such_module"]})
    assert (
        "no_such_module" in cluster.wait(lambda status: status["jobs"]["worker"].get("note"))["jobs"]["worker"]["note"]
    )
    assert cluster.ready()["tasks"] == first["tasks"]

    edit({"replicas": 2, "env": {"VERSION": "2"}})
    rolled = cluster.wait(lambda status: is_ready(status) and all(task["restarts"] for task in status["tasks"]))
    assert [psutil.Process(task["enginePid"]).environ()["VERSION"] for task in rolled["tasks"]] == ["2", "2"]
    assert [failure["task"] for failure in rolled["failures"]] == ["worker/1", "worker/0"]

    edit({"replicas": 2}, suspend=True)
    cluster.wait(lambda status: status["phase"] == "Suspended")
    eventually(lambda: len(cluster.processes()) == 2, what="the janitor and the coordinator alone")
    edit({"replicas": 2})
    assert cluster.ready()["epoch"] > rolled["epoch"]


def test_replace_hands_the_slot_to_a_new_member(run):
    cluster = run({"worker": {"replicas": 2}})
    old = find_task(cluster.ready(), "worker/1")
    process = psutil.Process(old["pid"])
    assert cluster.cli("replace", "worker/1").returncode == 0
    assert [failure["reason"] for failure in cluster.recovered(old)["failures"]] == ["Replaced"]
    eventually(lambda: not is_alive(process))
