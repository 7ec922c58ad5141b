"""Puts a gate before each of a program's listening sockets, before they take their first connection.

A stock TensorFlow server listens on every interface and runs any op for anyone. The kernel sorts the callers, so
admitted ones reach the program directly, and strangers get no answer.
"""

import contextlib
import errno
import ipaddress
import itertools
import os
import platform
import re
import select
import socket
import struct
import threading
from collections.abc import Callable, Set
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, TypeVar

from eagerfleet_runtime.address_filter import Gate
from eagerfleet_runtime.threads import exit_process, spawn
from eagerfleet_worker.agent.guard import seccomp

T = TypeVar("T")

OLDEST_KERNEL = (5, 9)
SOCKET_ADDRESS_BYTES = 28
SWEEP_SECONDS = 10.0
SOCKET_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
LISTENING = "0A"


class PortGuard:
    """Guards the processes that are started through `run`. `expose` is told, from any thread, when it cannot.

    When the program calls `listen`, we borrow its socket to make it share its port. Where the container may not borrow,
    we step in at `bind` and lend it a socket instead. That loses the options which it had set, so it is done only for
    the task's own port.
    """

    def __init__(self, own_port: Callable[[], int], open_ports: Set[int], expose: Callable[[str], None]) -> None:
        if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < OLDEST_KERNEL:
            raise OSError(errno.ENOSYS, f"Linux {platform.release()} is older than 5.9")
        self._own_port = own_port
        self._open_ports = open_ports
        self._expose = expose
        self._lock = threading.Lock()
        self._callers: Set[str] = set()
        # By the inode of the program's listener. A descriptor would keep that open after the program closed it.
        self._gates: dict[int, Gate] = {}
        # By address family, until the program listens.
        self._lent: dict[int, socket.socket] = {}
        self._may_borrow = seccomp.may_borrow()
        # A trap holds for one thread and what it starts. So it gets a thread of its own, and the agent stays free.
        self._launcher = ThreadPoolExecutor(1, "launcher")
        self._calls = self.run(seccomp.trap)
        spawn("port guard", self._serve, on_failure=exit_process)

    def run(self, start: Callable[[], T]) -> T:
        """Calls `start`, so that the process which it starts is guarded."""
        return self._launcher.submit(start).result()

    def admit(self, callers: Set[str]) -> None:
        """From now on, admits these addresses and networks besides loopback."""
        with self._lock:
            if callers != self._callers:
                self._callers = callers
                for gate in self._gates.values():
                    self._update(gate)

    def release(self) -> None:
        """Lets go of the ports of a program that has ended."""
        with self._lock:
            for held in (self._lent, self._gates):
                while held:
                    held.popitem()[1].close()

    def _serve(self) -> NoReturn:
        while True:
            if not select.select([self._calls], [], [], SWEEP_SECONDS)[0]:
                with self._lock:
                    self._sweep()
                continue
            call, outcome = seccomp.receive(self._calls), None
            try:
                with self._lock:
                    outcome = self._on_bind(call) if call.is_bind else self._on_listen(call)
            except PermissionError:
                self._expose("its program runs as another user than the agent, which may not filter them")
            except OSError:
                pass  # The caller has died, or its arguments are wrong and the kernel will say so.
            call.answer(outcome)

    def _on_listen(self, call: seccomp.Call) -> int | None:
        descriptor, backlog = call.arguments[:2]
        inode = call.inode_of(descriptor)
        lent = next((each for each in self._lent.values() if os.fstat(each.fileno()).st_ino == inode), None)
        if inode in self._gates or not (lent or self._may_borrow):
            return None
        with self._lent.pop(lent.family) if lent else seccomp.borrow(call.pid, descriptor) as listener:
            if listener.family not in (socket.AF_INET, socket.AF_INET6) or listener.type != socket.SOCK_STREAM:
                return None
            if not listener.getsockname()[1]:
                listener.bind(("", 0))
            host, port = listener.getsockname()[:2]
            if (port in self._open_ports and port != self._own_port()) or ipaddress.ip_address(host).is_loopback:
                return None
            try:
                self._gates[inode] = _gate_before(listener)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise PermissionError from error
                return error.errno
            self._update(self._gates[inode])
            # Now, or a sweep could find its gate unused.
            listener.listen(min(backlog, socket.SOMAXCONN))
        return None

    def _on_bind(self, call: seccomp.Call) -> int | None:
        descriptor, address, size = call.arguments[:3]
        if (self._may_borrow and not self._gates) or call.protocol_of(descriptor) not in ("TCP", "TCPv6"):
            return None
        family, host, port = _parse(call.read(address, min(size, SOCKET_ADDRESS_BYTES)))
        if any(gate.port == port for gate in self._gates.values()):
            self._sweep()
        if self._may_borrow or port != self._own_port() or host.is_loopback:
            return None
        if earlier := self._lent.pop(family, None):
            earlier.close()
        ours = self._lent[family] = socket.socket(family)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if family == socket.AF_INET6:
            is_shared = socket.AF_INET in self._lent or any(gate.port == port for gate in self._gates.values())
            ours.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, is_shared)
        try:
            ours.bind((str(host), port))
        except OSError as error:
            return error.errno
        call.replace(descriptor, ours)
        return 0

    def _update(self, gate: Gate) -> None:
        if not gate.admit(self._callers):
            self._expose("its callers are too many for the kernel's filter, which admits their neighbours too")

    def _sweep(self) -> None:
        """Closes the gates whose listener is gone, so that their ports can be used again."""
        # A table is read page by page, so a row can be missed once.
        for inode in self._gates.keys() - _listeners() - _listeners() if self._gates else ():
            self._gates.pop(inode).close()


def _gate_before(listener: socket.socket) -> Gate:
    """The two share the port only if they agree in address, owner and these options."""
    with contextlib.ExitStack() as unless_done:
        own = unless_done.enter_context(socket.socket(listener.family))
        if (owner := os.fstat(listener.fileno()).st_uid) != os.geteuid():
            os.fchown(own.fileno(), owner, -1)
        if listener.family == socket.AF_INET6:
            own.setsockopt(
                socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, listener.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
            )
        if device := listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
            own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device)
        for each, option in itertools.product((listener, own), (socket.SO_REUSEADDR, socket.SO_REUSEPORT)):
            each.setsockopt(socket.SOL_SOCKET, option, 1)
        own.bind(listener.getsockname())
        gate = Gate(own)
        unless_done.pop_all()
    return gate


def _listeners() -> set[int]:
    """The inodes of all listening sockets, which come first in the kernel's tables."""
    inodes = set()
    for table in SOCKET_TABLES:
        with contextlib.suppress(FileNotFoundError), open(table) as lines:
            rows = (line.split() for line in itertools.islice(lines, 1, None))
            inodes |= {int(row[9]) for row in itertools.takewhile(lambda row: row[3] == LISTENING, rows)}
    return inodes


def _parse(address: bytes) -> tuple[int, ipaddress.IPv4Address | ipaddress.IPv6Address, int]:
    """The family, host and port in a `struct sockaddr`."""
    address = address.ljust(SOCKET_ADDRESS_BYTES, b"\0")
    (family,), (port,) = struct.unpack_from("H", address), struct.unpack_from("!H", address, 2)
    return family, ipaddress.ip_address(address[8:24] if family == socket.AF_INET6 else address[4:8]), port
