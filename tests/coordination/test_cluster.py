"""Coordination as users meet it: the library and the command line, on a local Cluster."""

import json
import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import eagerfleet as ef
from eagerfleet._coordination.forwarder import MAX_CALLS
from eagerfleet_proto import rpc
from eagerfleet_proto.control.coordination_rpc import TENSORFLOW_SERVICE
from eagerfleet_proto.stubs import tf_coordination_pb2 as tf_pb
from tests.coordination.pages import examples_in
from tests.coordination.puppets import puppets
from tests.support.local import find_task
from tests.support.tls import CLIENT_TOKEN
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def troupe(tmp_path_factory):
    with puppets(tmp_path_factory.mktemp("coordination"), 3) as troupe:
        yield troupe


@pytest.fixture
def outside(troupe):
    troupe.cluster.ready()
    assert troupe.each(range(3), "bool(co := ef.coordinate())") == [True] * 3
    with troupe.coordinate() as coordination:
        yield coordination


def restart(troupe, index):
    old = troupe.cluster.kill(f"worker/{index}", process="enginePid")
    troupe.meet(index)
    troupe.cluster.recovered(old)


def is_open(outside, name):
    """An open barrier refuses other tasks; a closed one lets a task that waits for nobody pass."""
    try:
        outside.barrier(name, "worker/2", as_task="worker/2")
    except ef.CoordinationError:
        return True
    return False


def test_the_example_in_the_docs(troupe, outside):
    assert troupe.each(range(3), f"exec({examples_in('coordination.md')[0]!r}, own := {{}}) or own['seed']") == [42] * 3
    outside.delete("run")


def test_keys(troupe, outside):
    troupe[0].start("co.get('run/1/seed')")
    outside.insert("/run//1/seed", "42")
    assert troupe[0].result() == b"42"
    assert troupe[1]("co.insert('run/1/seed', b'43')").code == ef.Code.ALREADY_EXISTS
    outside.insert("run/1/deep/empty", b"")
    outside.insert("run/10", b"\xff")
    outside.insert("run/10", b"\0\xff", overwrite=True)
    assert outside.list("run/1") == {"run/1/deep/empty": b"", "run/1/seed": b"42"}
    assert outside.get("run/1/deep/empty", timeout=0) == b""
    outside.delete("run/1")
    assert (outside.list("run"), outside.try_get("run/1/seed")) == ({"run/10": b"\0\xff"}, None)
    with pytest.raises(ef.DeadlineExceededError, match="run/2"):
        outside.get("run/2", timeout=0.05)


def test_refusals(troupe, outside):
    with pytest.raises(ef.CoordinationError, match="limit"):
        outside.insert("large", bytes(17 << 20))
    with pytest.raises(ef.CoordinationError, match="no task 'worker/3'"):
        outside.task_states("/job:worker/task:3")
    with pytest.raises(ef.CoordinationError, match="say which task"):
        outside.barrier("b")
    assert troupe[0]("co.barrier('b', as_task='worker/1')").code == ef.Code.PERMISSION_DENIED
    stranger = ef.coordinate(address=troupe.cluster.address, token=CLIENT_TOKEN)
    with stranger, pytest.raises(ef.CoordinationError, match="token"):
        stranger.list()


def test_closing_ends_a_wait_in_another_thread(outside):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(outside.get, "never", timeout=600)
        outside.list()
        outside.close()
        assert "closed" in str(waiting.exception(60))


def test_a_barrier_can_be_used_again_and_names_who_is_missing(troupe, outside):
    assert troupe.each(range(3), "[co.barrier('again') for _ in range(5)]") == [[None] * 5] * 3
    error = troupe[0]("co.barrier('again', timeout=0.05)")
    assert isinstance(error, ef.DeadlineExceededError)
    assert str(error).endswith("waiting for worker/1, worker/2")


def test_a_barrier_fails_when_a_member_is_lost_and_names_it(troupe, outside):
    troupe[0].start("co.barrier('loss', timeout=600)")
    eventually(lambda: is_open(outside, "loss"))
    restart(troupe, 2)
    error = troupe[0].result()
    assert isinstance(error, ef.TaskLostError)
    assert error.task == "/job:worker/replica:0/task:2"


def test_an_error_reaches_all_and_stands_until_its_task_restarts(troupe, outside):
    assert outside.wait_for_error(timeout=0) is None
    troupe[0].start("co.wait_for_error()")
    troupe[2].start("co.barrier('error')")
    troupe[1]("co.report_error('the disk is full', code=ef.Code.RESOURCE_EXHAUSTED)")
    error = ef.TaskState("worker/1", "error", ef.Code.RESOURCE_EXHAUSTED, "the disk is full")
    assert troupe[0].result() == error
    assert "worker/1 reported RESOURCE_EXHAUSTED: the disk is full" in str(troupe[2].result())
    assert outside.task_states(["worker/0", "worker/1"]) == [ef.TaskState("worker/0", "connected"), error]
    restart(troupe, 1)
    assert {state.state for state in outside.task_states()} == {"connected"}


def test_keys_and_waits_outlive_the_coordinator_and_an_agent_with_it(troupe, outside):
    outside.insert("kept", b"yes")
    troupe[1].start("co.barrier('across', ['worker/1', 'worker/2'], timeout=600)")
    agent = find_task(troupe.cluster.status(), "worker/0")
    troupe.cluster.coordinator().kill()
    os.kill(agent["pid"], signal.SIGKILL)
    assert outside.get("kept") == b"yes"
    assert troupe[2]("co.barrier('across', ['worker/1', 'worker/2'])") is troupe[1].result() is None
    troupe.meet(0)


def test_the_command_line(troupe, outside):
    cli = troupe.cluster.cli
    assert cli("kv", "insert", "shell/a", input=b"\xff\n", text=False).returncode == 0
    assert cli("kv", "get", "shell/a", text=False).stdout == b"\xff\n"
    refused = cli("kv", "insert", "shell/a", "again")
    assert (refused.returncode, "already exists" in refused.stderr) == (1, True)
    assert cli("kv", "list", "shell").stdout == "shell/a\n"
    assert cli("kv", "delete", "shell").returncode == 0
    assert outside.list("shell") == {}

    troupe[1].start("co.barrier('shell', ['worker/0', 'worker/1'])")
    assert cli("barrier", "shell", "worker/0", "worker/1", "--as", "worker/0").returncode == 0
    assert troupe[1].result() is None

    assert cli("tasks", "report-error", "bad batch", "--code", "DATA_LOSS", "--as", "worker/2").returncode == 0
    error = {"task": "worker/2", "state": "error", "code": "DATA_LOSS", "message": "bad batch"}
    assert json.loads(cli("tasks", "wait-for-error").stdout) == error
    assert json.loads(cli("tasks", "states", "worker/2").stdout) == error
    restart(troupe, 2)


def test_a_relay_takes_its_calls_and_no_more(troupe, outside):
    get = rpc.Method(TENSORFLOW_SERVICE + "GetKeyValue", tf_pb.KeyRequest, tf_pb.GetKeyValueResponse)
    with grpc.insecure_channel(troupe[0]("(relay := ef.LeaderRelay()).address")) as channel:
        calls = [get.on(channel).future(tf_pb.KeyRequest(key="crowd"), timeout=120) for _ in range(MAX_CALLS + 1)]
        eventually(lambda: any(call.done() for call in calls))
        outside.insert("crowd", b"")
        assert Counter(call.code().name for call in calls) == {"OK": MAX_CALLS, "RESOURCE_EXHAUSTED": 1}
    troupe[0]("relay.close()")
    outside.delete("crowd")
