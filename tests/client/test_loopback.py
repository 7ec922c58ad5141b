"""The loopback ports of a tunnel: whom they admit, and how their failures reach the caller."""

import os
import socket
import subprocess
import threading
from contextlib import closing

import pytest

import eagerfleet as ef
from eagerfleet._cluster import loopback
from eagerfleet._cluster.loopback import LoopbackPorts
from eagerfleet.lowlevel.cluster import Endpoint, Follower, ask
from eagerfleet_proto.rpc import split_address
from eagerfleet_proto.stubs.control_pb2 import Request
from eagerfleet_runtime import peer_uid
from tests.support.tls import CLIENT_TOKEN

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")


def greeting(address):
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(address.encode())
    return ours


def read_from(address, user=None):
    host, port = split_address(address)
    command = ["bash", "-c", f"cat </dev/tcp/{host}/{port}"]
    return subprocess.run(command, user=user, cwd="/", capture_output=True, text=True, timeout=60, check=True).stdout


@pytest.fixture(params=["sock_diag", "process list"])
def either_lookup(request, monkeypatch):
    if request.param == "process list":
        # The kernel has no such protocol.
        monkeypatch.setattr(peer_uid, "NETLINK_SOCK_DIAG", 32)
    else:
        monkeypatch.delattr(peer_uid, "_is_held_by_own_process")


@pytest.mark.parametrize("user", [None, pytest.param(NOBODY, marks=needs_root)])
def test_only_the_same_user_gets_through(either_lookup, user):
    with closing(LoopbackPorts(greeting)) as ports:
        assert read_from(ports.route("pod:1"), user) == ("" if user else "pod:1")


@pytest.mark.parametrize(
    ("listening", "dialled"), [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")]
)
def test_a_peer_is_recognised_in_each_address_family_until_it_closes(either_lookup, listening, dialled):
    try:
        listener = socket.create_server((listening, 0), family=socket.AF_INET6 if ":" in listening else socket.AF_INET)
        peer = socket.create_connection((dialled, listener.getsockname()[1]))
    except OSError:
        pytest.skip("no IPv6")
    with listener, peer, listener.accept()[0] as accepted:
        assert peer_uid.is_own_user(accepted)
        peer.close()
        assert not peer_uid.is_own_user(accepted)


def test_a_listener_on_the_peers_port_does_not_vouch_for_it(either_lookup):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert not peer_uid.is_own_user_at(listener.getsockname(), ("127.0.0.1", 1))
        address = listener.getsockname()
    assert not peer_uid.is_own_user_at(address, ("127.0.0.1", 1))


def follow(endpoint):
    with closing(Follower(endpoint)) as follower:
        follower.first(300)


@pytest.mark.parametrize(
    "use", [follow, lambda to: ask(to, Request(status={}), 300), lambda to: ef.Coordination(to).get("k", timeout=300)]
)
@pytest.mark.parametrize(
    ("failure", "raised"), [(ef.PermissionDeniedError, ef.PermissionDeniedError), (ZeroDivisionError, ef.Error)]
)
def test_a_denial_or_a_bug_reaches_the_caller_by_name(use, failure, raised):
    def dial(_):
        raise failure("the cause")

    with closing(LoopbackPorts(dial)) as ports, pytest.raises(raised, match="the cause"):
        use(Endpoint("pod:1", CLIENT_TOKEN, ports.route, ports.close, ports.check))


def test_a_tunnel_that_has_worked_fails_only_if_denials_last(monkeypatch):
    def dial(address):
        if address == "forbidden:1":
            raise ef.PermissionDeniedError(address)
        return greeting(address)

    with closing(LoopbackPorts(dial)) as ports:
        for seconds in (600, 0):
            monkeypatch.setattr(loopback, "DENIAL_SECONDS", seconds)
            ports.check()
            assert read_from(ports.route("pod:1")) == "pod:1"
            assert read_from(ports.route("forbidden:1")) == ""
        with pytest.raises(ef.PermissionDeniedError):
            ports.check()


def test_closing_waits_for_a_dial_that_is_under_way(monkeypatch):
    monkeypatch.setattr(loopback, "CLOSE_SECONDS", 60)
    is_dialling, dialled = threading.Event(), []

    def dial(address):
        is_dialling.set()
        # Returns when `close` hangs up on the caller.
        dialled.append(caller.recv(1))
        return greeting(address)

    with closing(socket.socket()) as caller, closing(LoopbackPorts(dial)) as ports:
        caller.connect(split_address(ports.route("pod:1")))
        assert is_dialling.wait(60)
    assert dialled == [b""]
