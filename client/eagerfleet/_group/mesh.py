"""The links of one group, and the one way in which bytes move over them.

A mesh is never repaired. Whoever meets a fault severs all its links, so the fault reaches everyone who waits for it.
"""

import select
import socket
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from eagerfleet._errors import CollectiveError, MembershipChanged

# A frame is its kind, the sizes of its text and of its payload, and then those two.
FRAME = struct.Struct("<BIQ")
COLLECTIVE, MESSAGE, FAREWELL = 1, 2, 3
MAX_FAREWELL_CHARACTERS = 500
MAX_POLL_SECONDS = 1e6
SHORT_QUEUE_BYTES = 64 << 10

# Buffers to fill, in order. Whatever yields them can read each before it names the next.
Reader = Iterator[memoryview]


def frame(kind: int, text: bytes, payload_size: int = 0) -> memoryview:
    """The header and the text of a frame. The payload is sent after them, from its own buffer."""
    return memoryview(FRAME.pack(kind, len(text), payload_size) + text)


class Mesh:
    """One member's sockets to all the others in its group."""

    def __init__(self, rank: int, names: Sequence[str], links: Mapping[int, socket.socket], patience: float) -> None:
        self.rank = rank
        self.size = len(names)
        self.names = names
        # Each starts with its next rank, so that not all send to the same one first.
        self.peers = [(rank + step) % self.size for step in range(1, self.size)]
        # Why the mesh was severed.
        self.fault = ""
        # How many seconds a call waits while no byte moves.
        self.patience = patience
        self._links = links
        self._peer_of = {link.fileno(): peer for peer, link in links.items()}
        self._operating = threading.Lock()
        self._severing = threading.Lock()

    @contextmanager
    def operation(self) -> Iterator[None]:
        """Holds the links for one call. One that is cut short leaves them in mid-frame, so it severs them."""
        with self._operating:
            self.check()
            try:
                yield
            except CollectiveError:
                raise
            except BaseException as error:
                is_ours = isinstance(error, MembershipChanged)
                self.sever(str(error) if is_ours else f"a call on {self.names[self.rank]} ended in {error!r}")
                if is_ours:
                    raise MembershipChanged(self.fault) from None
                raise

    @contextmanager
    def short_queues(self) -> Iterator[None]:
        """Limits the sockets' unsent bytes, so that data is sent while it is still in the CPU's cache."""
        self._limit_unsent(SHORT_QUEUE_BYTES)
        try:
            yield
        finally:
            self._limit_unsent(0)

    def _limit_unsent(self, size: int) -> None:
        for link in self._links.values():
            with suppress(OSError):
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, size)

    def check(self) -> None:
        """Raises MembershipChanged if the mesh was severed."""
        if self.fault:
            raise MembershipChanged(self.fault)

    def sever(self, reason: str) -> None:
        """Fails the call under way and all later ones, here and at the peers. Any thread may call it."""
        with self._severing:
            if self.fault:
                return
            self.fault = reason
            # In the middle of an operation, a peer would take a farewell for data.
            is_between_frames = self._operating.acquire(blocking=False)
            farewell = frame(FAREWELL, reason[:MAX_FAREWELL_CHARACTERS].encode(errors="replace"))
            for link in self._links.values():
                with suppress(OSError):
                    if is_between_frames:
                        link.send(farewell)
                with suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)
            if is_between_frames:
                self._operating.release()

    def close(self, reason: str) -> None:
        """Severs the mesh, waits for the call under way to fail, and closes the sockets."""
        self.sever(reason)
        with self._operating:
            for link in self._links.values():
                link.close()

    def is_intact(self) -> bool:
        """False once a peer has hung up, as far as can be told without reading."""
        poller = select.poll()
        for link in self._links.values() if not self.fault else ():
            poller.register(link, getattr(select, "POLLRDHUP", select.POLLHUP))
        return not self.fault and not poller.poll(0)

    def transfer(self, outgoing: Mapping[int, Sequence[memoryview]], incoming: Mapping[int, Reader]) -> None:
        """Sends and receives all at once, straight from and into the buffers, so that no order can deadlock."""
        sends = {peer: left for peer, views in outgoing.items() if (left := [view for view in views if view])}
        reads = {peer: view for peer, reader in incoming.items() if (view := next(filter(None, reader), None))}
        writable, readable = list(sends), list(reads)
        while True:
            # A closed link is raised only after the others were read: one of them may say why.
            closed = [peer for peer in writable if not self._push(peer, sends)]
            if closed:
                readable = list(reads)
            closed += [peer for peer in readable if not self._pull(peer, reads, incoming[peer])]
            if closed:
                raise MembershipChanged(f"the link to {self.names[closed[0]]} closed")
            if not sends and not reads:
                return
            ready = self._wait(sends, reads)
            writable = [peer for peer, events in ready if peer in sends and events & ~select.POLLIN]
            readable = [peer for peer, events in ready if peer in reads and events & ~select.POLLOUT]

    def _push(self, peer: int, sends: dict[int, list[memoryview]]) -> bool:
        views = sends[peer]
        try:
            sent = self._links[peer].sendmsg(views)
        except BlockingIOError:
            return True
        except OSError:
            return False
        while views and sent >= len(views[0]):
            sent -= len(views.pop(0))
        if views:
            views[0] = views[0][sent:]
        else:
            del sends[peer]
        return True

    def _pull(self, peer: int, reads: dict[int, memoryview], reader: Reader) -> bool:
        view: memoryview | None = reads.pop(peer)
        while view:
            try:
                count = self._links[peer].recv_into(view)
            except BlockingIOError:
                reads[peer] = view
                break
            except OSError:
                return False
            if not count:
                return False
            if count < len(view):
                reads[peer] = view[count:]
                break
            view = next(filter(None, reader), None)
        return True

    def _wait(self, sends: Mapping[int, object], reads: Mapping[int, object]) -> list[tuple[int, int]]:
        poller = select.poll()
        awaited = sends.keys() | reads.keys()
        for peer in awaited:
            events = select.POLLOUT if peer in sends else 0
            if peer in reads:
                events |= select.POLLIN
            poller.register(self._links[peer], events)
        if not (ready := poller.poll(min(self.patience, MAX_POLL_SECONDS) * 1000)):
            silent = ", ".join(self.names[peer] for peer in sorted(awaited))
            raise MembershipChanged(f"{silent} did not take part for {self.patience:g} s")
        return [(self._peer_of[descriptor], events) for descriptor, events in ready]
