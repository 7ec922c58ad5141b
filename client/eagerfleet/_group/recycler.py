"""Memory for large results. Faulting in fresh pages can take longer than the collective that fills them."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Below this, malloc recycles well enough.
MIN_BYTES = 16 << 20


class Recycler:
    """Keeps the memory of the last result that was dropped, for the next one of the same size."""

    def __init__(self) -> None:
        self._spare: deque[NDArray[np.uint8]] = deque(maxlen=1)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Like `numpy.empty`, but a large array reuses the memory of the last one that was dropped."""
        size = math.prod(shape) * dtype.itemsize
        if size < MIN_BYTES:
            return np.empty(shape, dtype)
        memory = self._spare.pop() if self._spare else None
        if memory is None or memory.size != size:
            memory = np.empty(size, np.uint8)
        # NumPy does not look through a memoryview, so every view of the result keeps this loan alive.
        loan = np.frombuffer(memory.data, np.uint8)
        weakref.finalize(loan, _take_back, weakref.ref(self), memory).atexit = False
        return loan.view(dtype).reshape(shape)


def _take_back(lender: weakref.ReferenceType[Recycler], memory: NDArray[np.uint8]) -> None:
    if recycler := lender():
        recycler._spare.append(memory)
