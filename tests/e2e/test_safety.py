"""Closed ports, one writer for a slot, and secrets, on real kubelets. The lab enforces no NetworkPolicy."""

import itertools
import json
import os
import time

import pytest

from tests.support.kube import (
    PATIENCE,
    SYSTEM,
    KubeCluster,
    apply,
    cordoned,
    cut_off,
    get,
    kubectl,
    new_namespace,
    shared_folder,
    with_files,
)
from tests.support.local import find_task
from tests.support.waiting import eventually

BUSYBOX = os.environ.get("BUSYBOX_IMAGE")
OWN_PORT = """$(echo "$TF_CONFIG" | sed 's/.*"own":\\["127.0.0.1:\\([0-9]*\\).*/\\1/')"""
SERVE = """
import json, os, socket
server = socket.create_server(("", int(json.loads(os.environ["TF_CONFIG"])["cluster"]["restricted"][0].split(":")[1])))
while True:
    with server.accept()[0] as caller:
        caller.recv(100)
        caller.sendall(b"hello")
"""
CALL = """
import socket, sys
for address in sys.argv[1:]:
    try:
        connection = socket.create_connection(address.split(":"), 4)
        connection.sendall(b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n\\0\\0\\0\\4\\0\\0\\0\\0\\0")
        print(bool(connection.recv(1)))
    except OSError:
        print(False)
"""
WRITE = 'while sleep 0.05; do hostname >> "$LOG"; done'


def caller(namespace, name, labels=None, env=()):
    container = {"name": "c", "image": os.environ["IMAGE"], "command": ["sleep", "3600"], "env": env}
    spec = {"containers": [container | {"imagePullPolicy": "IfNotPresent"}]}
    apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec},
        namespace=namespace,
    )
    kubectl("wait", "--for=condition=Ready", f"pod/{name}", f"--timeout={PATIENCE}s", namespace=namespace)
    return lambda *command: kubectl("exec", name, "--", *command, namespace=namespace).stdout


def test_engines_and_scripts_answer_members_and_clients_and_no_stranger(namespace):
    listen = " & ".join(f"nc -ll -p {port} -e echo hello" for port in (6006, 7000, OWN_PORT))
    declared = {"spec": {"containers": [{"name": "task", "ports": [{"containerPort": 6006}]}]}}
    jobs = {
        "ps": {},
        "restricted": {"command": ["python", "-c", SERVE]},
        "own": {"image": BUSYBOX, "command": ["sh", "-c", listen], "template": declared},
    }
    peer = {
        "namespaceSelector": {"matchLabels": {"team": namespace}},
        "podSelector": {"matchLabels": {"role": "friend"}},
    }
    with (
        KubeCluster(namespace, jobs, networkPolicy={"clients": [peer]}) as cluster,
        new_namespace(f"{namespace}-b") as other,
    ):
        kubectl("label", "namespace", other, f"team={namespace}")
        status = cluster.ready()
        assert not any("note" in job for job in status["jobs"].values())
        host = find_task(status, "own/0")["address"].partition(":")[0]
        addresses = [*(task["address"] for task in status["tasks"]), f"{host}:7000"]

        def answers(execute, *addresses):
            return execute("python", "-c", CALL, *addresses).split()

        token = {"secretKeyRef": {"name": "test-token", "key": "token"}}
        access = [
            {"name": "EAGERFLEET_ADDRESS", "value": "test-coordinator:7470"},
            {"name": "EAGERFLEET_TOKEN", "valueFrom": token},
        ]
        stranger = caller(namespace, "stranger", {"role": "friend"}, access)
        labelled, friend = (
            caller(namespace, "labelled", {"eagerfleet.dev/client": "test"}),
            caller(other, "friend", {"role": "friend"}),
        )
        assert answers(stranger, *addresses, f"{host}:6006") == [*["False"] * 4, "True"]
        stranger("eagerfleet", "serverdef", "--task", "ps/0")

        def member(*command):
            return cluster.kubectl("exec", find_task(status, "ps/0")["pod"], "--", *command).stdout

        for execute in (stranger, labelled, friend, member):
            eventually(lambda execute=execute: answers(execute, *addresses) == ["True"] * 4, 60)
        kubectl("label", "pod", "friend", "role-", namespace=other)
        eventually(lambda: answers(friend, find_task(status, "own/0")["address"]) == ["False"], 60)


def writer(namespace, log, kind="command"):
    job = {"command": ["sh", "-c", WRITE]} if kind == "command" else {"engine": "command", "gracePeriod": "8s"}
    return with_files(namespace, job | {"image": BUSYBOX, "env": {"LOG": str(log), "THEN": WRITE}}, [], log.parent)


def writers(log):
    return [name for name, _ in itertools.groupby(log.read_text().split() if log.exists() else ())]


@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize("kind", ["command", "entrypoint"])
def test_a_holder_that_is_cut_off_with_its_coordinator_has_stopped_before_its_successor_writes(namespace, kind):
    with shared_folder() as folder:
        log = folder / "log"
        with cordoned("node1", "node2"):
            cluster = KubeCluster(
                namespace, {"worker": writer(namespace, log, kind)}, failureTimeout="4s", backoffLimit=0
            )
            old = find_task(cluster.ready(), "worker/0")
        with cluster:
            with cordoned("node3"):
                cluster.edit(jobs={"ps": {}})
                cluster.ready()
            eventually(lambda: writers(log))
            with cut_off("node3"):
                eventually(lambda: len(writers(log)) > 1, PATIENCE)
            eventually(lambda: log.read_text().split().count(writers(log)[1]) > 100)
            assert writers(log) == [old["pod"], find_task(cluster.ready(), "worker/0")["pod"]]


@pytest.mark.usefixtures("lab")
def test_outages_alone_stop_nothing_and_a_holder_that_is_still_a_member_goes_on_after_a_cut(namespace):
    with shared_folder() as folder:
        log = folder / "log"
        with cordoned("node1", "node2"):
            cluster = KubeCluster(namespace, {"worker": writer(namespace, log)}, failureTimeout="4s", backoffLimit=0)
            before = cluster.ready()

        def writes(lines):
            start = len(log.read_text().split())
            eventually(lambda: len(log.read_text().split()) >= start + lines, 60)

        with cluster:
            cluster.follow_logs()
            kubectl("scale", "deployment/eagerfleet", "--replicas=0", namespace=SYSTEM)
            try:
                eventually(lambda: not get("pods", namespace=SYSTEM), PATIENCE, pause=0.3)
                cluster.kubectl("delete", "pod", before["coordinator"]["pod"])
                writes(200)
                assert not cluster.matches("paused")
                with cut_off("node3"):
                    eventually(lambda: time.time() - log.stat().st_mtime > 1, 30)
            finally:
                kubectl("scale", "deployment/eagerfleet", "--replicas=1", namespace=SYSTEM)
            assert "goes on" in cluster.event("CutOff")
            writes(10)
            assert cluster.ready()["tasks"][0]["incarnation"] == before["tasks"][0]["incarnation"]


def test_no_value_of_a_secret_reaches_status_events_or_the_operators_log(namespace):
    values = {"one": "s3cret-by-name", "TWO": "s3cret-by-env-from"}
    apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mine"}, "stringData": values}, namespace=namespace
    )
    apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "file"}, "stringData": {"f": "s3cret-file"}},
        namespace=namespace,
    )
    script = 'echo "said $A $TWO `cat /mine/f` $EAGERFLEET_TOKEN"; exit 1'
    container = {
        "name": "task",
        "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "mine", "key": "one"}}}],
        "envFrom": [{"secretRef": {"name": "mine"}}],
        "volumeMounts": [{"name": "mine", "mountPath": "/mine"}],
    }
    template = {"spec": {"containers": [container], "volumes": [{"name": "mine", "secret": {"secretName": "file"}}]}}
    job = {"image": BUSYBOX, "template": template}
    jobs = {
        "worker": job | {"command": ["sh", "-c", script]},
        "other": job | {"engine": "command", "env": {"THEN": script}},
    }
    with KubeCluster(namespace, jobs, backoffLimit=100) as cluster:
        status = cluster.stored(
            lambda status: len({each["task"] for each in status["failures"] if "lastLines" in each}) == 2
        )
        last_lines = {each["task"]: each.get("lastLines") for each in status["failures"]}
        assert last_lines == {
            "worker/0": "said *** *** *** ***",
            "other/0": "its output may hold a secret, so see its log",
        }
        logged = kubectl("logs", "deployment/eagerfleet", namespace=SYSTEM).stdout
        assert "s3cret" not in json.dumps([status, get("events", namespace=namespace), logged])
