"""Tells which user is at the other end of a TCP connection on this machine.

Every local user can connect to a loopback port, so a listener without a token checks who has connected.
"""

import contextlib
import ipaddress
import os
import socket
import struct
from pathlib import Path
from typing import Any

# Linux lists every TCP socket of the network namespace here, with its owner.
SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
# A table is read page by page, so a row can be missed while other sockets close.
TABLE_READS = 3

_Address = tuple[str, int]


def is_own_user(connection: socket.socket) -> bool:
    """Whether the peer of an accepted connection is an open socket of this user, in this network namespace.

    It reads a kernel table, which takes milliseconds: call it once for each connection.
    """
    try:
        return is_own_user_at(connection.getpeername(), connection.getsockname())
    except OSError:
        return False


def is_own_user_at(peer_address: Any, own_address: Any) -> bool:
    """The same, for a connection of which only the two ends are known."""
    peer, own = _plain(peer_address), _plain(own_address)
    if not SOCKET_TABLES[0].exists():
        return _is_held_by_own_process(peer, own)
    for _ in range(TABLE_READS):
        if (uid := _owner(peer, own)) is not None:
            return uid == os.geteuid()
    return False


def _plain(address: Any) -> _Address:
    """Host and port, with an IPv4 address that was mapped into IPv6 written as IPv4."""
    host = ipaddress.ip_address(address[0].partition("%")[0])
    return str(getattr(host, "ipv4_mapped", None) or host), address[1]


def _spellings(address: _Address) -> list[str]:
    """How the tables write an address: in hexadecimal, as 32-bit words in the machine's byte order."""
    host, port = address
    spellings = []
    for form in [host] if ":" in host else [host, f"::ffff:{host}"]:
        words = struct.iter_unpack("=I", ipaddress.ip_address(form).packed)
        spellings.append("".join(f"{word:08X}" for (word,) in words) + f":{port:04X}")
    return spellings


def _owner(local: _Address, remote: _Address) -> int | None:
    """The uid of the open socket with these two ends, or None."""
    wanted = [f" {near} {far} " for near, far in zip(_spellings(local), _spellings(remote), strict=False)]
    for table in SOCKET_TABLES:
        with contextlib.suppress(OSError), table.open() as rows:
            for row in rows:
                if any(ends in row for ends in wanted):
                    uid, _, inode = row.split()[7:10]
                    # A socket that its owner has closed has no inode, and can be listed as root's.
                    if inode != "0":
                        return int(uid)
    return None


def _is_held_by_own_process(local: _Address, remote: _Address) -> bool:
    """Searches this user's processes for the socket, on a system without the tables, such as macOS."""
    import psutil

    for process in (psutil.Process(), *psutil.process_iter()):
        with contextlib.suppress(psutil.Error):
            if process.uids().effective == os.geteuid():
                for each in process.net_connections("tcp"):
                    if each.raddr and (_plain(each.laddr), _plain(each.raddr)) == (local, remote):
                        return True
    return False
