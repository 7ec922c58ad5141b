"""`eagerfleet drill` on real training scripts."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import recsys
from tests.support.local import EAGERFLEET, manifest

RESUMER = Path(__file__).with_name("scripts") / "resumer.py"
FIT = recsys.RECSYS.with_name("mwms_fit.py")


def drill(folder, jobs, *options, **spec):
    (file := folder / "cluster.json").write_text(json.dumps(manifest(jobs, **spec)))
    done = subprocess.run([EAGERFLEET, "drill", file, *options], capture_output=True, text=True, timeout=500)
    print(done.stderr, done.stdout)
    return done


def mirrored(folder, script, **env):
    env |= {"WORK": str(folder), "TF_CPP_MIN_LOG_LEVEL": "2"}
    job = {"replicas": 2, "command": [sys.executable, str(script)], "env": env, "preload": ["tensorflow"]}
    return {"worker": job | {"gracePeriod": "1s"}}


@pytest.mark.soak
def test_a_fit_with_backups_survives_and_is_told_what_would_help(tmp_path):
    for epoch in range(100):
        (tmp_path / f"save-{epoch}").touch()
    jobs = mirrored(tmp_path, FIT, TF_USE_LEGACY_KERAS="1")
    done = drill(tmp_path, jobs, "-o", "json", restartScope="Cluster")
    outcome = json.loads(done.stdout)
    assert (done.returncode, outcome["verdict"]) == (0, "survives")
    faults = outcome["faults"]
    assert [(each["fault"], each["task"]) for each in faults] == [
        ("kill", "worker/1"),
        ("kill", "worker/0"),
        ("notice", "worker/0"),
        ("stop", None),
    ]
    for each in faults:
        assert (each["resumedFrom"], each["workersAgree"], each["resumedAfterStep"] % 60) == ("Checkpoint", True, 0)
        assert each["stepsLost"] >= each["stepBefore"] - each["resumedAfterStep"]
        assert each["secondsLost"] > 0
    assert {"recoverFrom": "Memory"} in [yaml.safe_load(tip["yaml"]) for tip in outcome["advice"]]
    assert done.stderr.startswith("The script really runs")
    assert any((tmp_path / "backup").iterdir())


@pytest.mark.soak
def test_a_parameter_server_job_survives_the_loss_of_each_kind_of_task(tmp_path):
    jobs = {name: job | {"gracePeriod": "1s"} for name, job in recsys.jobs(tmp_path, spares=0).items()}
    done = drill(tmp_path, jobs)
    assert done.returncode == 0
    for words in ("kill worker/1", "kill chief/0", "kill ps/0", "a notice to chief/0", "stop the job", "It survives"):
        assert words in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("restore", "causes"),
    [
        ("never", ["starts over", "saved at step", "does not restore"]),
        ("chief", ["the workers disagree", "worker/0", "worker/1"]),
        ("crash", ["crashes on resuming", "KeyError: 'no such layer", "resumer.py:17"]),
    ],
)
def test_a_script_that_would_lose_its_training_fails_with_the_cause(tmp_path, restore, causes):
    done = drill(tmp_path, mirrored(tmp_path, RESUMER, RESTORE=restore), "-o", "json", restartScope="Cluster")
    outcome = json.loads(done.stdout)
    assert (done.returncode, outcome["verdict"]) == (1, "fails")
    assert all(each in outcome["cause"] for each in causes)


def test_a_script_that_ends_too_early_gets_no_verdict(tmp_path):
    done = drill(tmp_path, {"worker": {"command": [sys.executable, "-c", "import eagerfleet; eagerfleet.beat(1)"]}})
    assert done.returncode == 2
    assert "It is too early to tell: the script ended before the drill did" in done.stdout


def test_a_cluster_without_a_script_is_refused(tmp_path):
    done = drill(tmp_path, {"worker": {}})
    assert (done.returncode, "needs a job with a `command`" in done.stderr) == (2, True)
