"""The state of loops in a running graph. All tasks must name a loop's frame alike, for its tensors to meet."""

from __future__ import annotations

import struct
from collections import deque
from functools import lru_cache
from typing import Any

from eagerfleet_worker.numpy_engine.eager.functions.program import Instruction, Loop

_MASK = 2**64 - 1
_MURMUR = 0xC6A4A7935BD1E995
_SEED = 0xDECAFCAFFE

# What an instruction gave. None stands for a dead tensor, or, in place of the list, for a dead instruction.
Results = list[Any] | None


@lru_cache(maxsize=1024)
def _hash(name: str) -> int:
    """MurmurHash64A."""
    data = name.encode(errors="surrogateescape")
    whole = len(data) // 8 * 8
    state = _SEED ^ (len(data) * _MURMUR & _MASK)
    for (word,) in struct.iter_unpack("<Q", data[:whole]):
        word = word * _MURMUR & _MASK
        state = (state ^ ((word ^ word >> 47) * _MURMUR & _MASK)) * _MURMUR & _MASK
    if rest := data[whole:]:
        state = (state ^ int.from_bytes(rest, "little")) * _MURMUR & _MASK
    state = (state ^ state >> 47) * _MURMUR & _MASK
    return state ^ state >> 47


def _combine(first: int, second: int) -> int:
    return first ^ ((second + 0x9E3779B97F4A7800 + (first << 10) + (first >> 4)) & _MASK)


def frame_id(parent_id: int, parent_iteration: int, name: str) -> int:
    """The id of one run of a loop, computed as TensorFlow does, since it is part of rendezvous keys."""
    return _combine(parent_id, _combine(parent_iteration, _hash(name)))


class Arrivals:
    """What has reached an instruction in one iteration."""

    __slots__ = ("inputs", "is_dead", "missing")

    def __init__(self, instruction: Instruction) -> None:
        self.inputs: list[Any] = [None] * instruction.inputs
        self.missing = instruction.inputs + instruction.controls
        self.is_dead = False


class MergeArrivals:
    """A merge goes ahead with its first live input, or when none can come."""

    __slots__ = ("controls", "has_run", "results", "undecided")

    def __init__(self, instruction: Instruction) -> None:
        self.controls = instruction.controls
        self.undecided = instruction.inputs
        self.results: Results = None
        self.has_run = False


class Iteration:
    """One pass through a loop's body, or the part of a function that is outside all loops."""

    __slots__ = ("arrivals", "children", "frame", "frame_id", "number", "outstanding")

    def __init__(self, frame: Frame | None, number: int) -> None:
        # None outside all loops.
        self.frame = frame
        self.frame_id = frame.id if frame else 0
        self.number = number
        self.arrivals: dict[Instruction, Any] = {}
        self.children: dict[str, Frame] = {}
        # Instructions that are ready or running, and inner loops that have not ended.
        self.outstanding = 0

    def key(self, prefix: str) -> str:
        """Completes a rendezvous key, so that each iteration's tensors meet separately."""
        return f"{prefix}{self.frame_id}:{self.number}"


class Frame:
    """One run of a loop."""

    def __init__(self, loop: Loop, parent: Iteration) -> None:
        self.loop = loop
        self.parent = parent
        self.id: int = frame_id(parent.frame_id, parent.number, loop.name)
        self.awaited_entrances = loop.entrances
        self.live = deque([Iteration(self, 0)])
        self.begun = 1
        self.constants: list[tuple[Instruction, Results]] = []
        # For the next iteration, which may not begin until an earlier one ends.
        self.held_back: list[tuple[Instruction, Results]] = []
        # Whether each exit that was reached has passed a live tensor.
        self.exits: dict[Instruction, bool] = {}
