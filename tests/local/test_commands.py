"""The command line, and the coordinator's refusals, against one running Cluster that nothing here changes."""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import grpc
import psutil
import pytest
from google.protobuf import text_format

from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_proto.stubs.tf_server_pb2 import ServerDef
from eagerfleet_runtime import tls
from eagerfleet_runtime.probe import CHECK
from eagerfleet_runtime.reservation import Reservation
from tests.support.local import EAGERFLEET, LocalCluster, find_task, manifest

Code = grpc.StatusCode


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Reservation("127.0.0.1") as metrics:
        options = ["--metrics-port", str(metrics.port)]
        with LocalCluster(
            tmp_path_factory.mktemp("shared"), {"ps": {}, "worker": {"replicas": 2}}, options=options
        ) as running:
            running.metrics_port = metrics.port
            running.ready()
            running.recovered(running.kill("ps/0", process="enginePid"))
            yield running


def member_token(cluster, task="worker/0"):
    return psutil.Process(find_task(cluster.status(), task)["pid"]).environ()["EAGERFLEET_TOKEN"]


def outcome(cluster, method, message, token):
    with cluster.endpoint.dial() as channel:
        argument = iter([message]) if method.shape == "stream_stream" else message
        try:
            answer = method.on(channel)(argument, metadata=tokens.bearer(token) if token else (), timeout=60)
            if method.shape != "unary_unary":
                next(answer)
        except grpc.RpcError as error:
            return error.code()
        return Code.OK


def test_status_as_json_has_the_promised_fields(cluster):
    status = json.loads(cluster.cli("status", "-o", "json").stdout)
    assert (status["name"], status["phase"]) == ("test", "Ready")
    assert status["jobs"]["worker"].items() >= {"replicas": 2, "ready": 2, "sparesReady": 0}.items()
    task = find_task(status, "ps/0")
    assert task.items() >= {"state": "Ready", "epoch": status["epoch"], "restarts": 1, "pod": None}.items()
    assert psutil.Process(task["enginePid"]).ppid() == task["pid"]
    assert int(task["incarnation"]) > 0


def test_status_timeline_and_explain_read_well(cluster):
    assert find_task(cluster.status(), "worker/1")["address"] in cluster.cli("status").stdout
    assert "killed by SIGKILL" in cluster.cli("timeline").stdout
    assert cluster.cli("explain").stdout == "test is Ready: all 3 tasks are ready\n"


def test_serverdefs_in_every_form(cluster):
    addresses = [task["address"] for task in cluster.status()["tasks"]]

    def show(*options, **more):
        return cluster.cli("serverdef", "--task", "worker/1", *options, **more).stdout

    plain = ServerDef.FromString(show("-o", "binary", text=False))
    assert plain == text_format.Parse(show(), ServerDef())
    assert (plain.job_name, plain.task_index, plain.protocol) == ("worker", 1, "grpc")
    config = json.loads(show("-o", "tf-config"))
    assert (config["cluster"], config["task"]) == (
        {"ps": addresses[:1], "worker": addresses[1:]},
        {"type": "worker", "index": 1},
    )
    single = text_format.Parse(show("--single-host"), ServerDef())
    assert {job.name: dict(job.tasks) for job in single.cluster.job} == {
        "localhost": {0: "localhost:0"},
        "worker": {1: addresses[2]},
    }
    experimental = text_format.Parse(show("--multi-client"), ServerDef()).default_session_config.experimental
    assert (
        experimental.collective_group_leader
        == experimental.coordination_config.service_leader
        == "/job:worker/replica:0/task:0"
    )


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        ("scale wroker=2", 1, "did you mean 'worker'"),
        ("scale worker=-1", 2, "JOB=N"),
        ("scale worker=4096", 1, "at most 4096 tasks"),
        ("replace worker/2", 1, "no task worker/2"),
        ("replace worker", 2, "JOB/INDEX"),
        ("serverdef --task chief/0", 2, "no task chief/0"),
    ],
)
def test_a_wrong_request_is_refused_in_one_line(cluster, arguments, code, complaint):
    result = cluster.cli(*arguments.split())
    assert (result.returncode, result.stderr.count("\n")) == (code, 1)
    assert complaint in result.stderr


CALLS = [
    (rpc.ASK, pb.Request(status={})),
    (rpc.FOLLOW, pb.FollowRequest()),
    (rpc.ATTEND, pb.AgentReport()),
    (rpc.STEER, pb.ToCoordinator()),
]


@pytest.mark.parametrize(("method", "message"), CALLS, ids=lambda each: getattr(each, "path", ""))
def test_every_call_needs_this_clusters_token(cluster, method, message):
    other = tokens.new_key()
    forged = "test-worker-0000-1." + member_token(cluster).split(".")[1]
    for token in (None, "junk", tokens.proof(other, tokens.CLIENT), tokens.proof(other, tokens.OPERATOR), forged):
        assert outcome(cluster, method, message, token) == Code.UNAUTHENTICATED


def test_each_token_has_its_own_rights(cluster):
    member = member_token(cluster)
    assert outcome(cluster, rpc.ASK, pb.Request(status={}), member) == Code.OK
    for request in (pb.Request(scale={"job": "worker"}), pb.Request(replace={"job": "worker"})):
        assert outcome(cluster, rpc.ASK, request, member) == Code.PERMISSION_DENIED
    for token in (member, cluster.token):
        assert outcome(cluster, rpc.STEER, pb.ToCoordinator(), token) == Code.PERMISSION_DENIED
    assert outcome(cluster, rpc.ATTEND, pb.AgentReport(), cluster.token) == Code.PERMISSION_DENIED


def test_an_oversized_message_is_refused(cluster):
    request = pb.Request(scale={"job": "x" * rpc.MAX_CONTROL_MESSAGE_BYTES})
    assert outcome(cluster, rpc.ASK, request, cluster.token) == Code.RESOURCE_EXHAUSTED


def test_tokens_are_in_no_log_status_or_command_line(cluster):
    shown = [*cluster.lines, json.dumps(cluster.status()), *(" ".join(each.cmdline()) for each in cluster.processes())]
    for token in (cluster.token, member_token(cluster)):
        assert token.rpartition(".")[2] not in "".join(shown)


def test_all_listeners_are_on_loopback_and_agents_answer_the_health_check(cluster):
    processes = [psutil.Process(cluster.process.pid), *cluster.processes()]
    listeners = [
        (process.pid, each.laddr)
        for process in processes
        for each in process.net_connections()
        if each.status == "LISTEN"
    ]
    assert {address.ip.removeprefix("::ffff:") for _, address in listeners} == {"127.0.0.1"}
    port = dict(listeners)[find_task(cluster.status(), "worker/0")["pid"]].port
    with tls.channel(f"127.0.0.1:{port}", cluster.token, tokens.subject_of(member_token(cluster))) as channel:
        assert CHECK.on(channel)(CHECK.request(service="ready"), timeout=60).status == CHECK.response.SERVING


def test_metrics_count_recoveries(cluster):
    text = urllib.request.urlopen(f"http://127.0.0.1:{cluster.metrics_port}/metrics", timeout=60).read().decode()
    assert 'eagerfleet_recovery_seconds_count{cluster="test",namespace=""} 1.0' in text
    assert 'eagerfleet_cluster_phase{cluster="test",namespace="",phase="Ready"} 1.0' in text


def test_status_can_be_watched_and_logs_can_be_json(run):
    cluster = run({"worker": {}})
    cluster.ready()
    command = [EAGERFLEET, "status", "--watch", "-o", "json"]
    with subprocess.Popen(command, env=os.environ | cluster.env, stdout=subprocess.PIPE) as watcher:
        try:
            assert len(json.loads(watcher.stdout.readline())["tasks"]) == 1
            cluster.scale("worker", 2)
            assert any(json.loads(line)["ready"] == "2/2" for line in watcher.stdout)
        finally:
            watcher.kill()
    file = cluster.directory / "once.json"
    file.write_text(json.dumps(manifest({"worker": {"command": ["echo", "hello"]}})))
    lines = subprocess.run(
        [EAGERFLEET, "run", "--log-format", "json", file], capture_output=True, check=True
    ).stderr.splitlines()
    entries = [json.loads(line) for line in lines]
    assert "hello" in [entry["message"] for entry in entries if "task" in entry]
    assert {"time", "level", "message"} <= entries[0].keys()


def test_help_version_and_completion():
    def output(program, *arguments, **env):
        command = [Path(sys.executable).with_name(program), *arguments]
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=True).stdout

    assert output("eagerfleet", "--version").startswith("eagerfleet 0.")
    assert "serverdef" in output("kubectl-eagerfleet", "--help")
    assert output("kubectl_complete-eagerfleet", "sc").split() == ["scale"]
    assert (
        output("eagerfleet", _EAGERFLEET_COMPLETE="complete_bash", COMP_WORDS="eagerfleet expl", COMP_CWORD="1")
        == "explain\n"
    )
