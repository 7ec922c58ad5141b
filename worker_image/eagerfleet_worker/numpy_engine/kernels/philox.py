"""The Philox 4x32-10 generator, and the ways in which TensorFlow turns its bits into numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, DType

MASK_64 = 2**64 - 1
# Blocks are made in batches that stay in the processor's cache.
_BATCH = 8192
_LOW, _SHIFT = np.uint64(0xFFFFFFFF), np.uint64(32)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_SCRAMBLING_KEY = 0x02461E29_3EC8F720

# The blocks that TensorFlow sets aside for each number, since some distributions reject samples.
RESERVED_BLOCKS = 256


@dataclass(frozen=True)
class Philox:
    """A position in a stream of random bits. It never advances: each method draws from the same start."""

    key: int
    counter: int

    @classmethod
    def from_seed(cls, first: int, second: int) -> "Philox":
        """Scrambles the seed of a stateless op, so that it need not be a good one."""
        low, high = cls(_SCRAMBLING_KEY, first & MASK_64 | (second & MASK_64) << 64).words(4).view(np.uint64).tolist()
        return cls(low, high << 64)

    def blocks(self, offsets: Array) -> Array:
        """Four 32-bit words for each offset from the counter."""
        low = offsets + np.uint64(self.counter & MASK_64)
        high = (low < offsets).astype(np.uint64) + np.uint64(self.counter >> 64 & MASK_64)
        a, b, c, d = low & _LOW, low >> _SHIFT, high & _LOW, high >> _SHIFT
        for step in range(10):
            first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
            a = second >> _SHIFT ^ b ^ np.uint64((self.key + step * _KEY_STEPS[0]) & 0xFFFFFFFF)
            c = first >> _SHIFT ^ d ^ np.uint64(((self.key >> 32) + step * _KEY_STEPS[1]) & 0xFFFFFFFF)
            b, d = second & _LOW, first & _LOW
        return np.stack([a, b, c, d], -1).astype(np.uint32)

    def words(self, count: int) -> Array:
        """The first `count` 32-bit words of the stream."""
        blocks = np.empty((-(-count // 4), 4), np.uint32)
        for start in range(0, len(blocks), _BATCH):
            stop = min(start + _BATCH, len(blocks))
            blocks[start:stop] = self.blocks(np.arange(start, stop, dtype=np.uint64))
        return blocks.reshape(-1)[:count]

    def integers(self, count: int, dtype: DType) -> Array:
        """Random unsigned integers that are as wide as `dtype`."""
        return self.words(count * dtype.itemsize // 4).view(f"u{dtype.itemsize}")

    def uniform(self, count: int, dtype: DType) -> Any:
        """Numbers in [0, 1) with the precision of `dtype`."""
        return _fractions(self.words(count * _words_each(dtype)), dtype)

    def normal(self, count: int, dtype: DType) -> Array:
        """Standard normal numbers, by the Box-Muller transform."""
        return _box_muller(self.words((count + count % 2) * _words_each(dtype)), dtype)[:count]

    def truncated_normal(self, count: int, dtype: DType) -> Array:
        """Normal numbers within two deviations. As in TensorFlow, each block of them redraws from its own range."""
        group = 4 // _words_each(dtype)
        result = np.empty((-(-count // group), group), np.float64 if group == 2 else np.float32)
        for start in range(0, len(result), _BATCH):
            pending, tries = np.arange(start, min(start + _BATCH, len(result))), 2
            while len(pending):
                offsets = pending[:, None] * (group * RESERVED_BLOCKS // 4) + np.arange(tries)
                drawn = _box_muller(self.blocks(offsets.astype(np.uint64)).reshape(-1), dtype).reshape(len(pending), -1)
                accepted = np.abs(drawn) < 2
                seen = accepted.cumsum(1)
                done = seen[:, -1] >= group
                result[pending[done]] = drawn[accepted & (seen <= group) & done[:, None]].reshape(-1, group)
                pending, tries = pending[~done], tries * 2
        return result.reshape(-1)[:count]


def _words_each(dtype: DType) -> int:
    return 2 if dtype.itemsize == 8 else 1


def _fractions(words: Array, dtype: DType) -> Any:
    """Numbers in [0, 1) whose mantissas are the words' low bits."""
    if dtype.itemsize == 8:
        return ((words[::2] & 0xFFFFF) * 2.0**32 + words[1::2]) * 2.0**-52
    bits = 7 if dtype.kind == "V" else np.finfo(dtype).nmant
    return (words & np.uint32((1 << bits) - 1)).astype(np.float32) * np.float32(2.0**-bits)


def _box_muller(words: Array, dtype: DType) -> Array:
    fractions = _fractions(words, dtype if dtype.itemsize == 8 else np.dtype(np.float32))
    radius = np.sqrt(-2 * np.log(np.maximum(fractions[::2], 1e-7)))
    angle = (2 * np.pi * fractions[1::2].astype(np.float64)).astype(fractions.dtype)
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], -1).reshape(-1)
