"""Tells which user is at the other end of a TCP connection on this machine.

Every local user can connect to a loopback port, so a listener without a token checks who has connected.
"""

import contextlib
import ipaddress
import os
import socket
import struct
import sys
from typing import Any

# From sock_diag(7). Reading /proc/net/tcp instead would cost each connection several milliseconds.
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY = 4, 20
NLM_F_REQUEST, NLM_F_DUMP, NLMSG_DONE = 0x1, 0x300, 3
TCP_LISTEN = 10
# `nlmsghdr`: length, type and flags.
_HEADER = struct.Struct("=IHH8x")
# `inet_diag_req_v2`: family and protocol, and no states, which only a dump heeds. Then `inet_diag_sockid`.
_REQUEST = struct.Struct("=BB6x48s")
_SOCKET_ID, _NO_COOKIE = struct.Struct("!HH16s16s4x8s"), 8 * b"\xff"
# `inet_diag_msg`: state, uid and inode.
_SOCKET = struct.Struct("=xB62xII")

_Address = tuple[str, int]


def is_own_user(connection: socket.socket) -> bool:
    """Whether the peer of an accepted connection is an open socket of this user, in this network namespace."""
    try:
        return is_own_user_at(connection.getpeername(), connection.getsockname())
    except OSError:
        return False


def is_own_user_at(peer_address: Any, own_address: Any) -> bool:
    """The same, for a connection of which only the two ends are known."""
    peer, own = _plain(peer_address), _plain(own_address)
    try:
        return _owner(peer, own) == os.geteuid() if _has_sock_diag() else _is_held_by_own_process(peer, own)
    except OSError:
        return False


def _plain(address: Any) -> _Address:
    """Host and port, with an IPv4 address that was mapped into IPv6 written as IPv4."""
    host = ipaddress.ip_address(address[0].partition("%")[0])
    return str(getattr(host, "ipv4_mapped", None) or host), address[1]


def _has_sock_diag() -> bool:
    """Asks for an empty list of sockets. A lookup cannot tell: a missing kernel module looks like a missing socket."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            kind, body = _ask_kernel(socket.AF_INET, b"", NLM_F_DUMP)
            return kind == NLMSG_DONE and not any(body[:4])
    return False


def _owner(local: _Address, remote: _Address) -> int | None:
    """The uid of the open socket with these two ends, or None."""
    near, far = (ipaddress.ip_address(host).packed for host, _ in (local, remote))
    family = socket.AF_INET6 if ":" in local[0] else socket.AF_INET
    kind, body = _ask_kernel(family, _SOCKET_ID.pack(local[1], remote[1], near, far, _NO_COOKIE))
    if kind != SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _SOCKET.unpack_from(body)
    # With no such connection, the kernel answers with whatever listens on that port.
    # A socket that its owner has closed has no inode, and can be listed as root's.
    return int(uid) if state != TCP_LISTEN and inode else None


def _ask_kernel(family: int, socket_id: bytes, flags: int = 0) -> tuple[int, bytes]:
    """The type and body of the answer, which is there as soon as the request has been sent."""
    header = _HEADER.pack(_HEADER.size + _REQUEST.size, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | flags)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + _REQUEST.pack(family, socket.IPPROTO_TCP, socket_id))
        answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    return _HEADER.unpack_from(answer)[1], answer[_HEADER.size :]


def _is_held_by_own_process(local: _Address, remote: _Address) -> bool:
    """Searches this user's processes for the socket, on a system without sock_diag, such as macOS."""
    import psutil

    for process in (psutil.Process(), *psutil.process_iter()):
        with contextlib.suppress(psutil.Error):
            if process.uids().effective == os.geteuid():
                for each in process.net_connections("tcp"):
                    if each.raddr and (_plain(each.laddr), _plain(each.raddr)) == (local, remote):
                        return True
    return False
