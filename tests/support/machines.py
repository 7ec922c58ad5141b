"""Two machines for a test: network namespaces joined by a cable, with no route out. This needs root."""

import contextlib
import ctypes
import os
import socket
import subprocess

CLONE_NEWNET = 0x40000000
CAPABILITIES_V3, CAP_NET_ADMIN = 0x20080522, 12
GET_SECUREBITS, SET_SECUREBITS, NOROOT = 27, 28, 1
HERE, THERE, THERE_TOO = "10.9.0.1", "10.9.0.2", "10.9.0.3"
HERE_6, THERE_6, THERE_TOO_6 = "fd09::1", "fd09::2", "fd09::3"

_libc = ctypes.CDLL(None, use_errno=True)


def _enter(namespace):
    assert _libc.setns(namespace.fileno(), CLONE_NEWNET) == 0


def _new_namespace(stack):
    assert _libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
    return stack.enter_context(open("/proc/thread-self/ns/net"))


def _set_up(link, *addresses):
    lines = [
        f"address add {each}/64 dev {link} nodad" if ":" in each else f"address add {each}/24 dev {link}"
        for each in addresses
    ]
    subprocess.run(
        ["ip", "-batch", "-"], input="\n".join([*lines, "link set lo up", f"link set {link} up"]), text=True, check=True
    )


@contextlib.contextmanager
def two_machines():
    """Moves this thread, and what it starts, to the first. Yields a function that connects from the second."""
    with contextlib.ExitStack() as stack:
        stack.callback(_enter, stack.enter_context(open("/proc/thread-self/ns/net")))
        there, here = _new_namespace(stack), _new_namespace(stack)
        far = ["peer", "name", "far0", "netns", f"/proc/{os.getpid()}/fd/{there.fileno()}"]
        subprocess.run(["ip", "link", "add", "name", "near0", "type", "veth", *far], check=True)
        _set_up("near0", HERE, HERE_6)
        _enter(there)
        _set_up("far0", THERE, THERE_TOO, THERE_6, THERE_TOO_6)
        _enter(here)

        def reaches(port, source=THERE, timeout=2):
            _enter(there)
            try:
                socket.create_connection((HERE_6 if ":" in source else HERE, port), timeout, (source, 0)).close()
                return True
            except OSError:
                return False
            finally:
                _enter(here)

        yield reaches


@contextlib.contextmanager
def without_network_privileges():
    """Takes CAP_NET_ADMIN from this thread, and all capabilities from what it starts. Users and pods lack them."""
    header, sets = (ctypes.c_uint32 * 2)(CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
    assert _libc.capget(header, sets) == 0
    fewer, bits = (ctypes.c_uint32 * 6)(*sets), _libc.prctl(GET_SECUREBITS, 0, 0, 0, 0)
    # Root regains every capability at exec, unless NOROOT is set.
    fewer[0] &= ~(1 << CAP_NET_ADMIN)
    assert _libc.capset(header, fewer) == 0
    assert _libc.prctl(SET_SECUREBITS, bits | NOROOT, 0, 0, 0) == 0
    try:
        yield
    finally:
        assert (_libc.prctl(SET_SECUREBITS, bits, 0, 0, 0), _libc.capset(header, sets)) == (0, 0)
