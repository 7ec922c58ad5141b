"""Classic BPF programs that judge a TCP connection by where it comes from. Attaching one needs no privilege."""

import ctypes
import ipaddress
import socket
import struct
from collections.abc import Collection
from typing import Any

# An opcode, the jumps if true and if false, and a constant.
Instruction = tuple[int, int, int, int]

LOAD_WORD, LOAD_BYTE, AND, JUMP, JUMP_IF_EQUAL, RETURN = 0x20, 0x30, 0x54, 0x05, 0x15, 0x06
SO_ATTACH_FILTER, SO_ATTACH_REUSEPORT_CBPF = 26, 51
KEEP, DROP = 0xFFFF_FFFF, 0

# The kernel gives negative offsets a meaning of their own.
_IP_HEADER, _INTERFACE = -0x100000, -0x1000 + 8
_LOOPBACK = 1
_SOURCE = {4: 12, 6: 8}
_TCP_FLAGS, _SYN, _ACK = 13, 0x02, 0x10


class Program:
    """Instructions in the kernel's layout. `header` points into this object, so keep it until the call returns."""

    def __init__(self, instructions: list[Instruction]) -> None:
        code = b"".join(struct.pack("HBBI", *each[:3], each[3] & KEEP) for each in instructions)
        self._code = ctypes.create_string_buffer(code)
        self.header = struct.pack("HP", min(len(instructions), 0xFFFF), ctypes.addressof(self._code))


def attach(target: socket.socket, option: int, instructions: list[Instruction]) -> None:
    """Gives a socket that program, in place of any that it had."""
    program = Program(instructions)
    target.setsockopt(socket.SOL_SOCKET, option, program.header)


def admit_only(listener: socket.socket, callers: Collection[str]) -> bool:
    """Has the kernel ignore new connections from all but `callers` and loopback. Open ones are left alone.

    If they are too many for one program, it admits ever larger blocks around them, and returns False.
    """
    is_opening = [
        (LOAD_BYTE, 0, 0, _TCP_FLAGS),
        (AND, 0, 0, _SYN | _ACK),
        (JUMP_IF_EQUAL, 1, 0, _SYN),
        (RETURN, 0, 0, KEEP),
    ]
    networks = [ipaddress.ip_network(each, strict=False) for each in callers]
    for widening in range(0, 129, 2):
        wider = [each.supernet(min(widening, each.prefixlen)) for each in networks]
        try:
            attach(listener, SO_ATTACH_FILTER, is_opening + by_source(wider, KEEP, DROP))
            return not widening
        except OSError as error:
            failure = error
    raise failure


def by_source(networks: Collection[Any], inside: int, outside: int) -> list[Instruction]:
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
