"""Every planned stop sends SIGTERM, waits for the exit, and costs no budget."""

import json
import signal
import sys

import pytest

from tests.support.local import find_task, manifest
from tests.support.polite import POLITE, Journal
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

ELASTIC = """
import os, pathlib, time
import numpy as np
import eagerfleet as ef
while not pathlib.Path(os.environ["GATE"]).exists():
    time.sleep(0.02)
with ef.join() as group:
    elastic = ef.Elastic(group, {"sum": np.zeros(1)})
    for step in elastic.run(lambda _, state: {"sum": state["sum"] + group.all_reduce(np.ones(1), "mean")}, 10**9):
        print("step", step, os.environ["VERSION"])
        time.sleep(0.05)
"""


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


def polite(journal, replicas=2, **env):
    return {
        "replicas": replicas,
        "command": [sys.executable, str(POLITE)],
        "env": journal.env | {"SAVE_SECONDS": "0.5"} | env,
    }


def edit(cluster, jobs, **spec):
    (draft := cluster.directory / "draft").write_text(json.dumps(manifest(jobs, **spec)))
    draft.replace(cluster.directory / "cluster.json")


@pytest.mark.parametrize(("scope", "code"), [("Task", "143"), ("Cluster", "0")])
def test_a_program_saves_and_resumes_in_each_kind_of_planned_stop(run, journal, scope, code):
    spec, is_joint = {"restartScope": scope, "backoffLimit": 0}, scope == "Cluster"
    cluster, starts = run({"worker": polite(journal, 3, EXIT=code)}, options=["--watch"], **spec), 0

    def started(more):
        nonlocal starts
        starts += more
        journal.wait("resumed", starts)
        cluster.ready()
        assert sum(journal.restarts().values()) == starts - 3

    started(3)
    cluster.kill("worker/0", signal.SIGTERM)
    started(3 if is_joint else 1)
    cluster.replace("worker/1")
    started(3 if is_joint else 1)
    edit(cluster, {"worker": polite(journal, 2, EXIT=code)}, **spec)
    cluster.wait(lambda status: len(status["tasks"]) == 2)
    assert journal.entries(task="worker-2")[-1].what == "saved"
    started(2 if is_joint else 0)
    rolled = {"worker": polite(journal, 2, EXIT=code, VERSION="new")}
    edit(cluster, rolled, **spec)
    started(2)
    versions = [each.version for each in journal.entries()]
    assert (versions == sorted(versions)) == is_joint
    edit(cluster, rolled, suspend=True, **spec)
    cluster.wait(lambda status: status["phase"] == "Suspended")
    assert len(journal.entries("saved")) == starts
    edit(cluster, rolled, **spec)
    started(2)
    cluster.process.send_signal(signal.SIGINT)
    assert (cluster.end(), len(journal.entries("saved"))) == (130, starts)


@pytest.mark.parametrize("scope", ["Task", "Cluster"])
def test_a_deadline_lets_programs_save_before_the_cluster_fails(run, journal, scope):
    spec, jobs = {"restartScope": scope, "backoffLimit": 0}, {"worker": polite(journal, EXIT="0")}
    cluster = run(jobs, options=["--watch"], **spec)
    journal.wait("resumed", 2)
    edit(cluster, jobs, activeDeadline="1ms", **spec)
    assert (cluster.end(), len(journal.entries("saved"))) == (1, 2)
    assert cluster.matches("DeadlineExceeded")


def test_a_parameter_server_stops_only_after_the_chief_has_saved(run, journal):
    cluster = run({"chief": polite(journal, 1), "ps": polite(journal, 1, SAVE_SECONDS="0")}, backoffLimit=0)
    stops = [lambda: cluster.kill("ps/0", signal.SIGTERM), lambda: cluster.replace("ps/0"), cluster.process.terminate]
    for number, stop in enumerate(stops, 1):
        journal.wait("resumed", 2 * number)
        cluster.ready()
        stop()
        journal.wait("saved", 2 * number)
    order = [(each.task, each.what) for each in journal.entries() if each.what != "resumed"]
    assert order == 3 * [("chief-0", "told"), ("chief-0", "saved"), ("ps-0", "told"), ("ps-0", "saved")]


def test_a_shell_around_the_program_does_not_cut_its_save_short(run, journal):
    job = polite(journal, 1)
    cluster = run({"worker": job | {"command": ["sh", "-c", '"$@"; echo over', "-", *job["command"]]}})
    journal.wait("resumed", 1)
    cluster.replace("worker/0")
    journal.wait("resumed", 2)
    assert journal.restarts() == {"worker-0": 1}


def test_a_program_that_outlasts_its_grace_period_is_killed_at_no_cost(run, journal):
    job = polite(journal, SAVE_SECONDS="3600") | {"gracePeriod": "1s"}
    cluster = run({"worker": job}, restartScope="Cluster", backoffLimit=0)
    journal.wait("resumed", 2)
    cluster.replace("worker/1")
    journal.wait("resumed", 4)
    assert [each.what for each in journal.entries()] == 2 * ["resumed"] + 2 * ["told"] + 2 * ["resumed"]
    assert [failure["reason"] for failure in cluster.ready()["failures"]] == ["Replaced"]


def test_a_loss_ends_the_grace_period_and_so_does_a_second_ctrl_c(run, journal):
    cluster = run({"worker": polite(journal, SAVE_SECONDS="3600") | {"gracePeriod": "1h"}}, restartScope="Cluster")
    journal.wait("resumed", 2)
    cluster.replace("worker/1")
    journal.wait("told", 2)
    assert cluster.status()["reason"] == "Stopping"
    cluster.kill("worker/0")
    journal.wait("resumed", 4)
    cluster.process.send_signal(signal.SIGINT)
    journal.wait("told", 4)
    assert cluster.process.poll() is None
    cluster.process.send_signal(signal.SIGINT)
    assert (cluster.end(), journal.entries("saved")) == (130, [])


def test_a_task_lost_during_a_stuck_roll_comes_back_with_its_own_template(run, journal):
    cluster = run({"worker": polite(journal)}, options=["--watch"], restartScope="Cluster")
    journal.wait("resumed", 2)
    edit(cluster, {"worker": polite(journal, VERSION="new") | {"preload": ["absent"]}}, restartScope="Cluster")
    stuck = cluster.wait(lambda status: status["jobs"]["worker"].get("rollStuck"))
    assert (stuck["phase"], stuck["jobs"]["worker"]["rollStuck"], journal.entries("told")) == (
        "Ready",
        "CannotStart",
        [],
    )
    cluster.recovered(cluster.kill("worker/0"))
    journal.wait("resumed", 4)
    assert {each.version for each in journal.entries()} == {"-"}


def test_a_roll_waits_until_an_elastic_state_has_reached_the_successor(run, tmp_path):
    def jobs(version):
        env = {"VERSION": version, "GATE": str(tmp_path / version)}
        return {"worker": {"replicas": 2, "command": [sys.executable, "-c", ELASTIC], "env": env}}

    (tmp_path / "old").touch()
    cluster = run(jobs("old"), options=["--watch"])
    cluster.wait_for_line(r"step 10 old", count=2)
    first = find_task(cluster.ready(), "worker/0")
    edit(cluster, jobs("new"))
    waiting = cluster.wait(
        lambda status: (
            status["jobs"]["worker"]["updated"] and status["spares"][:1] and status["spares"][0]["state"] == "Ready"
        )
    )
    assert "worker/1 has the `Elastic` state" in waiting["jobs"]["worker"]["note"]
    assert find_task(cluster.status(), "worker/0").items() >= {"pid": first["pid"], "state": "Ready"}.items()
    (tmp_path / "new").touch()
    eventually(lambda: cluster.matches(r"worker/0\] step \d+ new"))
    assert min(int(match[1]) for match in cluster.matches(r"step (\d+) new")) >= 10
