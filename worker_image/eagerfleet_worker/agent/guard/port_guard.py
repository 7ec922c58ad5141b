"""Puts an address filter on a program's listening sockets, before they take their first connection.

A stock TensorFlow server listens on every interface and runs any op for anyone. The filter is the kernel's, so
admitted callers reach the program directly, and strangers get no answer.
"""

import contextlib
import errno
import ipaddress
import itertools
import os
import platform
import re
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, TypeVar

import psutil

from eagerfleet_runtime.address_filter import admit_only
from eagerfleet_runtime.threads import exit_process, spawn
from eagerfleet_worker.agent.guard import seccomp

T = TypeVar("T")

OLDEST_KERNEL = (5, 9)
SOCKET_ADDRESS_BYTES = 28


class PortGuard:
    """Guards the processes that are started through `run`. `expose` is told, from any thread, when it cannot.

    When the program calls `listen`, we borrow its socket and filter that. Where the container may not borrow, we step
    in at `bind` and hand it a filtered socket instead. That loses the options which it had set, so it is done only for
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
        # The inodes of the program's listeners. Keeping a descriptor would keep one open after the program closed it.
        self._borrowed: set[int] = set()
        self._lent: dict[int, socket.socket] = {}
        self._may_borrow = seccomp.may_borrow()
        # A trap holds for one thread and what it starts. So it gets a thread of its own, and the agent stays free.
        self._launcher = ThreadPoolExecutor(1, "launcher")
        self._calls = self.run(lambda: seccomp.trap("listen" if self._may_borrow else "bind"))
        spawn("port guard", self._serve, on_failure=exit_process)

    def run(self, start: Callable[[], T]) -> T:
        """Calls `start`, so that the process which it starts is guarded."""
        return self._launcher.submit(start).result()

    def admit(self, callers: Set[str]) -> None:
        """From now on, admits these addresses and networks besides loopback."""
        with self._lock:
            if callers != self._callers:
                self._callers = callers
                for listener in itertools.chain(self._lent.values(), self._borrow_again()):
                    self._filter(listener)

    def release(self) -> None:
        """Lets go of the ports of a program that has ended."""
        with self._lock:
            while self._lent:
                self._lent.popitem()[1].close()

    def _serve(self) -> NoReturn:
        while True:
            call, outcome = seccomp.receive(self._calls), None
            try:
                with self._lock:
                    outcome = self._on_listen(call) if self._may_borrow else self._on_bind(call)
            except PermissionError:
                self._expose("its program runs as another user than the agent, which may not filter them")
            except OSError:
                pass  # The caller has died, or its arguments are wrong and the kernel will say so.
            call.answer(outcome)

    def _on_listen(self, call: seccomp.Call) -> int | None:
        with seccomp.borrow(call.pid, call.arguments[0]) as listener:
            if listener.family in (socket.AF_INET, socket.AF_INET6) and listener.type == socket.SOCK_STREAM:
                host, port = listener.getsockname()[:2]
                is_open = port in self._open_ports and port != self._own_port()
                if not is_open and not ipaddress.ip_address(host).is_loopback:
                    self._filter(listener)
                    self._borrowed.add(os.fstat(listener.fileno()).st_ino)
        return None

    def _on_bind(self, call: seccomp.Call) -> int | None:
        descriptor, address, size = call.arguments[:3]
        if call.protocol_of(descriptor) not in ("TCP", "TCPv6"):
            return None
        family, host, port = _parse(call.read(address, min(size, SOCKET_ADDRESS_BYTES)))
        if port != self._own_port() or host.is_loopback:
            return None
        if earlier := self._lent.pop(family, None):
            earlier.close()
        ours = self._lent[family] = socket.socket(family)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if family == socket.AF_INET6:
            ours.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, socket.AF_INET in self._lent)
        self._filter(ours)
        try:
            ours.bind((str(host), port))
        except OSError as error:
            return error.errno
        call.replace(descriptor, ours)
        return 0

    def _filter(self, listener: socket.socket) -> None:
        if not admit_only(listener, self._callers):
            self._expose("its callers are too many for the kernel's filter, which admits their neighbours too")

    def _borrow_again(self) -> Iterator[socket.socket]:
        wanted, self._borrowed = self._borrowed, set()
        for process in psutil.Process().children(recursive=True) if wanted else ():
            with contextlib.suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as entries:
                for entry in entries:
                    with contextlib.suppress(OSError):
                        if (link := os.readlink(entry)).startswith("socket:[") and (inode := int(link[8:-1])) in wanted:
                            with seccomp.borrow(process.pid, int(entry.name)) as listener:
                                self._borrowed.add(inode)
                                yield listener


def _parse(address: bytes) -> tuple[int, ipaddress.IPv4Address | ipaddress.IPv6Address, int]:
    """The family, host and port in a `struct sockaddr`."""
    address = address.ljust(SOCKET_ADDRESS_BYTES, b"\0")
    (family,), (port,) = struct.unpack_from("H", address), struct.unpack_from("!H", address, 2)
    return family, ipaddress.ip_address(address[8:24] if family == socket.AF_INET6 else address[4:8]), port
