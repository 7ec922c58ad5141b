"""The collectives themselves, over one mesh.

Each begins with every member telling every other what it is about to do. So if any two differ, all find out, before
bulk data moves. A small array travels with that announcement. A member that cannot make its call announces that
instead: if it stayed silent, its next call would be paired with the others' present one.
"""

import json
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eagerfleet._errors import CollectiveError, MembershipChanged
from eagerfleet._group.mesh import COLLECTIVE, FAREWELL, FRAME, MESSAGE, Mesh, Reader, frame
from eagerfleet_proto.tensorflow.tensors import dtype_named

Array = NDArray[Any]

REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}
# Up to this many bytes to all peers together, one round trip beats moving less.
INLINE_BYTES = 128 << 10
# A large array is reduced block by block, so that the room for the peers' shares is small and stays in the cache.
BLOCK_BYTES = 8 << 20
SHARE_BYTES = 512 << 10
MAX_KEY_CHARACTERS = 1024
MAX_REASON_CHARACTERS = 300
MAX_EARLY_MESSAGES = 1024
MAX_EARLY_BYTES = 1 << 30
NOTHING = memoryview(b"")
# The call that a member announces when it waits to leave, and the reason that its peers are given once it has left.
LEAVING = "leave"
LEFT = "has left the group"


class Collectives:
    """One member's side of the collective calls and point-to-point messages of a group."""

    def __init__(self, mesh: Mesh, allocate: Callable[[tuple[int, ...], np.dtype[Any]], Array] = np.empty) -> None:
        self.mesh = mesh
        self._allocate = allocate
        # Messages that came before their `receive`, with their sender and key.
        self._early: deque[tuple[int, str, Array]] = deque()

    def all_reduce(self, array: ArrayLike, op: str, label: str = "", *, in_place: bool = False) -> Array:
        """Reduces the members' arrays in the order of their ranks, so that all get the same bits."""
        try:
            source = _prepare(array)
            _check_reduction(op, source.dtype)
            if in_place and (source is not array or not source.flags.writeable):
                raise CollectiveError("`in_place` needs a NumPy array that is writable, contiguous and in native order")
            mesh, result = self.mesh, source if in_place else self._allocate(source.shape, source.dtype)
        except Exception as error:
            self.refuse("all_reduce", error)
            raise
        is_small = source.nbytes * (mesh.size - 1) <= INLINE_BYTES
        with mesh.operation(), np.errstate(all="ignore"):
            inline = self._announce(f"all_reduce({op}){label}", source, _bytes(source) if is_small else NOTHING)
            flat = source.reshape(-1)
            if is_small:
                parts = [inline[rank].view(source.dtype) if rank in inline else flat for rank in range(mesh.size)]
                _reduce(op, parts, mesh.rank, result.reshape(-1))
            else:
                with mesh.short_queues():
                    self._reduce_in_blocks(op, flat, result.reshape(-1))
        return result

    def _reduce_in_blocks(self, op: str, source: Array, result: Array) -> None:
        """Each member reduces its share of a block, and hands that out while the shares of the next come in."""
        mesh, width = self.mesh, source.itemsize
        share = -(-min(source.size, min(BLOCK_BYTES, SHARE_BYTES * mesh.size) // width) // mesh.size)
        scratch = {peer: np.empty(share, source.dtype) for peer in mesh.peers}
        scratch_bytes = {peer: _bytes(buffer) for peer, buffer in scratch.items()}
        source_bytes, result_bytes = _bytes(source), _bytes(result)

        def part(view: memoryview, start: int, rank: int) -> memoryview:
            return view[(start + rank * share) * width : (start + (rank + 1) * share) * width]

        # Past the end every part is empty, so that stands for the block before the first and after the last.
        starts = [source.size, *range(0, source.size, share * mesh.size), source.size]
        for done, start in pairwise(starts):
            mine = slice(start + mesh.rank * share, start + (mesh.rank + 1) * share)
            own, reduced = source[mine], part(result_bytes, done, mesh.rank)
            mesh.transfer(
                {peer: (reduced, part(source_bytes, start, peer)) for peer in mesh.peers},
                {
                    peer: iter((part(result_bytes, done, peer), scratch_bytes[peer][: own.nbytes]))
                    for peer in mesh.peers
                },
            )
            parts = [scratch[rank][: own.size] if rank in scratch else own for rank in range(mesh.size)]
            _reduce(op, parts, mesh.rank, result[mine])

    def broadcast(self, array: ArrayLike, root: int) -> Array:
        """Gives every member a copy of the root's array."""
        try:
            source, mesh = _prepare(array), self.mesh
            self._check_rank(root)
            result = self._allocate(source.shape, source.dtype)
        except Exception as error:
            self.refuse("broadcast", error)
            raise
        if mesh.rank == root:
            result[...] = source
        view = _bytes(result)
        with mesh.operation():
            self._announce(f"broadcast(root={root})", source)
            if source.nbytes * (mesh.size - 1) <= INLINE_BYTES or mesh.size == 2:
                self._spread(root, dict.fromkeys(range(mesh.size), view))
                return result
            # Each receiver gets one share and passes it to the others, so the root sends the array only once.
            receivers = [rank for rank in range(mesh.size) if rank != root]
            share = -(-len(view) // len(receivers))
            shares = {rank: view[number * share : (number + 1) * share] for number, rank in enumerate(receivers)}
            self._spread(root, shares)
            if mesh.rank != root:
                self._swap(shares, [peer for peer in mesh.peers if peer != root])
        return result

    def _spread(self, root: int, views: dict[int, memoryview]) -> None:
        if self.mesh.rank == root:
            self.mesh.transfer({peer: (views[peer],) for peer in self.mesh.peers}, {})
        else:
            self.mesh.transfer({}, {root: iter((views[self.mesh.rank],))})

    def _swap(self, views: dict[int, memoryview], peers: Iterable[int]) -> None:
        incoming = {peer: iter((views[peer],)) for peer in peers}
        self.mesh.transfer(dict.fromkeys(incoming, (views[self.mesh.rank],)), incoming)

    def all_gather(self, array: ArrayLike, label: str = "") -> Array:
        """Stacks all members' arrays by rank. Members must agree on `label` too."""
        try:
            source, mesh = _prepare(array), self.mesh
            result = self._allocate((mesh.size, *source.shape), source.dtype)
        except Exception as error:
            self.refuse("all_gather", error)
            raise
        result[mesh.rank] = source
        with mesh.operation():
            self._announce(f"all_gather{label}", source)
            self._swap({rank: _bytes(result[rank : rank + 1]) for rank in range(mesh.size)}, mesh.peers)
        return result

    def barrier(self) -> None:
        """Returns once every member has announced a barrier."""
        with self.mesh.operation():
            self._announce("barrier", None)

    def refuse(self, call: str, error: Exception) -> None:
        """Takes part in a collective that this member cannot make, so that it fails for the others too."""
        with self.mesh.operation(), suppress(CollectiveError):
            self._announce(f"{call}, which failed there: {str(error)[:MAX_REASON_CHARACTERS]!r}", None)

    def leave(self) -> None:
        """Waits until every member is leaving. One that makes another call gets MembershipChanged instead."""
        with self.mesh.operation():
            self._announce(LEAVING, None)

    def send(self, array: ArrayLike, to: int, key: str) -> None:
        """Writes one message to a peer, which keeps it until it asks for that key."""
        source = _prepare(array)
        self._check_peer(to, key)
        text = json.dumps([key, source.dtype.name, source.shape]).encode()
        with self.mesh.operation():
            self.mesh.transfer({to: (frame(MESSAGE, text, source.nbytes), _bytes(source))}, {})

    def receive(self, source: int, key: str) -> Array:
        """The oldest message from `source` under `key`. Messages under other keys are kept for later."""
        self._check_peer(source, key)
        with self.mesh.operation():
            while True:
                for position, (sender, sent_key, array) in enumerate(self._early):
                    if (sender, sent_key) == (source, key):
                        del self._early[position]
                        return array
                announced: dict[int, tuple[bytes, Array]] = {}
                self.mesh.transfer({}, {source: self._read_frame(source, announced)})
                if announced:
                    names, rank = self.mesh.names, self.mesh.rank
                    doing = announced[source][0].decode()
                    raise MembershipChanged(f"{names[rank]} waits to receive from {names[source]}, which is in {doing}")

    def _announce(self, call: str, array: Array | None, payload: memoryview = NOTHING) -> dict[int, Array]:
        """The peers' payloads, if all make the same call."""
        mesh = self.mesh
        text = call.encode() if array is None else _describe(call, array.dtype, array.shape)
        announced: dict[int, tuple[bytes, Array]] = {}

        def read(peer: int) -> Reader:
            while peer not in announced:
                yield from self._read_frame(peer, announced)

        outgoing = dict.fromkeys(mesh.peers, (frame(COLLECTIVE, text, len(payload)), payload))
        mesh.transfer(outgoing, {peer: read(peer) for peer in mesh.peers})
        for peer, (theirs, _) in announced.items():
            if theirs != text:
                if theirs == LEAVING.encode():
                    raise MembershipChanged(f"{mesh.names[peer]} {LEFT}")
                raise CollectiveError(
                    f"{mesh.names[mesh.rank]} called {text.decode()}, but {mesh.names[peer]} called {theirs.decode()}"
                )
        return {peer: payload for peer, (_, payload) in announced.items()}

    def _read_frame(self, peer: int, announced: dict[int, tuple[bytes, Array]]) -> Reader:
        head = bytearray(FRAME.size)
        yield memoryview(head)
        kind, text_size, payload_size = FRAME.unpack(head)
        text = bytearray(text_size)
        yield memoryview(text)
        if kind == FAREWELL:
            raise MembershipChanged(text.decode())
        if kind == MESSAGE:
            self._check_room()
        payload = np.empty(payload_size, np.uint8)
        yield payload.data
        if kind == MESSAGE:
            key, dtype, shape = json.loads(text)
            self._early.append((peer, key, payload.view(dtype_named(dtype)).reshape(shape)))
        else:
            announced[peer] = (bytes(text), payload)

    def _check_room(self) -> None:
        if len(self._early) > MAX_EARLY_MESSAGES or sum(array.nbytes for *_, array in self._early) > MAX_EARLY_BYTES:
            raise MembershipChanged(
                f"{self.mesh.names[self.mesh.rank]} holds too many messages that it has not asked for: "
                f"the limits are {MAX_EARLY_MESSAGES} and {MAX_EARLY_BYTES >> 20} MiB"
            )

    def _check_rank(self, rank: int) -> None:
        if rank not in range(self.mesh.size):
            raise CollectiveError(f"there is no rank {rank!r} in a group of {self.mesh.size}")

    def _check_peer(self, rank: int, key: str) -> None:
        self._check_rank(rank)
        if rank == self.mesh.rank:
            raise CollectiveError(f"rank {rank} cannot exchange messages with itself")
        if not isinstance(key, str) or len(key) > MAX_KEY_CHARACTERS:
            raise CollectiveError(f"a key is a string of at most {MAX_KEY_CHARACTERS} characters")


def _prepare(value: ArrayLike) -> Array:
    """The array itself if it can be sent as it lies, and otherwise a copy that can."""
    array = np.asarray(value, order="C")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        raise CollectiveError(f"collectives take numbers and booleans, not {array.dtype}")
    return array


def _check_reduction(op: str, dtype: np.dtype[Any]) -> None:
    if op not in REDUCTIONS:
        raise CollectiveError(f"{op!r} is not one of {', '.join(REDUCTIONS)}")
    undefined = {"mean": "biu", "sum": "b", "prod": "b", "min": "c", "max": "c"}[op]
    if dtype.kind in undefined:
        raise CollectiveError(f"there is no {op} of {dtype}: convert the array first")


@lru_cache(maxsize=1024)
def _describe(call: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    return f"{call} on {dtype.name}{list(shape)}".encode()


def _bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _reduce(op: str, parts: list[Array], own: int, result: Array) -> None:
    """`result` may be the part `own`, so until that is used up, the first part takes the interim results."""
    if len(parts) == 1:
        result[...] = parts[0]
        return
    so_far = parts[0]
    for rank, part in enumerate(parts[1:], 1):
        so_far = REDUCTIONS[op](so_far, part, out=result if rank >= own else so_far)
    if op == "mean":
        np.divide(result, result.dtype.type(len(parts)), out=result)
