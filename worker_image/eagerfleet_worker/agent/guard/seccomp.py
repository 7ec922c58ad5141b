"""Linux's way for a process to step in when its descendants make a system call. See seccomp_unotify(2)."""

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import socket
import struct
from dataclasses import dataclass

from eagerfleet_runtime.address_filter import JUMP_IF_EQUAL, LOAD_WORD, RETURN, Program

# The number by which seccomp knows each architecture, and those of its system calls.
_ARCHITECTURES = {
    "x86_64": (0xC000003E, {"seccomp": 317, "bind": 49, "listen": 50}),
    "aarch64": (0xC00000B7, {"seccomp": 277, "bind": 200, "listen": 201}),
}
_PIDFD_GETFD = 438
_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
# Without the first, older kernels slow the program down to guard against speculation.
_SPEC_ALLOW, _NEW_LISTENER = 4, 8
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE = _REPLACE = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")

_libc = ctypes.CDLL(None, use_errno=True)


def _system_call(*arguments: int | bytes) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def trap() -> int:
    """From now on, `bind` and `listen` wait for us in this thread and all it starts. Returns their source."""
    if platform.machine() not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"{platform.machine()} is not supported")
    architecture, numbers = _ARCHITECTURES[platform.machine()]
    program = Program(
        [
            *[(LOAD_WORD, 0, 0, 4), (JUMP_IF_EQUAL, 0, 4, architecture)],
            *[(LOAD_WORD, 0, 0, 0), (JUMP_IF_EQUAL, 1, 0, numbers["bind"]), (JUMP_IF_EQUAL, 0, 1, numbers["listen"])],
            *[(RETURN, 0, 0, _NOTIFY), (RETURN, 0, 0, _ALLOW)],
        ]
    )
    _libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    return _system_call(numbers["seccomp"], _SET_MODE_FILTER, _SPEC_ALLOW | _NEW_LISTENER, program.header)


def borrow(pid: int, descriptor: int) -> socket.socket:
    """Our own descriptor for a socket of that process."""
    process = os.pidfd_open(pid)
    try:
        return socket.socket(fileno=_system_call(_PIDFD_GETFD, process, descriptor, 0))
    finally:
        os.close(process)


def may_borrow() -> bool:
    """The default seccomp profiles of containerd and Docker forbid it."""
    with contextlib.suppress(OSError), socket.socket() as own, borrow(os.getpid(), own.fileno()):
        return True
    return False


@dataclass(frozen=True)
class Call:
    """A system call that waits for our answer."""

    source: int
    id: int
    thread: int
    is_bind: bool
    arguments: tuple[int, ...]

    @property
    def pid(self) -> int:
        """The process of the calling thread."""
        return int(self._field("status", "Tgid"))

    def read(self, address: int, size: int) -> bytes:
        """From the caller's memory."""
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def protocol_of(self, descriptor: int) -> str:
        """Such as `TCP` or `UDPv6`."""
        return os.getxattr(f"/proc/{self.thread}/fd/{descriptor}", "system.sockprotoname").decode().rstrip("\0")

    def inode_of(self, descriptor: int) -> int:
        """What identifies a socket."""
        return os.stat(f"/proc/{self.thread}/fd/{descriptor}").st_ino

    def replace(self, descriptor: int, ours: socket.socket) -> None:
        """Puts our socket in the place of one of the caller's, with the same flags."""
        flags = int(self._field(f"fdinfo/{descriptor}", "flags"), 8)
        ours.setblocking(not flags & os.O_NONBLOCK)
        request = struct.pack("QIIII", self.id, _REPLACE, ours.fileno(), descriptor, flags & os.O_CLOEXEC)
        fcntl.ioctl(self.source, _ADD_DESCRIPTOR, request)

    def answer(self, error: int | None) -> None:
        """Ends the call with that errno, or 0 for success. With None, the kernel carries it out."""
        with contextlib.suppress(FileNotFoundError):  # The caller has died.
            answer = struct.pack("QqiI", self.id, 0, -(error or 0), _CONTINUE if error is None else 0)
            fcntl.ioctl(self.source, _SEND, answer)

    def _field(self, file: str, name: str) -> str:
        with open(f"/proc/{self.thread}/{file}", "rb") as lines:
            return next(line.split()[1].decode() for line in lines if line.startswith(f"{name}:".encode()))


def receive(source: int) -> Call:
    """Waits for the next call."""
    while True:
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # The caller has died.
            fcntl.ioctl(source, _RECEIVE, buffer := bytearray(_NOTIFICATION.size))
            number, thread, _, call, _, _, *arguments = _NOTIFICATION.unpack(buffer)
            return Call(source, number, thread, call == _ARCHITECTURES[platform.machine()][1]["bind"], tuple(arguments))
