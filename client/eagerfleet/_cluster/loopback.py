"""Loopback ports that lead to addresses which this process cannot dial directly."""

import contextlib
import copy
import errno
import logging
import socket
import threading
import time
from collections.abc import Callable
from functools import partial

from eagerfleet._errors import Error, PermissionDeniedError
from eagerfleet_runtime.peer_uid import is_own_user
from eagerfleet_runtime.threads import spawn
from eagerfleet_runtime.timing import Backoff, Deadline

log = logging.getLogger(__name__)

# One for each task of the largest Cluster, and one for its coordinator.
MAX_ROUTES = 4096 + 1
MAX_CONNECTIONS = 1024
DRAIN_SECONDS = 15.0
CLOSE_SECONDS = 2.0
# An API server that has just started denies requests until it has loaded its roles.
DENIAL_SECONDS = 5.0


class LoopbackPorts:
    """Listens on one loopback port for each address, and joins each connection to a stream that `dial` opens.

    `dial` acts with this user's rights, so other users' connections are dropped. If it raises Error or OSError, the
    connection is closed and the caller redials. A denial and a bug are permanent: `check` raises them.
    """

    def __init__(self, dial: Callable[[str], socket.socket]) -> None:
        self._dial = dial
        self._lock = threading.Lock()
        self._ended = threading.Condition(self._lock)
        # The least recently used comes first.
        self._listeners: dict[str, socket.socket] = {}
        self._connections: set[socket.socket] = set()
        self._is_closed = False
        self._failure: Error | None = None
        self._has_worked = False
        self._denial_grace: Deadline | None = None

    def route(self, address: str) -> str:
        """The loopback address that leads to `address`."""
        with self._lock:
            if self._is_closed:
                return address
            if (listener := self._listeners.pop(address, None)) is None:
                if len(self._listeners) >= MAX_ROUTES:
                    _hang_up(self._listeners.pop(next(iter(self._listeners))))
                listener = socket.create_server(("127.0.0.1", 0))
                spawn("eagerfleet-tunnel-accept", partial(self._accept, listener, address), on_failure=self._crash)
            self._listeners[address] = listener
            return f"127.0.0.1:{listener.getsockname()[1]}"

    def check(self) -> None:
        """Raises the permanent failure, if there was one. A caller would otherwise see only a closed connection."""
        if self._failure:
            raise copy.copy(self._failure)

    def close(self) -> None:
        """Stops listening, and ends all connections.

        It waits for their threads: one that is still inside OpenSSL when the process exits can crash that.
        """
        with self._lock:
            self._is_closed = True
            for each in (*self._listeners.values(), *self._connections):
                _hang_up(each)
            self._ended.wait_for(lambda: not self._connections, CLOSE_SECONDS)

    def _crash(self, error: Exception) -> None:
        self._failure = self._failure or Error(f"port-forwarding failed with an internal error: {error!r}")

    def _accept(self, listener: socket.socket, address: str) -> None:
        backoff = Backoff(0.01, 1.0)
        with listener:
            while True:
                try:
                    near, _ = listener.accept()
                except OSError as error:
                    if self._is_closed or error.errno == errno.EINVAL:  # It was shut down.
                        return
                    log.warning("cannot accept a connection for %s: %s", address, error)
                    time.sleep(backoff.next())
                    continue
                backoff.reset()
                if self._admit(near):
                    spawn("eagerfleet-tunnel-out", partial(self._forward, near, address), on_failure=self._crash)
                else:
                    near.close()

    def _admit(self, near: socket.socket) -> bool:
        if not is_own_user(near):
            return False
        with self._lock:
            if self._is_closed or len(self._connections) >= MAX_CONNECTIONS:
                return False
            self._connections.add(near)
            return True

    def _forward(self, near: socket.socket, address: str) -> None:
        try:
            with contextlib.closing(self._dial(address)) as far:
                self._has_worked, self._denial_grace = True, None
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                back = spawn("eagerfleet-tunnel-in", partial(_copy, far, near), on_failure=self._crash)
                _copy(near, far)
                back.join(DRAIN_SECONDS)
        except PermissionDeniedError as error:
            grace = self._denial_grace = self._denial_grace or Deadline(DENIAL_SECONDS if self._has_worked else 0)
            if grace.has_passed:
                self._failure = self._failure or error
        except (Error, OSError) as error:
            log.debug("cannot forward to %s: %s", address, error)
        finally:
            with self._lock:
                self._connections.discard(near)
                near.close()
                self._ended.notify_all()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    """Reads to the end even if the sink is gone: the Kubernetes library prints a traceback if its write fails."""
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            with contextlib.suppress(OSError):
                sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
