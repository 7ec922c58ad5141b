"""Judges TCP connections by where they come from, with classic BPF and no privilege."""

import ctypes
import ipaddress
import socket
import struct
from collections.abc import Collection
from typing import Any

# An opcode, the jumps if true and if false, and a constant.
Instruction = tuple[int, int, int, int]

LOAD_WORD, LOAD_BYTE, AND, JUMP, JUMP_IF_EQUAL, RETURN = 0x20, 0x30, 0x54, 0x05, 0x15, 0x06

_SO_ATTACH_REUSEPORT_CBPF, _IP_MINTTL, _IPV6_MINHOPCOUNT = 51, 21, 73
_MAX_HOPS = 255
# Sockets that share a port are numbered in the order in which they listen.
_GATE, _SERVER = 0, 1
# The kernel gives negative offsets a meaning of their own.
_IP_HEADER, _INTERFACE = -0x100000, -0x1000 + 8
_LOOPBACK = 1
_SOURCE = {4: 12, 6: 8}


class Program:
    """Instructions in the kernel's layout. `header` points into this object, so keep it until the call returns."""

    def __init__(self, instructions: list[Instruction]) -> None:
        code = b"".join(struct.pack("HBBI", *each[:3], each[3] & 0xFFFF_FFFF) for each in instructions)
        self._code = ctypes.create_string_buffer(code)
        self.header = struct.pack("HP", min(len(instructions), 0xFFFF), ctypes.addressof(self._code))


class Gate:
    """Shares a port with a server that listens there after it. The kernel steers strangers here, to get no answer.

    A filter on the server's own socket would be simpler, but recent kernels let only the privileged attach one.
    """

    def __init__(self, own: socket.socket) -> None:
        """`own` is bound, and becomes the gate's."""
        self._socket = own
        self.port: int = own.getsockname()[1]
        own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        # No packet arrives with that many hops left, unless it is forged next door. That one is never accepted.
        own.setsockopt(socket.IPPROTO_IP, _IP_MINTTL, _MAX_HOPS)
        if own.family == socket.AF_INET6:
            own.setsockopt(socket.IPPROTO_IPV6, _IPV6_MINHOPCOUNT, _MAX_HOPS)
        own.listen(0)
        self.admit(())

    def admit(self, callers: Collection[str]) -> bool:
        """Lets new connections from `callers` and loopback reach the server. Open ones are left alone.

        If they are too many for one program, it admits ever larger blocks around them, and returns False.
        """
        networks = [ipaddress.ip_network(each, strict=False) for each in callers]
        for widening in range(0, 129, 2):
            program = Program(
                _by_source([each.supernet(min(widening, each.prefixlen)) for each in networks], _SERVER, _GATE)
            )
            try:
                self._socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, program.header)
                return not widening
            except OSError as error:
                failure = error
        raise failure

    def close(self) -> None:
        """Gives the port up. A server that still listens there is then open to all."""
        self._socket.close()


def _by_source(networks: Collection[Any], inside: int, outside: int) -> list[Instruction]:
    """Returns `inside` for a packet from loopback or from one of these `ipaddress` networks, and else `outside`."""
    four, six = (_matches([each for each in networks if each.version == version], inside) for version in (4, 6))
    return [
        *[(LOAD_WORD, 0, 0, _INTERFACE), (JUMP_IF_EQUAL, 0, 1, _LOOPBACK), (RETURN, 0, 0, inside)],
        *[(LOAD_BYTE, 0, 0, _IP_HEADER), (AND, 0, 0, 0xF0), (JUMP_IF_EQUAL, 1, 0, 0x40), (JUMP, 0, 0, len(four) + 1)],
        *four,
        (RETURN, 0, 0, outside),
        *six,
        (RETURN, 0, 0, outside),
    ]


def _matches(networks: list[Any], inside: int) -> list[Instruction]:
    found: list[Instruction] = []
    loaded = None
    for network in sorted(ipaddress.collapse_addresses(networks), key=lambda each: each.prefixlen):
        words = list(
            zip(
                *(struct.iter_unpack("!I", each.packed) for each in (network.netmask, network.network_address)),
                strict=True,
            )
        )
        for number, ((mask,), (value,)) in enumerate(words):
            # A load is long once the kernel has compiled it, so IPv4 networks of one size share theirs.
            if loaded != (loaded := (number, mask)):
                found += [(LOAD_WORD, 0, 0, _IP_HEADER + _SOURCE[network.version] + 4 * number), (AND, 0, 0, mask)]
            found.append((JUMP_IF_EQUAL, 0, 3 * (len(words) - number) - 2, value))
        found.append((RETURN, 0, 0, inside))
    return found
