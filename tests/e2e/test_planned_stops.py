"""Grace periods, notices, rolls and dead nodes, on real kubelets."""

import contextlib
import json
import os

import pytest

from tests.support.kube import (
    PATIENCE,
    KubeCluster,
    cordoned,
    cut_off,
    first_process,
    kubectl,
    nodes,
    shared_folder,
    tainted,
    with_files,
)
from tests.support.local import find_task
from tests.support.polite import POLITE, Journal
from tests.support.waiting import eventually

ABSENT = "127.0.0.1:9/absent:1"
# Long enough for a kubelet's SIGKILL to come first, if it were given a short grace period.
SAVE_SECONDS = "4"
POLITE_SHELL = r"""
task=worker-$(echo "$TF_CONFIG" | sed 's/.*"index": *\([0-9]*\).*/\1/')
note() { echo "$task $1 $step - 0" >> "$WORK/journal"; }
step=$(cat "$WORK/$task" || echo 0); trap told=1 TERM; note resumed
until [ $told ]; do sleep 0.05; step=$((step + 1)); done
note told; sleep $SAVE_SECONDS; echo $step > "$WORK/$task"; note saved; exit 143
"""


@pytest.fixture
def journal(lab):
    with shared_folder() as folder:
        yield Journal(folder)


def polite(namespace, journal, **job):
    env = journal.env | {"SAVE_SECONDS": SAVE_SECONDS}
    job = {"replicas": 2, "command": ["python", "/scripts/polite.py"], "env": env} | job
    return with_files(namespace, job, [POLITE], env["WORK"])


def evict(cluster, task):
    pod = find_task(cluster.status(), task)["pod"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{cluster.namespace}/pods/{pod}/eviction"
    eventually(
        lambda: not kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction), check=False).returncode
    )


def condition(status, kind):
    return next(each for each in status["conditions"] if each["type"] == kind)


@contextlib.contextmanager
def only_on(node):
    with cordoned(*(each for each in nodes() if each != node)):
        yield


@pytest.mark.parametrize(("scope", "is_entrypoint"), [("Task", False), ("Cluster", False), ("Cluster", True)])
def test_a_program_saves_when_it_is_evicted_deleted_or_suspended(namespace, journal, scope, is_entrypoint):
    job = polite(namespace, journal)
    if is_entrypoint:
        job |= {"command": None, "engine": "command", "image": os.environ["BUSYBOX_IMAGE"]}
        job["env"]["THEN"] = POLITE_SHELL
    starts = 2
    with KubeCluster(namespace, {"worker": job}, restartScope=scope, backoffLimit=0) as cluster:

        def delete():
            cluster.kubectl("delete", "pod", find_task(cluster.status(), "worker/1")["pod"], "--wait=false")

        for stop in (lambda: evict(cluster, "worker/0"), delete):
            journal.wait("resumed", starts, PATIENCE)
            cluster.ready()
            stop()
            starts += 2 if scope == "Cluster" else 1
        journal.wait("resumed", starts, PATIENCE)
        cluster.edit(suspend=True)
        cluster.stored(lambda status: status["phase"] == "Suspended")
        assert len(journal.entries("saved")) == starts
        cluster.edit(suspend=False)
        journal.wait("resumed", starts + 2, PATIENCE)
        cluster.kubectl("delete", "efc", cluster.name)
        journal.wait("saved", starts + 2, PATIENCE)
    assert sum(journal.restarts().values()) == starts


def test_a_notice_moves_everything_off_a_node_in_one_restart_once_there_is_room(namespace, journal):
    def nodes_in_use():
        return {pod["spec"].get("nodeName") for pod in cluster.pods().values()}

    with contextlib.ExitStack() as stack:
        with only_on("node2"):
            job = polite(namespace, journal, replicas=3, spares=1)
            cluster = stack.enter_context(
                KubeCluster(namespace, {"worker": job}, restartScope="Cluster", backoffLimit=0)
            )
            before = cluster.ready()
            assert condition(before, "NoticesWatched")["status"] == "True"
            stack.enter_context(tainted("node2", "karpenter.sh/disrupted:NoSchedule"))
            stranded = cluster.wait(lambda status: "is about to go" in status["jobs"]["worker"].get("note", ""))
            assert (stranded["phase"], stranded["coordinator"], journal.entries("told")) == (
                "Ready",
                before["coordinator"],
                [],
            )
        eventually(lambda: nodes_in_use() <= {"node1", "node3"}, PATIENCE, pause=0.5)
        journal.wait("resumed", 6)
        assert {failure["reason"] for failure in cluster.ready()["failures"]} == {"NodeNotice"}
        assert journal.restarts() == {f"worker-{index}": 1 for index in range(3)}


def test_a_condition_is_a_notice_and_neither_a_cordon_nor_a_freeze_is(namespace, journal):
    def announce(status, message):
        announced = {"type": "VMEventScheduled", "status": status, "message": message}
        kubectl(
            "patch", "node", "node2", "--subresource=status", "-p", json.dumps({"status": {"conditions": [announced]}})
        )

    with contextlib.ExitStack() as stack:
        with only_on("node2"):
            cluster = stack.enter_context(KubeCluster(namespace, {"worker": polite(namespace, journal, replicas=1)}))
            cluster.ready()
        stack.callback(announce, "False", "")
        with cordoned("node2"):
            announce("True", "Freeze Scheduled")
            cluster.edit(jobs={"worker": {"spares": 1}})
            assert (len(cluster.ready()["spares"]), journal.entries("told")) == (1, [])
        announce("True", "Preempt Scheduled")
        journal.wait("resumed", 2, PATIENCE)
        eventually(
            lambda: all(pod["spec"].get("nodeName") != "node2" for pod in cluster.pods().values()), PATIENCE, pause=0.5
        )
        assert (cluster.ready()["phase"], journal.restarts()) == ("Ready", {"worker-0": 1})


def test_a_bad_image_changes_nothing_and_a_good_edit_restarts_the_group_once(namespace, journal):
    with KubeCluster(namespace, {"worker": polite(namespace, journal, replicas=3)}) as cluster:
        before = cluster.ready()
        cluster.edit(restartScope="Cluster", jobs={"worker": {"image": ABSENT}})
        stuck = cluster.stored(lambda status: condition(status, "RollStuck")["status"] == "True")
        assert (condition(stuck, "RollStuck")["reason"], journal.entries("told")) == ("ImagePull", [])
        assert [task["incarnation"] for task in cluster.ready()["tasks"]] == [
            task["incarnation"] for task in before["tasks"]
        ]
        evict(cluster, "worker/0")
        journal.wait("resumed", 6, PATIENCE)
        cluster.ready()
        cluster.edit(jobs={"worker": {"image": None, "env": {"VERSION": "new"}}})
        journal.wait("resumed", 9, PATIENCE)
        rolled = cluster.ready()
        assert (rolled["jobs"]["worker"]["updated"], condition(rolled, "RollStuck")["status"]) == (3, "False")
        versions = [each.version for each in journal.entries()]
        assert (versions, set(journal.restarts().values())) == (sorted(versions), {2})


@pytest.mark.parametrize("has_coordinator", [False, True])
def test_a_dead_node_needs_only_the_node_timeout_and_a_frozen_task_more(namespace, journal, has_coordinator):
    home = {"template": {"spec": {"nodeName": "node1", "containers": [{"name": "coordinator"}]}}}
    spec = {"failureTimeout": "1h", "nodeTimeout": "2s"} | ({} if has_coordinator else {"coordinator": home})
    with contextlib.ExitStack() as stack:
        with only_on("node2"):
            cluster = stack.enter_context(
                KubeCluster(namespace, {"worker": polite(namespace, journal, replicas=1)}, **spec)
            )
            cluster.ready()
        with cordoned("node2"):
            cluster.edit(jobs={"worker": {"spares": 1}})
            before = cluster.ready()
        if not has_coordinator:
            frozen = first_process(before["tasks"][0]["pod"])
            frozen.suspend()
            with pytest.raises(AssertionError, match="waited"):
                journal.wait("resumed", 2, timeout=6)
            frozen.resume()
        with cut_off("node2"):
            journal.wait("resumed", 2, PATIENCE)
            (failure,) = cluster.stored(lambda status: status["phase"] == "Ready" and status["failures"])["failures"]
        assert (failure["reason"], failure["node"]) == ("NodeLost", "node2")
