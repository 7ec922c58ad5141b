"""Each kind of failure, with real processes and signals."""

import os
import signal
import textwrap
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

import eagerfleet as ef
from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.stubs.control_pb2 import FollowRequest
from tests.support.local import find_task, is_alive, is_ready
from tests.support.waiting import eventually

KERNELS = """
    import ctypes, re, time
    from eagerfleet.kernels import kernel

    @kernel("Busy")
    def busy(x):
        # One call that holds the interpreter's lock, made longer until it has outlasted two failure timeouts.
        for length in range(22, 60):
            began = time.monotonic()
            re.match("(a+)+b", "a" * length)
            if time.monotonic() - began > 4:
                return x

    @kernel("Deadlock")
    def deadlock(x):
        ctypes.PyDLL(None).sleep(600)
"""


def restarts(status):
    return [task["restarts"] for task in status["tasks"]]


def test_a_crashed_engine_restarts_in_place_five_times_at_once_then_backs_off_then_fails_the_cluster(run):
    cluster = run({"worker": {}}, backoffLimit=6)
    agent = find_task(cluster.ready(), "worker/0")
    for count in range(1, 7):
        assert not cluster.matches("BackOff")
        task = find_task(cluster.recovered(cluster.kill("worker/0", process="enginePid")), "worker/0")
        assert (task["pid"], task["address"], task["restarts"]) == (agent["pid"], agent["address"], count)
    cluster.kill("worker/0", process="enginePid")
    assert cluster.end() == 1
    assert cluster.matches("BackoffLimitExceeded: worker/0 failed 7 times.*SIGKILL")


def test_a_stopped_engine_is_restarted_and_whoever_waits_on_it_is_told(run):
    cluster = run({"worker": {}}, failureTimeout="2s")
    cluster.ready()
    with cluster.connect() as context:
        value = context.variable(1.0, device="/job:worker/task:0")
        old = cluster.kill("worker/0", signal.SIGSTOP, "enginePid")
        eventually(lambda: psutil.Process(old["enginePid"]).status() == psutil.STATUS_STOPPED)
        with pytest.raises(ef.TaskLostError, match="task:0"):
            value.numpy()
    status = cluster.recovered(old)
    assert (find_task(status, "worker/0")["pid"], status["failures"][0]["reason"]) == (old["pid"], "Hung")


@pytest.mark.slow
def test_a_busy_engine_is_left_alone_and_a_deadlocked_one_is_not(run, tmp_path):
    (tmp_path / "trouble.py").write_text(textwrap.dedent(KERNELS))
    cluster = run({"worker": {"kernels": ["trouble"], "env": {"PYTHONPATH": str(tmp_path)}}}, failureTimeout="2s")
    first = cluster.ready()
    with cluster.connect() as context, context.device("/job:worker/task:0"):
        x = context.constant(2.0)
        assert context.execute("Busy", x, output_dtypes=["float32"]).numpy() == 2
        assert cluster.status()["tasks"] == first["tasks"]
        with pytest.raises(ef.TaskLostError, match="neither answered nor worked"):
            context.execute("Deadlock", x, output_dtypes=["float32"]).numpy()


def test_a_spare_takes_over_from_a_killed_task_and_is_refilled_at_no_cost_to_the_budget(run):
    cluster = run({"worker": {"replicas": 2, "spares": 1}}, backoffLimit=0, failureTimeout="5m")
    for _ in range(2):
        (spare,) = cluster.ready()["spares"]
        old = cluster.kill("worker/0")
        assert find_task(cluster.recovered(old), "worker/0")["pid"] == spare["pid"]
        eventually(lambda: not psutil.pid_exists(old["enginePid"]))  # noqa: B023
    status = cluster.wait(lambda status: [failure["reason"] for failure in status["failures"]] == ["Killed", "Killed"])
    assert restarts(status) == [2, 0]
    assert all("SIGKILL" in failure["message"] and failure["recoverySeconds"] >= 0 for failure in status["failures"])


def test_a_silent_task_is_replaced_and_its_token_is_refused_from_then_on(run):
    cluster = run({"worker": {"replicas": 3, "spares": 1}}, failureTimeout="2s")
    cluster.ready()
    old = cluster.kill("worker/1", signal.SIGSTOP)
    agent = psutil.Process(old["pid"])
    token = agent.environ()["EAGERFLEET_TOKEN"]
    status = cluster.recovered(old)
    assert (restarts(status), status["failures"][0]["reason"]) == ([0, 1, 0], "Silent")
    eventually(lambda: not is_alive(agent))
    with cluster.endpoint.dial() as channel, pytest.raises(grpc.RpcError, match="no longer a member"):
        next(rpc.FOLLOW.on(channel)(FollowRequest(), metadata=tokens.bearer(token), timeout=60))


def test_a_task_that_is_told_to_stop_serves_until_its_successor_has_taken_over(run):
    cluster = run({"worker": {}}, backoffLimit=0)
    first = cluster.ready()
    status = cluster.recovered(cluster.kill("worker/0", signal.SIGTERM))
    assert (status["epoch"], status["failures"][0]["reason"]) == (first["epoch"] + 1, "Terminated")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_coordinator_is_replaced_and_nothing_else(run, number):
    cluster = run({"worker": {"replicas": 2}}, failureTimeout="2s")
    first, old = cluster.ready(), cluster.coordinator()
    with cluster.connect() as context:
        value = context.variable(1.0, device="/job:worker/task:0")
        old.send_signal(number)
        value.assign_add(1.0)
        eventually(lambda: not is_alive(old))
        assert cluster.ready()["tasks"] == first["tasks"]
        context.wait_for_epoch(cluster.recovered(cluster.kill("worker/1"))["epoch"], timeout=60)
        assert value.numpy() == 2


@pytest.mark.slow
def test_when_all_fall_silent_at_once_the_brake_holds_and_those_that_stay_silent_are_replaced_later(run):
    cluster = run({"worker": {"replicas": 2}}, failureTimeout="3s")
    first = cluster.ready()
    agents = [psutil.Process(task["pid"]) for task in first["tasks"]]
    for agent in agents:
        agent.suspend()
    cluster.wait(lambda status: status["reason"] == "Braking")
    for agent in agents:
        agent.resume()
    assert cluster.ready()["tasks"] == first["tasks"]
    for agent in agents:
        agent.suspend()
    cluster.wait(lambda status: is_ready(status) and restarts(status) == [1, 1])
    assert len(cluster.matches("Braking")) == 2


def test_an_operator_that_is_down_stops_replacements_and_nothing_else(run):
    cluster = run({"worker": {"replicas": 2, "spares": 1}}, failureTimeout="2s")
    zero, one = cluster.ready()["tasks"]
    with cluster.connect() as context, ThreadPoolExecutor(1) as pool:
        cluster.process.send_signal(signal.SIGSTOP)
        try:
            os.kill(zero["enginePid"], signal.SIGKILL)
            os.kill(one["pid"], signal.SIGKILL)
            eventually(lambda: any(child.pid != zero["enginePid"] for child in psutil.Process(zero["pid"]).children()))
            assert pool.submit(lambda: context.constant(3.0, device="/job:worker/task:0").numpy()).result(60) == 3
        finally:
            cluster.process.send_signal(signal.SIGCONT)
    status = cluster.wait(lambda status: is_ready(status) and restarts(status) == [1, 1])
    assert find_task(status, "worker/0")["pid"] == zero["pid"]


def test_an_engine_that_cannot_start_fails_the_cluster_with_its_last_words(run):
    cluster = run({"worker": {"kernels": ["no_such_module"]}}, backoffLimit=1)
    assert cluster.end() == 1
    assert cluster.matches("BackoffLimitExceeded: worker/0 failed 2 times.*no_such_module")
