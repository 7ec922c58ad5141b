"""Who reaches a task. Other machines and other users are real here, which needs root, as CI has."""

import contextlib
import json
import os
import socket
import ssl
import subprocess
import sys

import psutil
import pytest

import eagerfleet as ef
from eagerfleet._cluster.gate import open_gate
from eagerfleet_proto import rpc
from eagerfleet_runtime.reservation import Reservation
from eagerfleet_worker.agent.guard import seccomp
from eagerfleet_worker.agent.guard.port_guard import PortGuard
from tests.support.local import find_task
from tests.support.machines import (
    HERE,
    THERE,
    THERE_6,
    THERE_TOO,
    THERE_TOO_6,
    two_machines,
    without_network_privileges,
)
from tests.support.tls import CLIENT_TOKEN

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="makes network namespaces or acts as another user")
NOBODY = 65534
PLAIN_SERVER = """
import json, os, socket, sys, time
port = int(sys.argv[1] if sys.argv[1:] else json.loads(os.environ["TF_CONFIG"])["cluster"]["plain"][0].split(":")[1])
own = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
# As programs do that look for a free port.
with socket.create_server(("", 0)) as trial:
    free = trial.getsockname()
extra = socket.socket()
extra.bind(free)
extra.listen()
print("listening", port, extra.getsockname()[1], flush=True)
time.sleep(600)
"""
RELAY = """
import os, time, eagerfleet as ef
print("at", ef.LeaderRelay().address, os.environ["TF_CONFIG"])
time.sleep(600)
"""
CALL_AS = """
import grpc, grpc._channel, os, sys
os.setuid(int(sys.argv[1]))
try:
    grpc.insecure_channel(sys.argv[2]).unary_unary("/tensorflow.CoordinationService/Heartbeat")(b"", 60)
except grpc.RpcError as error:
    print(error.details())
"""
FETCH_AS = """
import encodings.idna, os, sys, urllib.request
os.setuid(int(sys.argv[1]))
print(urllib.request.urlopen(sys.argv[2], timeout=60).status)
"""
STOCK_SERVER = """
import tensorflow as tf
resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
server = tf.distribute.Server(resolver.cluster_spec(), job_name=resolver.task_type, task_index=resolver.task_id)
print("listening")
server.join()
"""
STOCK_CLIENT = """
import sys, eagerfleet.tensorflow, tensorflow as tf
with eagerfleet.tensorflow.connect(), tf.device("/job:ps/task:0"):
    print(int(tf.constant(1) + 1), flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def reaches():
    with two_machines() as connects, without_network_privileges():
        yield connects


def open_to_all(processes):
    listeners = [each for process in processes for each in process.net_connections("tcp") if each.status == "LISTEN"]
    return {each.laddr.port for each in listeners if each.laddr.ip in ("::", "0.0.0.0")}


@as_root
def test_no_other_machine_reaches_any_port_of_a_program_but_those_of_this_one_do(reaches, run):
    cluster = run({"plain": {"command": [sys.executable, "-c", PLAIN_SERVER]}})
    ports = [int(each) for each in cluster.wait_for_line(r"listening (\d+) (\d+)").groups()]
    with socket.create_server(("", 0)) as control:
        assert reaches(control.getsockname()[1], timeout=60)
    for port in ports:
        socket.create_connection((HERE, port), 60).close()
        assert not reaches(port, timeout=0.5)


@as_root
@pytest.mark.slow
def test_no_other_machine_reaches_stock_tensorflow_as_an_engine_a_script_or_a_client(reaches, run):
    worker = {"command": [sys.executable, "-c", STOCK_SERVER], "preload": ["tensorflow"]}
    cluster = run({"ps": {"engine": "tensorflow"}, "worker": worker})
    cluster.wait_for_line("listening")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STOCK_CLIENT], env=os.environ | cluster.env, **pipes) as client:
        assert client.stdout.readline() == b"2\n"
        ports = open_to_all([psutil.Process(client.pid), *cluster.processes()])
        assert [reaches(port) for port in ports] == [False] * 3


@as_root
@pytest.mark.parametrize("may_borrow", [True, False], ids=["borrowing the socket", "handing one over"])
def test_a_guard_follows_its_callers_while_the_program_listens(reaches, monkeypatch, may_borrow):
    monkeypatch.setattr(seccomp, "may_borrow", lambda: may_borrow)
    guard = PortGuard(lambda: 2222, set(), pytest.fail)
    command = [sys.executable, "-c", PLAIN_SERVER, "2222"]
    with guard.run(lambda: subprocess.Popen(command, stdout=subprocess.PIPE)) as program:
        try:
            program.stdout.readline()
            for admitted, others in (
                ([THERE, THERE_TOO_6], [THERE_TOO, THERE_6]),
                ([THERE_TOO, THERE_6], [THERE, THERE_TOO_6]),
            ):
                guard.admit({*admitted, "192.0.2.0/24", "fd10::/64"})
                assert all(reaches(2222, source, 60) for source in admitted)
                assert not any(reaches(2222, source, 0.2) for source in others)
        finally:
            program.kill()
    guard.release()
    socket.create_server(("", 2222)).close()


@as_root
def test_callers_that_are_too_many_for_one_filter_are_still_all_admitted(reaches):
    with (
        contextlib.closing(open_gate()) as gate,
        socket.create_server(("::", gate.port), family=socket.AF_INET6, reuse_port=True, dualstack_ipv6=True),
    ):
        assert gate.admit([THERE, *(f"10.8.{n // 100}.{2 * (n % 100)}" for n in range(500))])
        assert not reaches(gate.port, THERE_TOO, 0.2)
        assert not gate.admit([THERE, *(f"10.8.{n // 100}.{2 * (n % 100)}" for n in range(4096))])
        assert reaches(gate.port, timeout=60)


def is_answered(address, uid):
    """Whether an HTTP/2 server greets a connection of that user."""
    os.seteuid(uid)
    try:
        connection = socket.socket()
    finally:
        os.seteuid(0)
    with connection, contextlib.suppress(ConnectionError):
        connection.settimeout(60)
        connection.connect(rpc.split_address(address))
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
        return bool(connection.recv(1))
    return False


@as_root
def test_no_other_user_reaches_an_engine_its_stable_address_or_a_relay(run):
    cluster = run({"ps": {}, "chief": {"command": [sys.executable, "-c", RELAY]}})
    relay, config = cluster.wait_for_line(r"at (\S+) (\{.*)").groups()
    for address in (find_task(cluster.ready(), "ps/0")["address"], json.loads(config)["cluster"]["ps"][0]):
        assert (is_answered(address, 0), is_answered(address, NOBODY)) == (True, False)
    refusal = subprocess.check_output([sys.executable, "-c", CALL_AS, str(NOBODY), relay], text=True, timeout=120)
    assert "only the user who started it" in refusal


def test_the_coordinator_and_agents_speak_only_tls_and_a_token_goes_to_no_other_cluster(run):
    cluster = run({"worker": {"command": ["sh", "-c", "echo key: ${EAGERFLEET_IDENTITY:-none}; sleep 600"]}})
    agent = psutil.Process(find_task(cluster.ready(), "worker/0")["pid"])
    (own,) = (each.laddr.port for each in agent.net_connections("tcp") if each.status == "LISTEN")
    for port in (rpc.split_address(cluster.address)[1], own):
        assert ssl.get_server_certificate(("127.0.0.1", port), timeout=60)
    assert cluster.wait_for_line("key: (.*)")[1] == "none"
    with pytest.raises(ef.Error, match="another Cluster"):
        ef.connect(address=cluster.address, token=CLIENT_TOKEN)
    with pytest.raises(ef.Error, match="incomplete"):
        ef.connect(address=cluster.address, token=cluster.token.rpartition(".")[0])


@as_root
def test_no_other_user_reads_the_metrics(run):
    with Reservation("127.0.0.1") as reserved:
        run({"worker": {"replicas": 0}}, options=["--metrics-port", str(reserved.port)])
        url = f"http://127.0.0.1:{reserved.port}/metrics"
        own, other = (
            subprocess.run([sys.executable, "-c", FETCH_AS, str(uid), url], capture_output=True, text=True, timeout=60)
            for uid in (0, NOBODY)
        )
    assert (own.stdout, other.stdout) == ("200\n", "")
    assert "RemoteDisconnected" in other.stderr or "ConnectionResetError" in other.stderr
