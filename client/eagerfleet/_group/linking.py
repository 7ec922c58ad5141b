"""Connects each member of a new group to every other, and lets nobody else in."""

import errno
import hmac
import os
import selectors
import socket
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

from eagerfleet._errors import MembershipChanged
from eagerfleet_proto.control.coordination_rpc import MAX_GROUP_SIZE
from eagerfleet_proto.rpc import join_address, split_address

# The sender's rank, and its proof.
HELLO = struct.Struct("<I32s")
PROTOCOL = b"eagerfleet group 1"
MAX_UNPROVEN = 2 * MAX_GROUP_SIZE
CHECK_SECONDS = 0.05


@dataclass(frozen=True)
class Credentials:
    """What members prove to each other when they connect: the Cluster's peer key, and this group's id."""

    peer_key: bytes = field(repr=False)
    group_id: bytes

    def hello(self, sender: int, receiver: int) -> bytes:
        """The handshake message. It is valid for one direction of one link of one group, so it cannot be reused."""
        claim = PROTOCOL + struct.pack("<II", sender, receiver) + self.group_id
        return HELLO.pack(sender, hmac.digest(self.peer_key, claim, "sha256"))


@dataclass
class _Handshake:
    # Whom we dialled. None for a caller.
    peer: int | None
    heard: bytes = b""


class Linker:
    """Sets up the sockets of one group. It listens only until it is closed."""

    def __init__(self, host: str) -> None:
        self._listener = socket.create_server((host, 0), family=_family(host), backlog=MAX_UNPROVEN)
        self._listener.setblocking(False)
        self.address = join_address(host, self._listener.getsockname()[1])
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._unproven: dict[socket.socket, _Handshake] = {}
        self._links: dict[int, socket.socket] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._selector.close()
        for each in [self._listener, *self._unproven, *self._links.values()]:
            each.close()

    def link(
        self, credentials: Credentials, rank: int, size: int, lower: Mapping[int, str], check: Callable[[], None]
    ) -> dict[int, socket.socket]:
        """Dials the `lower` ranks and awaits the higher. `check` is called often, and raises to give up."""
        for peer, address in lower.items():
            self._dial(peer, address)
        while len(self._links) < size - 1:
            check()
            for key, events in self._selector.select(CHECK_SECONDS):
                if key.fileobj is self._listener:
                    self._accept()
                elif isinstance(key.fileobj, socket.socket) and key.fileobj in self._unproven:
                    self._advance(key.fileobj, events, credentials, rank, size)
        links, self._links = self._links, {}
        return links

    def _dial(self, peer: int, address: str) -> None:
        host, port = split_address(address)
        link = socket.socket(_family(host))
        self._watch(link, peer, selectors.EVENT_WRITE)
        if (problem := link.connect_ex((host, port))) not in (0, errno.EINPROGRESS):
            raise MembershipChanged(f"rank {peer} cannot be reached: {os.strerror(problem)}")

    def _accept(self) -> None:
        try:
            link, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        if len(self._unproven) >= MAX_UNPROVEN:
            self._forget(next(each for each, state in self._unproven.items() if state.peer is None)).close()
        self._watch(link, None, selectors.EVENT_READ)

    def _watch(self, link: socket.socket, peer: int | None, events: int) -> None:
        self._unproven[link] = _Handshake(peer)
        link.setblocking(False)
        self._selector.register(link, events)

    def _forget(self, link: socket.socket) -> socket.socket:
        del self._unproven[link]
        self._selector.unregister(link)
        return link

    def _advance(self, link: socket.socket, events: int, credentials: Credentials, rank: int, size: int) -> None:
        state = self._unproven[link]
        try:
            if state.peer is not None and events & selectors.EVENT_WRITE:
                link.sendall(credentials.hello(rank, state.peer))
                self._selector.modify(link, selectors.EVENT_READ)
                return
            if not (more := link.recv(HELLO.size - len(state.heard))):
                raise ConnectionError("it hung up")
            state.heard += more
            if len(state.heard) < HELLO.size:
                return
            peer = HELLO.unpack(state.heard)[0]
            is_due = peer == state.peer if state.peer is not None else rank < peer < size and peer not in self._links
            if not (is_due and hmac.compare_digest(state.heard, credentials.hello(peer, rank))):
                raise ConnectionError("it is no member of this group")
            if state.peer is None:
                link.sendall(credentials.hello(rank, peer))
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._links[peer] = self._forget(link)
        except OSError as error:
            self._forget(link).close()
            if state.peer is not None:
                raise MembershipChanged(f"rank {state.peer} cannot be reached: {error}") from None


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
