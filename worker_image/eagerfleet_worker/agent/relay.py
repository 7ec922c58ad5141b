"""Copies bytes between two sockets, inside the kernel."""

import contextlib
import fcntl
import os
import socket
import threading
from collections.abc import Callable
from functools import partial

from eagerfleet_runtime.threads import spawn

PIPE_BYTES = 1 << 20


class Relay:
    """Owns both sockets. `on_end` is called, from one of its threads, once they are closed."""

    def __init__(self, near: socket.socket, far: socket.socket, on_end: Callable[["Relay"], None]) -> None:
        self._sockets = (near, far)
        self._on_end = on_end
        self._lock = threading.Lock()
        self._directions = 2
        for each in self._sockets:
            each.setblocking(True)
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for source, sink in ((near, far), (far, near)):
            spawn("relay", partial(self._pump, source, sink), on_failure=lambda _: self.cut())

    def cut(self) -> None:
        """Ends the connection in both directions."""
        with self._lock:
            for each in self._sockets:
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        try:
            _splice(source.fileno(), sink.fileno())
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            self.cut()
        finally:
            self._end_direction()

    def _end_direction(self) -> None:
        with self._lock:
            self._directions -= 1
            if not self._directions:
                for each in self._sockets:
                    each.close()
                self._on_end(self)


def _splice(source: int, sink: int) -> None:
    out, into = os.pipe()
    try:
        # Unprivileged users have a budget for large pipes. Past it, the default size does.
        with contextlib.suppress(OSError):
            fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        while left := os.splice(source, into, PIPE_BYTES):
            while left:
                left -= os.splice(out, sink, left)
    finally:
        os.close(out)
        os.close(into)
